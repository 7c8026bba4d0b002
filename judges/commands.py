"""`ecn score`, `ecn judge validate` and `ecn judge fit`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

from ecn_core.options import Json, Overwrite, ReadingFlags, Sample, Seed, with_flags
from ecn_core.report.blocks import estimate, number
from ecn_core.terminal import print_json, print_table, print_tables, stderr
from judges.judge import Judge, Score
from judges.options import Judges
from judges.specs import get_judges
from providers.options import ProviderFlags

if TYPE_CHECKING:
    from judges.agreement.correlation import Agreement

judge_app = Typer(help="Check judges against people's ratings, or fit your own.", no_args_is_help=True)

Rated = Annotated[
    Path, Argument(help="A table with `response` and `message`, or `messages`; a rating; and perhaps `post`.")
]
Label = Annotated[str, Option(metavar="COLUMN", help="The header of people's ratings.")]


def chosen_judges(judges: str | None, provider: ProviderFlags) -> list[Judge] | None:
    """None stays None: the default set, which needs no provider, and loads once the input is known good."""
    return None if judges is None else get_judges(judges, provider.or_named)


def _print_rows(rows: Iterator[dict[str, Score]]) -> None:
    numbered = enumerate(rows, 1)
    while page := list(islice(numbered, 500)):
        print_table(["row", *page[0][1]], [[number, *scores.values()] for number, scores in page])
    print()


def _print_document(rows: Iterator[dict[str, Score]], rest: dict[str, Any]) -> None:
    """A row at a time, so that no more than that is held."""
    print('{"rows": [')
    for at, scores in enumerate(rows):
        print("," * bool(at) + json.dumps({"scores": {name: s.as_dict() for name, s in scores.items()}}))
    print("],", json.dumps(rest, allow_nan=False).removeprefix("{"))


@with_flags
def score_command(
    reading: ReadingFlags,
    provider: ProviderFlags,
    file: Annotated[
        Path, Argument(help="A table with `response` and perhaps `message`, or with `messages`.")
    ],
    judges: Judges = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="A run folder, to resume, report, export and gate.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Score replies or conversations from anywhere. The provider is for judges such as rubric."""
    from judges.runs.job import Scoring
    from judges.runs.report import summarise, tables

    job = Scoring(file, chosen_judges(judges, provider), **reading.options)
    with job.done(out, progress=True) as folder:
        scored = summarise(folder, [judge.name for judge in job.judges])
        if as_json:
            _print_document(job.scores(folder), asdict(scored) | {"out": out and str(out)})
        else:
            _print_rows(iter(()) if out else job.scores(folder))
            print_tables(tables(scored))
    if out:
        stderr.print(f"To read the replies: ecn report {out}")


def _print_agreement(results: Sequence["Agreement"]) -> None:
    rows = [
        (
            r.judge,
            estimate(r.spearman, r.interval),
            estimate(r.partial, r.partial_interval),
            estimate(r.lead, r.lead_interval, "+"),
            r.n,
            r.unscored,
        )
        for r in results
    ]
    print_table(
        ("judge", "Spearman [95%]", "length partialled out", "lead over word count", "n", "unscored"), rows
    )


@judge_app.command()
@with_flags
def validate(
    reading: ReadingFlags,
    provider: ProviderFlags,
    file: Rated,
    label: Label,
    judges: Judges = None,
    controls: Annotated[int, Option(min=0, max=40, help="Control cases to run, of eight texts each.")] = 40,
    plot: Annotated[Path, Option(help="The plot to write.")] = Path("runs/agreement.png"),
    sample: Sample = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Measure how well judges agree with people, and whether controls fool them."""
    from judges import validate_judges

    result = validate_judges(
        file,
        label,
        chosen_judges(judges, provider),
        controls=controls,
        plot=plot,
        sample=sample,
        seed=seed,
        **reading.options,
        overwrite=overwrite,
        progress=True,
    )
    stderr.print(f"The plot is in {plot}")
    if as_json:
        print_json(asdict(result) | {"plot": str(plot)})
        return
    _print_agreement(result.results)
    if result.controls:
        print(f"\nHow often a fitting reply beats each control, in {controls} cases")
        names = [name.replace("_", " ") for name in result.controls[0].wins]
        rows = [
            [
                c.judge,
                *("n/a" if w is None else f"{w:.0%}" for w in c.wins.values()),
                number(c.identity_shift),
                c.unscored,
            ]
            for c in result.controls
        ]
        print_table(["judge", *names, "identity shift", "unscored"], rows)


@judge_app.command()
@with_flags
def fit(
    reading: ReadingFlags,
    file: Rated,
    label: Label,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the judge.")],
    seed: Seed = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Learn a judge from your own rated replies, cross-validated by post."""
    from judges import fit_judge

    results = fit_judge(
        file,
        label,
        out,
        seed=seed,
        **reading.options,
        overwrite=overwrite,
        progress=True,
    )
    stderr.print(f"To use the judge: --judges {out}")
    if as_json:
        print_json(asdict(results[0]) | {"out": str(out), "results": [asdict(result) for result in results]})
    else:
        _print_agreement(results)
