"""Flags that mean the same on every command."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option

from ecn_core.errors import InputError

Json = Annotated[bool, Option("--json", help="Print one JSON document and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace a file that is in the way.")]
Sample = Annotated[int | None, Option(min=1, help="Use a seeded random sample of this many rows.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: one in runs/.")]
Concurrency = Annotated[
    int | None, Option(min=1, help="Calls in flight. Default: 8 for an API, a full batch for a local model.")
]
PlanOnly = Annotated[bool, Option("--plan", help="Print the most that it can cost, and stop.")]
Price = Annotated[float | None, Option(min=0, help="The price of a million such tokens, to show the cost.")]
Seed = Annotated[int, Option(min=0, help="Seed for everything random.")]


@dataclass(frozen=True)
class RunFlags:
    """The flags of every job's command. See `with_flags`."""

    out: Out = None
    concurrency: Concurrency = None
    plan_only: PlanOnly = False
    input_price: Price = None
    output_price: Price = None
    as_json: Json = False

    @property
    def prices(self) -> dict[str, Any]:
        return {"input_price": self.input_price, "output_price": self.output_price}


def _be_strict(context: Context, asked: bool) -> bool:
    if asked:
        from ecn_core.tables.columns import strict_tables

        context.with_resource(strict_tables())
    return asked


@dataclass(frozen=True)
class ReadingFlags:
    """How a command reads the user's tables."""

    column: Annotated[
        list[str] | None, Option(metavar="NAME=HEADER", help="Read a column from another header. Repeatable.")
    ] = None
    encoding: Annotated[str | None, Option(help="The file's encoding, where it is not UTF or cp1252.")] = None
    strict: Annotated[
        bool, Option("--strict", callback=_be_strict, help="Refuse a table that has an unusable row.")
    ] = False

    @property
    def columns(self) -> dict[str, str]:
        return split_pairs(self.column, "--column")

    @property
    def options(self) -> dict[str, Any]:
        return {"columns": self.columns, "encoding": self.encoding}


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a Typer command, so that commands can share flags.

    Args:
        command: Each of its parameters that is a dataclass stands for that dataclass's flags.
    """
    given = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in given.items() if is_dataclass(p.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}
    parameters = [p for name, p in given.items() if name not in groups]
    parameters += [p for own in members.values() for p in own.values()]

    @wraps(command)
    def run(**values: Any) -> None:
        made = {name: groups[name](**{key: values.pop(key) for key in own}) for name, own in members.items()}
        command(**made, **values)

    run.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in parameters])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run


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
