"""Find the header in a grid, and turn what is under it into rows with known column names."""

import math
import random
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ecn_core.errors import InputError, suggest
from ecn_core.files import normalized
from ecn_core.notices import notify
from ecn_core.tables.grids import NESTED, Grid, Line, plain, read_grids

T = TypeVar("T")

MAX_CELL_CHARACTERS = 100_000
_HEADER_WITHIN = 30


@dataclass(frozen=True)
class Column:
    """A column that a command reads. `headers` are its usual names, the preferred one first."""

    name: str
    headers: tuple[str, ...]
    required: bool = True


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    cells: dict[str, str]

    def __getitem__(self, name: str) -> str:
        """The cell's text; empty for an optional column that the file lacks."""
        return self.cells.get(name, "")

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


def _top(grid: Grid) -> list[Line]:
    lines: list[Line] = []
    with suppress(InputError):  # A wrong delimiter trips over quotes. The right one reports them later.
        lines.extend(islice(grid(), _HEADER_WITHIN))
    return lines


def _find_header(grids: list[Grid], columns: Sequence[Column], path: Path) -> tuple[Grid, int]:
    tops = [(grid, index, line) for grid in grids for index, line in enumerate(_top(grid))]
    if not any(cell.strip() for _, _, line in tops for cell in line.cells):
        for grid in grids:
            list(grid())  # Raises what made the file unreadable, if anything did.
        raise InputError(f"{path} is empty. It needs a header and at least one row.")

    def fit(top: tuple[Grid, int, Line]) -> tuple[int, int, bool, int]:
        _, index, line = top
        found = _positions(line, columns)
        required = sum(column.required for column in columns if column.name in found)
        # A title is one cell; a header under it has several, and is as wide as the row below.
        below = [other for g, i, other in tops if g is top[0] and i == index + 1]
        several = sum(map(bool, line.cells)) > 1 and all(len(b.cells) <= len(line.cells) for b in below)
        return required, len(found), several, -index

    grid, index, line = max(tops, key=fit)
    found = _positions(line, columns)
    for column in columns:
        if column.required and column.name not in found:
            seen = ", ".join(cell[:30] for cell in line.cells[:20])
            raise InputError(
                f"{path} has no '{column.name}' column (looked for: {', '.join(column.headers)}; "
                f"found: {seen}). Name it with --column {column.name}=HEADER."
            )
    return grid, index


def _clean(cell: str, place: str, name: str) -> str:
    if cell == NESTED:
        raise InputError(f"{place}: '{name}' is a list or an object. Give it as text.")
    if len(cell) > MAX_CELL_CHARACTERS:
        raise InputError(f"{place}: '{name}' is over {MAX_CELL_CHARACTERS:,} characters. Shorten it.")
    whole = cell.encode("utf-8", "replace").decode()  # JSON can hold half of a surrogate pair.
    return normalized("NFC", whole.replace("\r\n", "\n").strip())


def check_headers(headers: Mapping[str, str], columns: Sequence[Column]) -> None:
    names = [column.name for column in columns]
    for name in headers.keys() - names:
        raise InputError(f"--column: this command reads no column '{name}'. {suggest(name, names)}")


def read_table(
    path: str | Path,
    columns: Sequence[Column],
    headers: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> list[Row]:
    """Read `columns` from a file. `headers` maps a column's name to its header in this file."""
    path, headers = Path(path), headers or {}
    check_headers(headers, columns)
    named = [replace(c, headers=(headers[c.name],), required=True) for c in columns if c.name in headers]
    columns = named + [column for column in columns if column.name not in headers]

    grid, index = _find_header(read_grids(path, encoding), columns, path)
    lines = islice(grid(), index, None)
    header = next(lines)
    positions = _positions(header, columns)
    for position in positions.values():
        if [plain(cell) for cell in header.cells].count(plain(header.cells[position])) > 1:
            raise InputError(f"{path} has two columns named '{header.cells[position]}'. Rename one.")

    rows = []
    width = len(header.cells)
    for line in lines:
        place = f"{path}, {line.place}"
        if line.cells == header.cells or (width > 1 and len(line.cells) == 1 and not line.cells[0].strip()):
            continue
        if any(cell.strip() for cell in line.cells[width:]):
            raise InputError(
                f"{place}: {len(line.cells)} cells under {width} headers. "
                "Put quotes round text that holds the delimiter."
            )
        if len(line.cells) == 1 < width and any(positions.values()):
            raise InputError(
                f"{place}: one cell under {width} headers. Remove the line if it is a note, "
                "or put quotes round text that holds a line break."
            )
        cells = line.cells + [""] * width
        rows.append(Row(place, {name: _clean(cells[at], place, name) for name, at in positions.items()}))
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    return rows


def sample_rows(rows: Sequence[T], size: int | None, seed: int) -> list[T]:
    """A seeded sample in file order. A larger sample with the same seed holds the smaller one."""
    if size is not None and size < 1:
        raise InputError(f"A sample needs at least one row, not {size}.")
    if size and size > len(rows):
        notify(f"A sample of {size} was asked for, but there are only {len(rows)} rows. Using all.")
    order = list(range(len(rows)))
    random.Random(seed).shuffle(order)
    return [rows[index] for index in sorted(order[:size])]
