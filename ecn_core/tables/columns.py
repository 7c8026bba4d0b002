"""Find the header in a grid, and turn what is under it into rows with known column names."""

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import chain, islice, pairwise, repeat
from pathlib import Path
from typing import TypeVar

from ecn_core.errors import InputError, suggest
from ecn_core.notices import notify
from ecn_core.tables.conversations import is_conversation, turns_in
from ecn_core.tables.grids import read_grids
from ecn_core.tables.lines import NESTED, Grid, Line, clean, plain

T = TypeVar("T")

MAX_CELL_CHARACTERS = 100_000
_HEADER_WITHIN = 30
_MOST_UNUSABLE = 0.1
MAX_ROWS = 1_000_000
_OTHER = "+"

_strict = ContextVar("strict", default=False)


@contextmanager
def strict_tables() -> Iterator[None]:
    """Inside this block a table with any unusable row is refused. Otherwise it is skipped and named."""
    token = _strict.set(True)
    try:
        yield
    finally:
        _strict.reset(token)


@dataclass(frozen=True)
class Column:
    """A column that a command reads. `headers` are its usual names, the preferred one first."""

    name: str
    headers: tuple[str, ...]
    required: bool = True
    conversations: bool = False
    """Whether a cell may hold a whole conversation."""
    unless_conversations: bool = False
    """Not required of a file of conversations."""


class Row:
    """Small, since a table may have millions: its place and its columns' names are shared with the others."""

    __slots__ = ("_number", "_shared", "_texts")

    def __init__(
        self, shared: tuple[str, tuple[str, ...]], number: int, texts: tuple[str, ...] | str
    ) -> None:
        self._shared, self._number, self._texts = shared, number, texts

    @property
    def place(self) -> str:
        return f"{self._shared[0]} {self._number}"

    @property
    def fault(self) -> str | None:
        """Why it cannot be used. Only `open_table` gives such rows."""
        return self._texts if isinstance(self._texts, str) else None

    @property
    def cells(self) -> dict[str, str]:
        return dict(zip(self._shared[1], repeat("") if self.fault else self._texts, strict=False))

    def __getitem__(self, name: str) -> str:
        """The cell's text; empty for an optional column that the file lacks."""
        return self.cells.get(name, "")

    @property
    def others(self) -> dict[str, str]:
        """By header: the columns that were not asked for, if the table was read with `others`."""
        return {name.removeprefix(_OTHER): text for name, text in self.cells.items() if name[0] == _OTHER}

    def number(self, name: str) -> float:
        """The cell as a finite number, written with a decimal point or comma."""
        text = self[name].replace("\u2212", "-")
        if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
            raise InputError(f"{self.place}: '{text}' may be a decimal or thousands. Use a decimal point.")
        with suppress(ValueError):
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        raise InputError(
            f"{self.place}: the {name} '{text[:40]}' is not a number. Correct or remove the row."
        )


def _positions(line: Line, columns: Sequence[Column]) -> dict[str, int]:
    cells = [plain(cell) for cell in line.cells]
    found: dict[str, int] = {}
    for column in columns:
        for header in map(plain, column.headers):
            if header in cells and cells.index(header) not in found.values():
                found[column.name] = cells.index(header)
                break
    return found


def _find_header(grids: list[Grid], columns: Sequence[Column], path: Path) -> tuple[Grid, int]:
    tops = [
        (grid, index, line) for grid in grids for index, line in enumerate(islice(grid(), _HEADER_WITHIN))
    ]
    if not any(cell.strip() for _, _, line in tops for cell in line.cells):
        raise InputError(f"{path} is empty. It needs a header and at least one row.")

    def fit(top: tuple[Grid, int, Line]) -> tuple[int, int, bool, int]:
        _, index, line = top
        found = _positions(line, columns)
        required = sum(column.required for column in columns if column.name in found)
        # A title is one cell; a header under it has several, and is as wide as the row below.
        below = [other for g, i, other in tops if g is top[0] and i == index + 1]
        several = sum(map(bool, line.cells)) > 1 and all(len(b.cells) <= len(line.cells) for b in below)
        # One column that a spreadsheet has padded with commas.
        body = [other.cells for g, i, other in tops if g is top[0] and i > index]
        several |= bool(body) and all(len(cells) > 1 and not any(cells[1:]) for cells in body)
        return required, len(found), several, -index

    grid, index, line = max(tops, key=fit)
    found = _positions(line, columns)
    talks = any(
        is_conversation(clean(cell))
        for own, _, other in tops
        for column in columns
        if own is grid and column.conversations and column.name in found
        for cell in other.cells[found[column.name] : found[column.name] + 1]
    )
    for column in columns:
        if column.required and column.name not in found and not (talks and column.unless_conversations):
            seen = ", ".join(cell[:30] for cell in line.cells[:1000])
            raise InputError(
                f"{path} has no '{column.name}' column (looked for: {', '.join(column.headers)}; "
                f"found: {seen}). Name it with --column {column.name}=HEADER."
            )
    return grid, index


