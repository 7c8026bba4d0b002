"""A cell that holds a conversation, as OpenAI, ShareGPT and ESConv lay one out."""

import ast
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, NamedTuple

from ecn_core.tables.lines import clean

HEADERS = ("messages", "conversations", "conversation", "dialog", "dialogue", "turns")

_ROLE_KEYS = ("role", "from", "speaker")
_TEXT_KEYS = ("content", "value", "text")
_ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "seeker", "speaker", "usr"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "ai", "bot", "model", "agent"), "assistant"),
    **dict.fromkeys(("supporter", "listener", "sys"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "function_call", "observation"), ""),
}
_OPENING = re.compile(rf"""\[\s*\{{.*?["'](?:{"|".join(_ROLE_KEYS)})["']\s*:""", re.DOTALL)


class Said(NamedTuple):
    role: str
    """`user`, `assistant` or `system`."""
    text: str


def is_turn(value: Any) -> bool:
    return isinstance(value, dict) and all(value.keys() & keys for keys in (_ROLE_KEYS, _TEXT_KEYS))


def is_conversation(cell: str) -> bool:
    return bool(_OPENING.match(cell))


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "\n".join(filter(None, map(_text, content)))
    return (
        _text(content.get("text")) if isinstance(content, dict) else "" if content is None else str(content)
    )


def _said(turn: Any) -> Said:
    if not isinstance(turn, dict):
        raise ValueError('a turn is no object such as {"role": "user", "content": "..."}')
    role, content = (
        next((turn[key] for key in keys if key in turn), None) for keys in (_ROLE_KEYS, _TEXT_KEYS)
    )
    if (known := _ROLES.get(str(role).strip().lower())) is None:
        raise ValueError(f"the role '{str(role)[:30]}' is unknown. Write user, assistant or system")
    return Said(known, clean(_text(content)))


def merged(turns: Iterable[Said]) -> list[Said]:
    """Without tool traffic and empty turns. What one side says in a row is one turn."""
    runs = groupby((turn for turn in turns if turn.role and turn.text), lambda turn: turn.role)
    return [Said(role, "\n".join(turn.text for turn in run)) for role, run in runs]


def turns_in(cell: str | list[Any]) -> list[Said]:
    """Plain text is one turn of the user's. A ValueError names what is wrong with a conversation."""
    if isinstance(cell, list):
        return merged(map(_said, cell))
    if not is_conversation(cell):
        return merged([Said("user", cell)])
    for parse in json.loads, ast.literal_eval:  # pandas saves a list as Python writes it.
        turns = None
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            turns = parse(cell)
        if isinstance(turns, list):
            return turns_in(turns)
    raise ValueError("the conversation is cut short or is not valid JSON")


def last_message(turns: list[Said]) -> tuple[str, list[Said]]:
    """What the user last said, and the turns before that."""
    at = max((at for at, turn in enumerate(turns) if turn.role == "user"), default=None)
    return ("", []) if at is None else (turns[at].text, turns[:at])


def spelt_out(turns: Sequence[Said]) -> str:
    """For a reader. A lone message is given as it is."""
    names = {"user": "Person", "assistant": "Reply", "system": "System"}
    return "\n".join(f"{names[role]}: " * (len(turns) > 1) + text for role, text in turns)
