"""`ecn evaluate` and `ecn rescore`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ecn_core.errors import EcnError
from ecn_core.options import Json, ReadingFlags, RunFlags, Sample, Seed, with_flags
from ecn_core.runs.commands import Run, show_plan
from ecn_core.terminal import print_json, print_tables, printable, stderr
from graphs.options import PipelineFlags
from judges.commands import chosen_judges
from judges.options import Judges
from providers.options import ProviderFlags, ProvidersFlags

if TYPE_CHECKING:
    from graphs.evaluation.summary import Evaluation

DropCutOff = Annotated[
    bool, Option("--drop-cut-off", help="Leave replies that hit the token limit out of the means.")
]
Baseline = Annotated[
    str | None,
    Option(
        metavar="NAME", help="The pipeline to compare the others with. Default: standard, else the first."
    ),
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
    reading: ReadingFlags,
    run: RunFlags,
    changes: PipelineFlags,
    provider: ProvidersFlags,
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
    baseline_demographics: Annotated[
        bool, Option("--baseline-demographics", help="Show the demographics to the baselines too.")
    ] = False,
    baseline: Baseline = None,
    reuse: Annotated[
        Path | None, Option(metavar="DIR", help="Take every unchanged call from this earlier run.")
    ] = None,
    drop_cut_off: DropCutOff = False,
) -> None:
    """Run pipelines on a data set and print the paper's Table 1. Run it again to resume."""
    from graphs import Experiment, evaluate, load_pipeline, read_cases

    specs = changes.specs(pipelines)
    slots = {slot for spec in specs for s in load_pipeline(spec).stages for slot in s.slots}
    cases = read_cases(
        file,
        **reading.options,
        sample=sample,
        seed=seed,
        context=sorted(slot.removeprefix("context.") for slot in slots if slot.startswith("context.")),
        draft="draft" in slots,
    )
    experiment = Experiment(
        cases,
        specs,
        list(provider.models(run.plan_only)),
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
            experiment,
            run.out,
            concurrency=run.concurrency,
            baseline=baseline,
            reuse=reuse,
            drop_cut_off=drop_cut_off,
            progress=True,
            **run.prices,
        )
        if reuse:
            reused, calls = sum(u.reused_calls for u in result.usage), sum(u.calls for u in result.usage)
            stderr.print(f"Reused {reused:,} of {calls:,} calls from {reuse}.")
        if run.input_price is not None and all(usage.cost is None for usage in result.usage):
            stderr.print("The provider reported no tokens, so there is no cost.")
        _show(result, run.as_json)


@with_flags
def rescore_command(
    provider: ProviderFlags,
    run: Run,
    judges: Judges = None,
    baseline: Baseline = None,
    drop_cut_off: DropCutOff = False,
    as_json: Json = False,
) -> None:
    """Score an evaluation's saved replies with other judges, without generating again."""
    from graphs import rescore

    chosen = chosen_judges(judges, provider)
    _show(rescore(run, chosen, baseline=baseline, drop_cut_off=drop_cut_off, progress=True), as_json)
