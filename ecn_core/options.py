"""Flags that mean the same on every command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ecn_core.errors import InputError

Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=HEADER", help="Read a column from another header. Repeatable."),
]
Encoding = Annotated[str | None, Option(help="The file's encoding, where it is not UTF or cp1252.")]
Sample = Annotated[int | None, Option(min=1, help="Use a seeded random sample of this many rows.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: one in runs/.")]
Concurrency = Annotated[
    int | None, Option(min=1, help="Calls in flight. Default: 8 for an API, a full batch for a local model.")
]
PlanOnly = Annotated[bool, Option("--plan", help="Print the most that it can cost, and stop.")]
Price = Annotated[float | None, Option(min=0, help="For --plan: the price of a million such tokens.")]
Seed = Annotated[int, Option(min=0, help="Seed for everything random.")]


def split_names(text: str) -> list[str]:
    """The names in `a,b`, each once."""
    return list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip()))


def split_pairs(pairs: list[str] | None, flag: str) -> dict[str, str]:
    """The mapping in repeated `--flag name=value` options."""
    result = {}
    for pair in pairs or []:
        name, _, value = pair.partition("=")
        if not name.strip() or not value.strip():
            raise InputError(f"{flag} takes NAME=VALUE, not '{pair}'.")
        result[name.strip()] = value.strip()
    return result
