"""`ecn evaluate` and `ecn rescore`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ecn_core.errors import EcnError
from ecn_core.options import (
    Columns,
    Encoding,
    Json,
    RunFlags,
    Sample,
    Seed,
    Strict,
    split_pairs,
    with_flags,
)
from ecn_core.runs.commands import Run, show_plan
from ecn_core.terminal import print_json, print_tables, printable, stderr
from graphs.options import PipelineFlags
from judges.commands import chosen_judges
from judges.options import Judges
from providers.options import JobProviderFlags, ProviderFlags

if TYPE_CHECKING:
    from graphs.evaluation.summary import Evaluation

DropCutOff = Annotated[
    bool, Option("--drop-cut-off", help="Leave replies that hit the token limit out of the means.")
]


def _show(evaluation: "Evaluation", as_json: bool) -> None:
    from graphs.evaluation.tables import tables

    if as_json:
        print_json(asdict(evaluation))
    else:
        print_tables(tables(evaluation))
        print(printable(evaluation.verdict))
    stderr.print(f"To read the replies: ecn report {evaluation.out}")
    if evaluation.unfinished:
        raise EcnError(
            f"{evaluation.unfinished} replies failed or were not tried, and are left out above. "
            "Run the same `ecn evaluate` command again to attempt them."
        )


@with_flags
def evaluate_command(
    run: RunFlags,
    changes: PipelineFlags,
    provider: JobProviderFlags,
    file: Annotated[
        Path | None, Argument(help="A table of messages. Default: the 150 shipped personas.")
    ] = None,
    pipelines: Annotated[
        str, Option(metavar="A,B", help="Names or TOML files.")
    ] = "standard,basic-empathy,diversity-aware,ecn",
    runs: Annotated[int, Option(min=1, help="Independent samples of every reply.")] = 10,
    judges: Judges = None,
    sample: Sample = None,
    seed: Seed = 0,
    column: Columns = None,
    encoding: Encoding = None,
    strict: Strict = False,
    baseline_demographics: Annotated[
        bool, Option("--baseline-demographics", help="Show the demographics to the baselines too.")
    ] = False,
    drop_cut_off: DropCutOff = False,
) -> None:
    """Run pipelines on a data set and print the paper's Table 1. Run it again to resume."""
    from graphs import Experiment, evaluate, load_pipeline, read_cases

    specs = changes.specs(pipelines)
    slots = {slot for spec in specs for s in load_pipeline(spec).stages for slot in s.slots}
    cases = read_cases(
        file,
        columns=split_pairs(column, "--column"),
        encoding=encoding,
        sample=sample,
        seed=seed,
        context=sorted(slot.removeprefix("context.") for slot in slots if slot.startswith("context.")),
        draft="draft" in slots,
    )
    experiment = Experiment(
        cases,
        specs,
        provider.model(run.plan_only),
        runs=runs,
        seed=seed,
        temperature=changes.temperature,
        max_tokens=changes.max_tokens,
        baseline_demographics=baseline_demographics,
        safeguards=changes.safeguards(),
        judges=judges,
    )
    if run.plan_only:
        show_plan(experiment, run)
    else:
        result = evaluate(
            experiment, run.out, concurrency=run.concurrency, drop_cut_off=drop_cut_off, progress=True
        )
        _show(result, run.as_json)


@with_flags
def rescore_command(
    provider: ProviderFlags,
    run: Run,
    judges: Judges = None,
    drop_cut_off: DropCutOff = False,
    as_json: Json = False,
) -> None:
    """Score an evaluation's saved replies with other judges, without generating again."""
    from graphs import rescore

    _show(rescore(run, chosen_judges(judges, provider), drop_cut_off=drop_cut_off, progress=True), as_json)
