"""JSON and JSONL, a record at a time."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

from ecn_core.errors import InputError
from ecn_core.tables.conversations import is_turn
from ecn_core.tables.lines import Line, Opener, cell_text, plain

_MOST_KEYS = 1_000
_CHUNK = 2**16
_LONGEST_RECORD = 2**25
_BETWEEN = re.compile(r"[\s,]*")


def _values(file: TextIO, text: str) -> Iterator[Any]:
    """The values that follow each other in `text` and the rest of the file, or the items of such lists."""
    decoder, at, in_list = json.JSONDecoder(), 0, False
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if text.startswith("]" if in_list else "[", at):
            at, in_list = at + 1, not in_list
            continue
        try:
            value, at = decoder.raw_decode(text, at)
        except ValueError:
            if len(text) - at >= _LONGEST_RECORD:
                raise ValueError("one value takes over 32 MB, so save its records as JSONL") from None
            if more := file.read(max(_CHUNK, len(text) - at)):
                text, at = text[at:] + more, 0
            elif at < len(text) or in_list:
                raise
            else:
                return
        else:
            yield value


def _unwrapped(values: Iterator[Any]) -> Iterator[Any]:
    """A file's only value may hold the records under one key, such as {"data": [...]}."""
    first = list(islice(values, 2))
    own = first[0].values() if len(first) == 1 and isinstance(first[0], dict) else ()
    lists = [value for value in own if isinstance(value, list) and value and isinstance(value[0], dict)]
    return chain(lists[0] if len(lists) == 1 and not is_turn(lists[0][0]) else first, values)


def _by_line(file: TextIO) -> Iterator[tuple[str, int, Any]]:
    for number, line in enumerate(file, 1):
        try:
            if line.strip():
                yield "line", number, json.loads(line)
        except (ValueError, RecursionError):
            yield "line", number, None


def _records(opened: Opener, path: Path) -> Iterator[tuple[str, int, Any]]:
    with opened() as file:
        first, second = (
            next((line for line in iter(lambda: file.readline(_CHUNK), "") if line.strip()), "")
            for _ in range(2)
        )
        file.seek(0)
        if re.fullmatch(r"\s*\{.*\}\s*", first) and second.lstrip().startswith("{"):
            yield from _by_line(file)
            return
        number = 0
        try:
            for number, value in enumerate(_unwrapped(_values(file, "")), 1):
                is_talk = isinstance(value, list) and any(map(is_turn, value))
                yield "record", number, {"messages": value} if is_talk else value
        except (ValueError, RecursionError) as error:
            cause = (
                "it is nested too deeply"
                if isinstance(error, RecursionError)
                else getattr(error, "msg", error)
            )
            raise InputError(
                f"{path} is not valid JSON or JSONL: {cause}, after {number} records. Mend it."
            ) from error


def json_lines(opened: Opener, path: Path) -> Iterator[Line]:
    keys: dict[str, str] = {}
    for _, _, record in _records(opened, path):
        keys |= {key: plain(key) for key in record if key not in keys} if isinstance(record, dict) else {}
        if len(keys) > _MOST_KEYS:
            raise InputError(f"{path} has over {_MOST_KEYS:,} different keys. Give each record the same few.")
    header = list(dict.fromkeys(keys.values()))
    yield Line("the keys of record", 1, header)
    for unit, number, record in _records(opened, path):
        if isinstance(record, dict):
            values = {keys[key]: value for key, value in record.items()}
            yield Line(unit, number, [cell_text(values.get(key)) for key in header])
        else:
            yield Line(unit, number, [], 'it is not valid JSON, or no object such as {"message": "..."}')
