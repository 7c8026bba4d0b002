"""Turn a spec such as `gpt-4` or `hf:MODEL` into a LangChain chat model."""

from providers.errors import CallError, ProviderError, TransientError
from providers.specs import get_provider

__all__ = ["CallError", "ProviderError", "TransientError", "get_provider"]
