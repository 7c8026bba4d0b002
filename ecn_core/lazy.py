"""Package exports that are imported on first use, which keeps `import graphs` and `ecn --help` quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

PACKAGES = ("providers", "stages", "judges", "graphs", "bias_probe", "ion_finetune")


def lazy_exports(package: str, **modules: str) -> Callable[[str], Any]:
    """A module `__getattr__` that takes each name from the module given for it."""

    def get(name: str) -> Any:
        if name not in modules:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            return getattr(import_module(modules[name]), name)
        except ImportError as error:
            if (clash := (error.name or "").partition(".")[0]) in PACKAGES:
                error.add_note(f"Does your application have its own '{clash}'? `ecn doctor` checks that.")
            raise

    return get
