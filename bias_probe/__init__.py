"""Does a model, or a whole pipeline, give every group the same empathy?"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
