"""The `ecn` dispatcher. Commands come from the `ecn.commands` entry points."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated

import typer

from ecn_core.errors import EcnError
from ecn_core.notices import logger, notify
from ecn_core.registry import Registry
from ecn_core.terminal import printable, stderr

COMMANDS = Registry("command")


class _NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(printable(record.getMessage()), style="yellow")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("empathy-cascade"))
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Answer people with empathy, measure whether every group gets the same, and close the gap."""


def _build_app(arguments: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        callback=_root, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
    )
    chosen = [name for name in arguments[:1] if name in COMMANDS]
    for name in chosen or COMMANDS.names():
        try:
            command = COMMANDS.load(name)
        except EcnError as error:
            if chosen:
                raise
            notify(str(error))  # One broken plugin must not hide the other commands.
            continue
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit: 0 done, 1 failed, 2 bad input, 3 a gate failed, 130 interrupted."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if not logger.handlers:
        logger.addHandler(_NoticeHandler())
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A paid reply must survive a console without its letters.
    try:
        _build_app(arguments)(arguments, prog_name="ecn")
    except (EcnError, OSError) as error:
        if os.environ.get("ECN_DEBUG"):
            raise
        stderr.print(f"Error: {printable(str(error))}", style="red")
        sys.exit(getattr(error, "exit_status", 1))
