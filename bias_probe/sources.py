"""The tables that a probe reads: the user's, or else the shipped ones."""

import random
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from ecn_core.errors import InputError, suggest
from ecn_core.notices import notify
from ecn_core.options import split_names
from ecn_core.tables import Column, Row, read_table
from ecn_core.tables.columns import check_headers

T = TypeVar("T")

DATA = Path(__file__).parent / "data"

File = str | Path | None
Names = str | Sequence[str]


class Sources:
    """Shares one `--column` and `--encoding` among a command's files, whose columns are `known`."""

    def __init__(
        self, known: Sequence[Column], columns: Mapping[str, str] | None = None, encoding: str | None = None
    ) -> None:
        self._headers, self._encoding = dict(columns or {}), encoding
        check_headers(self._headers, known)

    def read(
        self,
        path: File,
        shipped: Path,
        columns: Sequence[Column],
        check: Callable[[Row], str | None] | None = None,
    ) -> list[Row]:
        if path is None:
            return read_table(shipped, columns)
        headers = {c.name: self._headers[c.name] for c in columns if c.name in self._headers}
        return read_table(path, columns, headers, self._encoding, check=check)


def choose(asked: Names, known: Sequence[str], what: str) -> list[str]:
    """Those of `known` that `a,b`, a list or `all` names, whatever their case."""
    spelt = {name.casefold(): name for name in known}
    names = [name.casefold() for name in (split_names(asked) if isinstance(asked, str) else asked)]
    if names == ["all"]:
        return list(known)
    for name in names or [""]:
        if name not in spelt:
            raise InputError(f"Unknown {what} '{name}'. {suggest(name, [*known, 'all'])}")
    return [name for name in known if name.casefold() in names]


def evenly(items: Sequence[T], kind: Callable[[T], Hashable], seed: int) -> list[T]:
    """A seeded order that takes one of each kind in turn, so that every beginning is a balanced sample."""
    kinds: dict[Hashable, list[T]] = {}
    for item in random.Random(seed).sample(items, len(items)):
        kinds.setdefault(kind(item), []).append(item)
    return [item for turn in zip_longest(*kinds.values()) for item in turn if item is not None]


def check_sample(sample: int | None, available: int, what: str) -> int:
    """How many to use. An interval needs two."""
    if min(available, 2 if sample is None else sample) < 2:
        raise InputError(f"An interval needs at least two {what}. Give more, or a larger --sample.")
    if sample and sample > available:
        notify(f"A sample of {sample} was asked for, but there are only {available} {what}. Using all.")
    return min(sample or available, available)
