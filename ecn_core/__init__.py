"""What the other packages share: errors, the plugin registry, tables, run folders and the `ecn` command."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
