"""The flag that chooses judges, the same on every command."""

from typing import Annotated

from typer import Option

Judges = Annotated[
    str | None,
    Option(
        "--judges", metavar="A,B", help="Judges, or none. Default: those of the default set that can run."
    ),
]
