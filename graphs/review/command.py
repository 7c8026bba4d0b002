"""`ecn review`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from ecn_core.errors import InputError
from ecn_core.options import Json, Overwrite, ReadingFlags, Seed, with_flags
from ecn_core.runs.commands import Run
from ecn_core.terminal import print_json, print_tables, stderr


@with_flags
def review_command(
    reading: ReadingFlags,
    run: Run,
    read: Annotated[
        list[Path] | None,
        Option(metavar="SHEET", help="Read a filled-in sheet. Repeat it for several people."),
    ] = None,
    out: Annotated[Path | None, Option(help="The sheet to write. Default: review.csv in DIR.")] = None,
    pipelines: Annotated[
        str | None, Option(metavar="A,B", help="The first is set against the others. Default: the baseline.")
    ] = None,
    sample: Annotated[int | None, Option(min=1, help="Write at most so many pairs.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a blind sheet of reply pairs for people to judge, or read their verdicts."""
    from graphs.review.sheet import write_review
    from graphs.review.verdicts import read_review, tables

    if read and (out or pipelines or sample):
        raise InputError("--out, --pipelines and --sample are for writing a sheet. With --read, drop them.")
    if read:
        review = read_review(run, read, **reading.options)
        return print_json(asdict(review)) if as_json else print_tables(tables(review))
    sheet = write_review(run, out, pipelines=pipelines, sample=sample, seed=seed, overwrite=overwrite)
    stderr.print(f"Write A, B or tie in the last column. Then: ecn review {run} --read {sheet}")
    return print_json({"out": str(sheet)}) if as_json else print(sheet)
