"""A stage's `schema` and `when` written as data, as a pipeline file does."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, create_model

from stages import placeholders
from stages.turn import Turn

_TYPES = {"text": str, "number": float, "boolean": bool}


def schema_of(fields: Mapping[str, Any]) -> type[BaseModel]:
    """Each field is `text`, `number`, `boolean`, or a list of the texts that it may be."""
    types: dict[str, Any] = {}
    for name, kind in fields.items():
        choices = isinstance(kind, list) and kind and all(isinstance(choice, str) for choice in kind)
        if not name[:1].isalpha() or not (choices or (isinstance(kind, str) and kind in _TYPES)):
            raise ValueError(f"write the field '{name}' as text, number, boolean, or a list of its choices")
        types[name] = (Literal[tuple(kind)] if choices else _TYPES[kind], ...)
    return create_model("Answer", __config__=ConfigDict(extra="forbid"), **types)


@dataclass(frozen=True)
class Matches:
    """True when each placeholder, such as `stages.read.news`, has its value or one in its list."""

    wanted: Mapping[str, Any]

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "Matches":
        """TOML reads a dotted key that has no quotes as nested tables."""
        wanted = dict(table)
        while nested := next((key for key, value in wanted.items() if isinstance(value, dict)), None):
            wanted |= {f"{nested}.{key}": value for key, value in wanted.pop(nested).items()}
        for placeholder in wanted:
            placeholders.check(placeholder)
        return cls({key: value if isinstance(value, list) else [value] for key, value in wanted.items()})

    def __call__(self, turn: Turn) -> bool:
        return all(placeholders.value_of(name, turn) in values for name, values in self.wanted.items())
