"""Each way to read a file as a grid: one for each sheet or delimiter."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, TextIO

from python_calamine import CalamineError, CalamineWorkbook

from ecn_core.errors import InputError
from ecn_core.files import MAX_FILE_BYTES, check_readable, encoding_of, read_bytes, text_of
from ecn_core.tables.delimited import delimited
from ecn_core.tables.lines import Grid, Line, cell_text
from ecn_core.tables.records import json_lines

_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_DELIMITERS = ("\x1f", ",", "\t", ";", "|")  # The first occurs in no text: it reads a one-column file.
_FREE_CELLS = 1_000_000
_CELL = re.compile(rb'<(?:\w+:)?c\b[^<>]{0,99}?\br="([A-Z]{1,3})(\d{1,7})"[^<>]{0,99}(?<!/)>')
_FIX = "Save it as UTF-8, or pass --encoding"
_TELLING_BYTES = 2**20


def _check_workbook(data: bytes, path: Path) -> None:
    """The reader fills the whole rectangle up to the last cell, so one stray cell could take all memory."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_FILE_BYTES // 2**20} MB. Split it.")
        for name in (name for name in archive.namelist() if name.startswith("xl/worksheets/")):
            letters, rows, filled = b"", 0, 0
            for cell in _CELL.finditer(archive.read(name)):
                letters, rows, filled = (
                    max(letters, cell[1].rjust(3, b"@")),
                    max(rows, int(cell[2])),
                    filled + 1,
                )
            if (
                rows * sum((code - 64) * 26**at for at, code in enumerate(letters[::-1]))
                > _FREE_CELLS + 3 * filled
            ):
                raise InputError(
                    f"{path} has a sheet that reaches to {letters.decode().strip('@')}{rows} and is "
                    "nearly empty. "
                    "Delete the stray cells far from the table, or save it as CSV."
                )


def _sheet(book: CalamineWorkbook, name: str, path: Path) -> Iterator[Line]:
    with _readable(path):
        sheet, unit = book.get_sheet_by_name(name), f"sheet '{name}', row"
    for number, row in enumerate(sheet.iter_rows() if sheet.height else (), 1):
        if any(cells := [cell_text(cell) for cell in row]):
            yield Line(unit, number, cells)


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise InputError(f"{path} is no readable workbook ({error}). Save it as xlsx or CSV.") from error


def _telling_part(file: BinaryIO) -> bytes:
    """About a megabyte from where the first byte that is not ASCII stands. The whole may be far larger."""
    before = b""
    while (part := file.read(_TELLING_BYTES)).isascii() and part:
        before = part
    part = before[-1000:] + part + file.read(1000) if part else before
    # It must not end inside a character, in any of the encodings.
    end = re.compile(rb"(?:.{4})*?...[\x00-\x7f]|.*", re.DOTALL).match(file.read(_TELLING_BYTES))
    return part + (end[0] if end else b"")


def read_grids(path: Path, encoding: str | None) -> list[Grid]:
    """The likeliest first. The content decides, as names often mislead."""
    check_readable(path)
    piped = None if path.is_file() else read_bytes(path)  # A file is read again as needed, and not held.

    def binary() -> BinaryIO:
        return path.open("rb") if piped is None else io.BytesIO(piped)

    with binary() as raw:
        if (mark := raw.read(4)) in _WORKBOOK_MARKS:
            data = mark + raw.read()
            with _readable(path):
                if mark == _WORKBOOK_MARKS[0]:
                    _check_workbook(data, path)
                book = CalamineWorkbook.from_filelike(io.BytesIO(data))
            return [partial(_sheet, book, name, path) for name in book.sheet_names]
        raw.seek(0)
        known = encoding or encoding_of(_telling_part(raw), path, _FIX)

    def opened() -> AbstractContextManager[TextIO]:
        return text_of(binary(), known, path, _FIX)

    with opened() as file:
        head = file.read(4096)
    if "\0" in head:
        raise InputError(f"{path} is binary, or UTF-16 without a byte-order mark. {_FIX} utf-16-le.")
    if re.match(r'\s*(\[\s*){0,2}\{\s*"', head) or path.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return [partial(json_lines, opened, path)]
    if hint := re.match(r'"?sep=(.)"?\n', head):
        return [partial(delimited, opened, hint[1], 1)]
    return [partial(delimited, opened, delimiter) for delimiter in _DELIMITERS]
