"""Tell whether a user's function has changed since a run was saved."""

import re
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from ecn_core.runs.folder import digest

_DEPTH = 4


def _names(code: CodeType) -> list[str]:
    inner = (
        name for constant in code.co_consts if isinstance(constant, CodeType) for name in _names(constant)
    )
    return [*code.co_names, *inner]


def _parts(thing: Any, mutable: bool) -> list[Any]:
    """What its behaviour hangs on."""
    if isinstance(thing, FunctionType):
        used = [thing.__globals__[name] for name in _names(thing.__code__) if name in thing.__globals__]
        held = [cell.cell_contents for cell in thing.__closure__ or () if not repr(cell).endswith("empty>")]
        return [
            thing.__code__,
            *used,
            *held,
            *(thing.__defaults__ or ()),
            *(thing.__kwdefaults__ or {}).values(),
        ]
    if isinstance(thing, partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if isinstance(thing, MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, type):
        return [part for part in vars(thing).values() if isinstance(part, FunctionType)]
    if isinstance(thing, frozenset) or (mutable and isinstance(thing, set)):
        return sorted(thing, key=str)
    if isinstance(thing, tuple) or (mutable and isinstance(thing, list | dict)):
        return [part for pair in thing.items() for part in pair] if isinstance(thing, dict) else list(thing)
    own = getattr(thing, "__dict__", {}) if mutable and not isinstance(thing, ModuleType) else {}
    return [
        *([type(thing)] if callable(thing) else []),
        *(own[name] for name in own if not name.startswith("_")),
    ]


def _shape(thing: Any, depth: int, mutable: bool) -> Any:
    if isinstance(thing, str | bytes | int | float | re.Pattern | None):
        return repr(getattr(thing, "pattern", thing))
    if isinstance(thing, CodeType):
        return [thing.co_code.hex(), thing.co_names, [_shape(c, depth + 1, mutable) for c in thing.co_consts]]
    parts = _parts(thing, mutable) if depth else []
    return [type(thing).__name__, *(_shape(part, depth - 1, mutable) for part in parts)]


def code_hash(thing: Any, *, mutable: bool = False) -> str:
    """Of a function or class, and what it uses. `mutable` adds lists, dicts and objects' attributes."""
    return digest(_shape(thing, _DEPTH, mutable))[:8]
