"""`ecn report`, `ecn export` and `ecn gate`."""

import io
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option

from ecn_core.errors import InputError
from ecn_core.files import PRIVATE, check_free, replacing
from ecn_core.options import Json, Overwrite, RunFlags, split_pairs
from ecn_core.runs.export import export_run
from ecn_core.runs.spending import money
from ecn_core.terminal import print_json, print_table

if TYPE_CHECKING:
    from ecn_core.runs.job import Job

Run = Annotated[Path, Argument(metavar="DIR", help="A run folder.")]
_THRESHOLD = "[PIPELINE/]JUDGE=VALUE"


def show_plan(job: "Job[Any]", run: RunFlags) -> None:
    plan = job.plan(run.out, **run.prices)
    if run.as_json:
        print_json(asdict(plan))
        return
    runs = f" and {plan.runs} runs" if plan.runs > 1 else ""
    print(f"At most {plan.calls:,} calls for {plan.cases:,} cases{runs}.")
    if plan.max_input_tokens is None or plan.max_output_tokens is None:
        print("A call has no token budget, so the tokens have no bound. --max-tokens sets one.")
    else:
        print(f"At most {plan.max_input_tokens:,} tokens in and {plan.max_output_tokens:,} out.")
    if plan.max_cost is not None:
        print(f"At most {money(plan.max_cost)} at those prices.")


def report_command(
    runs: Annotated[list[Path], Argument(metavar="DIR...", help="Run folders.")],
    out: Annotated[
        Path | None, Option(help="A page, or a table if it ends in .md or .tex. Default: DIR/report.html.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML page for one or several runs, or their results table."""
    from ecn_core.report.page import write_report

    page = write_report(runs, out, overwrite=overwrite)
    if as_json:
        print_json({"out": str(page)})
    else:
        print(page)


def export_command(
    run: Run,
    out: Annotated[Path | None, Option(help="The file to write. Default: standard output.")] = None,
    format: Annotated[
        Literal["csv", "jsonl"] | None, Option(help="Default: by --out's ending, else csv.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a run as tidy CSV or JSONL."""
    if out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Data, so the locale must not change or drop a letter.
            sys.stdout.reconfigure(encoding="utf-8", errors="replace", newline="")
        export_run(run, sys.stdout, "json" if as_json else format or "csv")
        return
    if format is None and out.suffix.lower() not in (".csv", ".jsonl"):
        raise InputError(f"Cannot tell the format of {out}. End it in .csv or .jsonl, or give --format.")
    check_free(out, overwrite)
    format = format or ("csv" if out.suffix.lower() == ".csv" else "jsonl")
    encoding = "utf-8-sig" if format == "csv" else "utf-8"  # Excel needs the mark.
    with (
        replacing(out, PRIVATE) as draft,
        draft.open("w", encoding=encoding, errors="replace", newline="") as file,
    ):
        export_run(run, file, format)
    if as_json:
        print_json({"out": str(out)})


def _limits(pairs: list[str] | None, flag: str) -> dict[str, float]:
    try:
        limits = {name: float(value) for name, value in split_pairs(pairs, flag).items()}
    except ValueError:
        limits = {"": math.nan}
    if not all(map(math.isfinite, limits.values())):
        raise InputError(f"{flag} takes {_THRESHOLD} with a number, such as {flag} ecn/eq=0.8.")
    return limits


def gate_command(
    run: Run,
    minimum: Annotated[
        list[str] | None, Option("--min", metavar=_THRESHOLD, help="Least mean. Repeatable.")
    ] = None,
    maximum: Annotated[
        list[str] | None, Option("--max", metavar=_THRESHOLD, help="Most mean. Repeatable.")
    ] = None,
    baseline: Annotated[
        Path | None, Option(metavar="DIR", help="A run that this one must not be worse than.")
    ] = None,
    max_unscored: Annotated[
        float, Option(min=0, max=1, help="Largest share of replies without a score.")
    ] = 0.1,
    as_json: Json = False,
) -> None:
    """Exit with status 3 if a run misses a threshold, is worse than a baseline run, or shows a gap."""
    from ecn_core.runs.gate import gate_run

    checks = gate_run(
        run,
        minimum=_limits(minimum, "--min"),
        maximum=_limits(maximum, "--max"),
        baseline=baseline,
        max_unscored=max_unscored,
    )
    passed = bool(checks)
    if as_json:
        print_json({"passed": passed, "checks": [asdict(check) for check in checks]})
    else:
        rows = [("pass" if check.passed else "FAIL", check.measure, check.detail) for check in checks]
        print_table(("result", "figure", "detail"), rows)
    if not passed:
        raise Exit(3)
