"""Reading a user's file as text, and writing one so that a crash leaves the old one whole."""

import codecs
import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from ecn_core.errors import InputError
from ecn_core.notices import notify

MAX_FILE_BYTES = 256 * 2**20

_PIECE = re.compile(r".{0,499}\s|.{1,500}\W{0,30}", re.DOTALL)
_MARKS = (  # UTF-32 comes first because its little-endian mark begins with UTF-16's.
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:  # A pipe has no size, so the read is bounded too.
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > MAX_FILE_BYTES else file.read(size or MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if max(size, len(data)) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB. Split it.")
    return data


def decode(data: bytes, source: object, encoding: str | None = None, *, has_flag: bool = False) -> str:
    """Decode by byte-order mark, then as UTF-8, then as cp1252 with a notice. Line ends become LF.

    There is no detector, because detectors misread short Western files. `has_flag` is for a source that
    `--encoding` applies to.
    """
    fix = "Save it as UTF-8, or pass --encoding" if has_flag else "Save it as UTF-8"
    known = encoding or next((name for mark, name in _MARKS if data.startswith(mark)), None)
    try:
        try:
            text = data.decode(known or "utf-8")
        except UnicodeDecodeError:
            if known:
                raise
            text = data.decode("cp1252")
            notify(f"{source} is not UTF-8, so it was read as cp1252. Wrong letters? {fix}.")
    except LookupError as error:
        raise InputError(f"Unknown encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from error
    except UnicodeError as error:
        raise InputError(f"Cannot decode {source} ({error}). {fix}.") from error
    if "\0" in text:
        raise InputError(
            f"{source} is binary, or UTF-16 without a byte-order mark. {fix}{' utf-16-le' * has_flag}."
        )
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """In pieces where there is no space, since sorting a long run of combining marks takes quadratic time."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, piece) for piece in _PIECE.findall(text))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary file to write, which takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")
