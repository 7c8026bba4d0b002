"""Package exports that are imported on first use, which keeps `import graphs` and `ecn --help` quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def lazy_exports(package: str, **modules: str) -> Callable[[str], Any]:
    """A module `__getattr__` that takes each name from the module given for it."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(modules[name]), name)

    return get
