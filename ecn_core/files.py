"""Read a user's file as text, and write one without losing another."""

import codecs
import io
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from charset_normalizer import from_bytes

from ecn_core.errors import InputError

MAX_FILE_BYTES = 256 * 2**20
PRIVATE = 0o600


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MB. Split it.")


def check_readable(path: Path) -> None:
    """A pipe is not opened, since that can be done only once."""
    with _reading(path):
        _check_size(path, path.stat().st_size)
        if path.is_file():
            path.open("rb").close()


def read_bytes(path: Path) -> bytes:
    check_readable(path)
    with _reading(path), path.open("rb") as file:  # A pipe has no size, so the read is bounded too.
        data = file.read(os.fstat(file.fileno()).st_size or MAX_FILE_BYTES + 1)
    _check_size(path, len(data))
    return data


def encoding_of(data: bytes, source: object, fix: str = "Save it as UTF-8") -> str:
    """Among the encodings that people's files come in. More would make a short text pass for another."""
    fitting = from_bytes(data, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"])
    # UTF-8, which nothing is by chance, or else the best. English with a few £ can rate higher as cp1252.
    found = max(fitting, key=lambda match: match.encoding == "utf_8", default=None)
    if found is None:
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or cp1252. {fix}.")
    return found.encoding


@contextmanager
def text_of(file: BinaryIO, encoding: str, source: object, fix: str = "Save it as UTF-8") -> Iterator[TextIO]:
    """Without a byte-order mark, and with LF for every line end."""
    try:
        with file:
            is_utf8 = codecs.lookup(encoding).name == "utf-8"
            yield io.TextIOWrapper(file, "utf-8-sig" if is_utf8 else encoding)
    except UnicodeError as error:
        raise InputError(f"Cannot decode {source} ({error}). {fix}.") from error
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"Unknown encoding '{encoding}'. Try utf-8, utf-16 or cp1252.") from error


def decode(data: bytes, source: object) -> str:
    with text_of(io.BytesIO(data), encoding_of(data, source), source) as file:
        return file.read()


def check_free(path: Path, overwrite: bool, *, mark: str = "") -> None:
    """Refuse to replace a file that we did not write. One that holds `mark` is ours."""
    if path.name in ("manifest.json", "run.sqlite", "run.sqlite-wal") and path.exists():
        raise InputError(f"{path} is a part of a run. Write somewhere else.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file's name.")
    if path.exists() and not overwrite:
        with path.open("rb") as file:
            if not (mark and mark.encode() in file.read(2**22)):
                raise InputError(f"{path} exists already. Write somewhere else, or pass --overwrite.")


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A temporary file to write, which takes the place and the mode of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.touch(PRIVATE if path.exists() else mode)
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with replacing(path, mode) as draft:
        draft.write_text(text, encoding="utf-8", errors="replace")
