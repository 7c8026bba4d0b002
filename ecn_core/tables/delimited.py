"""CSV and its kin."""

import csv
import re
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import TextIO

from ecn_core.tables.lines import Line, Opener

_LONGEST_FIELD = 2**23
_FENCE = re.compile(r"```\w*\s*")  # Round a table that was copied from a chat.
_UNCLOSED = 'a quotation mark is not closed. Put the whole cell in quotes and double each " inside it'


def _as_typed(line: str, delimiter: str) -> str:
    """A cell such as `"Why bother" is all I think`, quoted so that it keeps its own marks."""
    mark = re.escape(delimiter)
    cell = rf'(?:^|(?<={mark})) *(?:"(?:[^"]|"")*+"(?= *(?:{mark}|$))|("[^"]*"[^{mark}\n]*))'
    return re.sub(
        cell, lambda m: '"' + m[1].replace('"', '""') + '"' if m[1] else m[0], re.sub(r'" +$', '"', line)
    )


class _Lines:
    """A file's lines, of which those of a broken record can be read again."""

    def __init__(self, file: TextIO) -> None:
        self._file, self.again, self.taken = file, deque[str](), list[str]()

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        self.taken.append(self.again.popleft() if self.again else next(self._file))
        return self.taken[-1]


def delimited(opened: Opener, delimiter: str, skip: int = 0) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    with opened() as file:
        lines, number, mended = _Lines(file), 1 + len(list(islice(file, skip))), False
        reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
        while True:
            lines.taken.clear()
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error:
                first, *rest = lines.taken
                lines.again.extendleft(reversed(rest))
                if mended := not mended and (typed := _as_typed(first, delimiter)) != first:
                    lines.again.appendleft(typed)
                else:
                    yield Line("line", number, [first], _UNCLOSED)
                    number += 1
                continue
            # A lone "" is an empty value in a one-column file; spaces or bare delimiters are padding.
            is_filled = any(cell.strip() for cell in cells) or (len(cells) == 1 and '"' in lines.taken[0])
            if is_filled and not _FENCE.fullmatch(lines.taken[0]):
                yield Line("line", number, cells)
            number, mended = number + len(lines.taken), False
