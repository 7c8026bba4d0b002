"""What every command prints with: results on standard output, the rest on standard error."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box, progress
from rich.console import Console
from rich.status import Status
from rich.table import Table

from ecn_core.report import blocks
from ecn_core.text import encodable

# Markup and emoji codes are off because these consoles print people's and models' text.
stderr = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)

CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Text without the control characters that would steer a terminal."""
    return CONTROL.sub("", encodable(text))


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 200).print(
        table
    )


def print_tables(tables: Iterable[blocks.Table]) -> None:
    for table in tables:
        print(printable(table.title))
        print_table(table.header, table.rows)
        print(f"{printable(table.note)}\n")


def progress_bar(shown: bool = True) -> progress.Progress:
    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
        console=stderr,
        disable=not shown,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=1800,  # A local batch finishes in bursts that are minutes apart.
    )


def spinner(text: str) -> Status:
    status = stderr.status(text, refresh_per_second=4)
    status._live._redirect_stdout = False  # Rich would send results to its own console, standard error.
    return status
