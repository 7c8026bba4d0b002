"""What every file format is read into."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TextIO

from ecn_core.text import encodable, normalized

NESTED = "\0"  # Goes before a JSON list or object, which is a fault only in a column that is read as text.


class Line(NamedTuple):
    unit: str
    """Such as `line` or `record`."""
    number: int
    cells: list[str]
    fault: str | None = None


Grid = Callable[[], Iterator[Line]]
"""Reads the file from its start, a line at a time."""
Opener = Callable[[], AbstractContextManager[TextIO]]


def plain(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", header.casefold())


def clean(cell: str) -> str:
    return normalized("NFC", encodable(cell.removeprefix(NESTED)).replace("\r\n", "\n").strip())


def cell_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return NESTED + json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)  # pandas writes a gap as NaN.
