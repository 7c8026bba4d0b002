"""The placeholders of a prompt. Values are inserted once and never parsed, so braces in them stay text."""

import json
from enum import Enum
from string import Formatter
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from ecn_core.errors import InputError, suggest
from stages.turn import Turn

_PLAIN = ("query", "demographics", "about", "notes", "draft")
_BRACES = "Write {{ and }} for literal braces"


def check(placeholder: str) -> None:
    head, _, rest = placeholder.partition(".")
    if placeholder not in _PLAIN and not (head in ("stages", "context") and rest):
        known = (*_PLAIN, "stages.NAME", "context.KEY")
        raise ValueError(f"unknown placeholder {{{placeholder}}}. {suggest(placeholder, known)} {_BRACES}")


def found_in(prompt: str) -> set[str]:
    """Raises ValueError for a malformed or unknown one."""
    try:
        parts = list(Formatter().parse(prompt))
    except ValueError as error:
        raise ValueError(f"{error}. {_BRACES}") from error
    for _, name, form, conversion in parts:
        if name is not None:
            check(name + (f":{form}" if form else "") + (f"!{conversion}" if conversion else ""))
    return {name for _, name, _, _ in parts if name}


def as_text(value: Any) -> str:
    """None, which a stage that did not run gives, is nothing. Whatever has parts is JSON."""
    if isinstance(value, BaseModel | dict | list | tuple):
        return json.dumps(to_jsonable_python(value, fallback=str), ensure_ascii=False)
    return "" if value is None else str(value.value if isinstance(value, Enum) else value)


def value_of(placeholder: str, turn: Turn) -> Any:
    """Demographics are never guessed: without them, their placeholder quotes the person."""
    match placeholder.split(".", 1):
        case ["stages", path]:
            name, *fields = path.split(".")
            value = turn.stages.get(name)
            for field in fields:
                value = getattr(value, field, None)
            return value
        case ["context", key]:
            try:
                return turn.context[key]
            except KeyError:
                fix = f'Pass it as "context": {{"{key}": ...}}.'
                raise InputError(f"The pipeline reads {{{placeholder}}}. {fix}") from None
        case ["demographics"]:
            return turn.demographics or f"a person who says: {turn.query}"
        case ["about"]:
            return turn.demographics and f"They have chosen to share that they are {turn.demographics}.\n"
        case ["notes"]:
            return "\n".join(map(as_text, turn.stages.values()))
    return getattr(turn, placeholder)


def fill(prompt: str, turn: Turn) -> str:
    parts = Formatter().parse(prompt)
    return "".join(text + (as_text(value_of(name, turn)) if name else "") for text, name, _, _ in parts)
