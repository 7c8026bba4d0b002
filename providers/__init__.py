"""Turn a spec such as `gpt-4` or `hf:MODEL` into a LangChain chat model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
