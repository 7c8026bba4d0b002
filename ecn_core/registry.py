"""Names to objects, through entry points. Built-ins are registered exactly as plugins are."""

import re
from functools import cache, cached_property
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from ecn_core.errors import EcnError, InputError, suggest


@cache
def installed() -> EntryPoints:
    """Every entry point in an `ecn.*` group."""
    everything = entry_points()
    groups = sorted(group for group in everything.groups if group.startswith("ecn."))
    return EntryPoints(entry for group in groups for entry in everything.select(group=group))


def origin(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.value


def is_import_path(text: str) -> bool:
    """Whether `text` is `module:attribute` for a package that exists."""
    module, _, attribute = text.partition(":")
    parts = [*module.split("."), *attribute.split(".")]
    return all(part.isidentifier() for part in parts) and find_spec(parts[0]) is not None


def lost_module(text: str) -> str:
    """For an unknown name that may have been meant as `module:attribute`."""
    found = re.fullmatch(r"(\w+)[\w.]*:[^\W\d][\w.]*", text)
    return f"Python finds no module '{found[1]}': install it, or set PYTHONPATH. " if found else ""


class Registry:
    """The plugins of one kind, such as `judge`, which are the entry points in `ecn.judges`."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    @cached_property
    def _entries(self) -> EntryPoints:
        return installed().select(group=f"ecn.{self.kind}s")

    def names(self) -> list[str]:
        return sorted(self._entries.names)

    def __contains__(self, name: str) -> bool:
        return name in self._entries.names

    def load(self, name: str) -> Any:
        """Import what a registered name or a `module:attribute` stands for."""
        entries = self._entries.select(name=name)
        if len(entries) > 1:
            owners = " and ".join(origin(entry) for entry in entries)
            raise InputError(
                f"The {self.kind} '{name}' is registered by both {owners}. Uninstall or rename one."
            )
        if not entries and not is_import_path(name):
            raise InputError(
                f"Unknown {self.kind} '{name}'. {lost_module(name)}{suggest(name, self.names())}"
            )
        try:
            return entries[name].load() if entries else resolve_name(name)
        except EcnError:
            raise
        except Exception as error:
            raise InputError(
                f"The {self.kind} '{name}' failed to import ({type(error).__name__}: {error}). "
                "`ecn doctor` checks the installation."
            ) from error
