"""File formats to grids of text. A file may have several readings: one per sheet or delimiter."""

import csv
import io
import json
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook

from ecn_core.errors import InputError
from ecn_core.files import MAX_FILE_BYTES, decode, read_bytes

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ("\x1f", ",", "\t", ";", "|")  # The first occurs in no text: it reads a one-column file.
_MOST_KEYS = 1_000
_MOST_CELLS = 20_000_000
_CELL = re.compile(rb'<(?:\w+:)?c\b[^<>]{0,99}?\br="([A-Z]{1,3})(\d{1,7})"[^<>]{0,99}(?<!/)>')
NESTED = "\0nested"  # Stands for a JSON list or object, which is an error only in a column that is read.


class Line(NamedTuple):
    place: str
    cells: list[str]


Grid = Callable[[], Iterator[Line]]


def plain(header: str) -> str:
    """A header without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", header.casefold())


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value)  # pandas writes a gap as NaN.


def _check_workbook(data: bytes, path: Path) -> None:
    """The reader fills the whole rectangle up to the last cell, so one stray cell could take all memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_FILE_BYTES // 2**20} MB. Split it.")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            letters, rows = b"", 0
            for cell in _CELL.finditer(archive.read(name)):
                letters, rows = max(letters, cell[1].rjust(3, b"@")), max(rows, int(cell[2]))
            if rows * sum((code - 64) * 26**at for at, code in enumerate(letters[::-1])) > _MOST_CELLS:
                raise InputError(
                    f"{path} has a sheet that spans over {_MOST_CELLS:,} cells. Delete the stray cells far "
                    "from the table, or save it as CSV."
                )


def _sheet(book: CalamineWorkbook, name: str) -> Iterator[Line]:
    for number, row in enumerate(book.get_sheet_by_name(name).to_python(skip_empty_area=False), 1):
        if any(cells := [_text(cell) for cell in row]):
            yield Line(f"sheet '{name}', row {number}", cells)


def _delimited(text: str, delimiter: str, path: Path, offset: int) -> Iterator[Line]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    start = 1 + offset
    try:
        for cells in reader:
            # A lone "" is an empty value in a one-column file; a row of bare delimiters is padding.
            if len(cells) == 1 or any(cell.strip() for cell in cells):
                yield Line(f"line {start}", cells)
            start = reader.line_num + 1 + offset
    except csv.Error as error:
        raise InputError(
            f"{path}, line {start}: a quotation mark is not closed, or text follows it ({error}). "
            'Put the whole cell in quotes and double each " inside it.'
        ) from error


def _json_records(text: str, path: Path) -> list[tuple[str, Any]]:
    decoder, values, position, line = json.JSONDecoder(), [], 0, 1
    following = re.compile(r"\S")
    while found := following.search(text, position):
        line += text.count("\n", position, found.start())
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON or JSONL: {error}. Mend that place.") from error
        values.append((f"line {line}", value))
        line += text.count("\n", found.start(), position)
    if len(values) == 1:
        whole = values[0][1]
        if isinstance(whole, dict):  # A list of records under one key, such as {"data": [...]}.
            lists = [v for v in whole.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
            whole = lists[0] if len(lists) == 1 else whole
        if isinstance(whole, list):
            return [(f"record {number}", record) for number, record in enumerate(whole, 1)]
    return values


def _json(records: list[tuple[str, Any]], path: Path) -> Iterator[Line]:
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(f'{path}, {place}: expected an object such as {{"message": "..."}}.')
    keys = list(dict.fromkeys(plain(key) for _, record in records for key in record))
    if len(keys) > _MOST_KEYS:
        raise InputError(f"{path} has over {_MOST_KEYS:,} different keys. Give each record the same few.")
    yield Line("the keys", keys)
    for place, record in records:
        values = {plain(key): value for key, value in record.items()}
        cells = (values.get(key) for key in keys)
        yield Line(place, [NESTED if isinstance(cell, dict | list) else _text(cell) for cell in cells])


def read_grids(path: Path, encoding: str | None) -> list[Grid]:
    """Each way to read the file, the likeliest first. The content decides, as names often mislead."""
    data = read_bytes(path)
    if data.startswith(_WORKBOOK_MARKS):
        try:
            if data.startswith(_WORKBOOK_MARKS[0]):
                _check_workbook(data, path)
            book = CalamineWorkbook.from_filelike(io.BytesIO(data))
            sheets = [list(_sheet(book, name)) for name in book.sheet_names]
        except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
            raise InputError(f"{path} is no readable workbook ({error}). Save it as xlsx or CSV.") from error
        return [sheet.__iter__ for sheet in sheets]
    text = decode(data, path, encoding, has_flag=True)
    if re.match(r'\s*(\[\s*)?\{\s*"', text) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return [partial(_json, _json_records(text, path), path)]
    if hint := re.match(r'"?sep=(.)"?\n', text):
        return [partial(_delimited, text[hint.end() :], hint[1], path, 1)]
    return [partial(_delimited, text, delimiter, path, 0) for delimiter in _DELIMITERS]