class _Shape:
    """Finds the lines that do not fit the header, and so would be read cut short or from the wrong column."""

    def __init__(self, header: Line, positions: Mapping[str, int], usual_length: int) -> None:
        self._positions, self._usual, self._broken = positions, usual_length, False
        self._width = 1 + max(at for at, cell in enumerate(header.cells) if cell.strip())

    def fault(self, line: Line, following: Line | None) -> str | None:
        cells, width, read = line.cells, self._width, self._positions.values()
        second_half = self._broken
        halves = following and not following.fault and len(cells) + len(following.cells) - 1
        self._broken = halves == width > 1 and self._usual >= width and any(read) and not second_half
        shifted = len(cells) > self._usual >= width and width - 1 not in read and cells[width - 1].strip()
        if any(cell.strip() for cell in cells[width:]) or shifted:
            return f"{len(cells)} cells under {width} headers. Put quotes round text that holds the delimiter"
        if len(cells) == 1 < width and any(read):
            return f"one cell under {width} headers. Put quotes round text that holds a line break"
        if second_half or (self._broken and (len(cells) < width or width - 1 in read)):
            return "a row seems to be broken over two lines. Put quotes round text that holds a line break"
        return None


def _cell_fault(column: Column, cell: str) -> str | None:
    if len(cell) > MAX_CELL_CHARACTERS:
        return f"'{column.name}' is over {MAX_CELL_CHARACTERS:,} characters. Shorten it"
    if column.conversations and is_conversation(text := clean(cell)):
        try:
            turns_in(text)
        except ValueError as error:
            return str(error)
    elif cell.startswith(NESTED):
        turns = ', or as turns such as {"role": "user", "content": "..."}' * column.conversations
        return f"'{column.name}' is a list or an object. Give it as text{turns}"
    return None


def counted(rows: Iterable[Row], path: Path, fate: str) -> Iterator[Row]:
    """The same rows. At their end the unusable ones are named; if over a tenth are, the file is refused."""
    faults, total, unusable = [], 0, 0
    for total, row in enumerate(rows, 1):
        if total > MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} rows. Split it.")
        if row.fault:
            unusable += 1
            faults += [f"{row.place}: {row.fault}."] * (unusable <= 3)
        yield row
    if not total:
        raise InputError(f"{path} has a header but no rows.")
    named = f"{unusable:,} of {total:,} rows cannot be used. {' '.join(faults)}"
    if unusable > (0 if _strict.get() else _MOST_UNUSABLE * total):
        raise InputError(named)
    if unusable:
        notify(f"{named} They are {fate}; --strict refuses such a file.")


def check_headers(headers: Mapping[str, str], columns: Sequence[Column]) -> None:
    names = [column.name for column in columns]
    for name in headers.keys() - names:
        raise InputError(f"--column: this command reads no column '{name}'. {suggest(name, names)}")


def open_table(
    path: str | Path,
    columns: Sequence[Column],
    headers: Mapping[str, str] | None = None,
    encoding: str | None = None,
    check: Callable[[Row], str | None] | None = None,
    others: bool = False,
) -> Callable[[], Iterator[Row]]:
    """A function that reads the file from its start, a row at a time, the unusable ones too.

    `headers` maps a column's name to its header in this file. `check` gives a further fault of a row.
    """
    path, headers = Path(path), headers or {}
    check_headers(headers, columns)
    named = [replace(c, headers=(headers[c.name],), required=True) for c in columns if c.name in headers]
    columns = named + [column for column in columns if column.name not in headers]

    grid, index = _find_header(read_grids(path, encoding), columns, path)
    header = next(islice(grid(), index, None))
    positions = _positions(header, columns)
    for position in positions.values():
        if [plain(cell) for cell in header.cells].count(plain(header.cells[position])) > 1:
            raise InputError(f"{path} has two columns named '{header.cells[position]}'. Rename one.")

    lengths = Counter(len(line.cells) for line in islice(grid(), index, index + 100))
    read = [(column, positions[column.name]) for column in columns if column.name in positions]
    rest = (pair for pair in enumerate(header.cells) if others and pair[0] not in positions.values())
    kept = {column.name: at for column, at in read} | {_OTHER + clean(h): at for at, h in rest if h.strip()}

    def rows() -> Iterator[Row]:
        shape, shared = _Shape(header, positions, lengths.most_common(1)[0][0]), None
        for line, following in pairwise(chain(islice(grid(), index + 1, None), [None])):
            assert line
            if line.cells == header.cells:
                continue
            shared = shared or (f"{path}, {line.unit}", tuple(kept))
            cells = line.cells + [""] * len(header.cells)
            faults = (_cell_fault(column, cells[at]) for column, at in read)
            fault = line.fault or shape.fault(line, following) or next(filter(None, faults), None)
            row = Row(shared, line.number, fault or tuple(clean(cells[at]) for at in kept.values()))
            fault = fault or (check and check(row))
            yield Row(shared, line.number, fault) if fault else row

    return rows


def read_table(
    path: str | Path,
    columns: Sequence[Column],
    headers: Mapping[str, str] | None = None,
    encoding: str | None = None,
    *,
    check: Callable[[Row], str | None] | None = None,
    others: bool = False,
) -> list[Row]:
    """The usable rows of `open_table`. The others are named; if they are over a tenth, it is refused."""
    rows = open_table(path, columns, headers, encoding, check, others)
    return [row for row in counted(rows(), Path(path), "skipped") if not row.fault]


def sample_rows(rows: Sequence[T], size: int | None, seed: int) -> list[T]:
    """A seeded sample in file order. A larger sample with the same seed holds the smaller one."""
    if size is not None and size < 1:
        raise InputError(f"A sample needs at least one row, not {size}.")
    if size and size > len(rows):
        notify(f"A sample of {size} was asked for, but there are only {len(rows)} rows. Using all.")
    order = list(range(len(rows)))
    random.Random(seed).shuffle(order)
    return [rows[index] for index in sorted(order[:size])]
