"""`ecn evaluate` and `ecn rescore`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from ecn_core.errors import EcnError
from ecn_core.notices import notify
from ecn_core.options import (
    Columns,
    Concurrency,
    Encoding,
    Json,
    Out,
    PlanOnly,
    Price,
    Sample,
    Seed,
    split_pairs,
)
from ecn_core.runs.commands import Run
from ecn_core.runs.plan import show_plan
from ecn_core.terminal import print_json, print_tables, stderr
from judges.commands import named_judges
from judges.options import Judges
from providers import options as flags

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
    stderr.print(f"To read the replies: ecn report {evaluation.out}")
    if evaluation.unfinished:
        raise EcnError(
            f"{evaluation.unfinished} replies failed or were not tried, and are left out above. "
            "Run the same `ecn evaluate` command again to attempt them."
        )


def evaluate_command(
    file: Annotated[
        Path | None, Argument(help="A table of messages. Default: the 150 shipped personas.")
    ] = None,
    pipelines: Annotated[
        str, Option(metavar="A,B", help="Names or TOML files.")
    ] = "standard,basic-empathy,diversity-aware,ecn",
    runs: Annotated[int, Option(min=1, help="Independent samples of every reply.")] = 10,
    judges: Judges = None,
    out: Out = None,
    concurrency: Concurrency = None,
    sample: Sample = None,
    seed: Seed = 0,
    column: Columns = None,
    encoding: Encoding = None,
    baseline_demographics: Annotated[
        bool, Option("--baseline-demographics", help="Show the demographics to the baselines too.")
    ] = False,
    drop_cut_off: DropCutOff = False,
    plan_only: PlanOnly = False,
    input_price: Price = None,
    output_price: Price = None,
    provider: flags.Spec = None,
    base_url: flags.BaseUrl = None,
    adapter: flags.Adapter = None,
    temperature: flags.Temperature = None,
    max_tokens: flags.MaxTokens = None,
    reasoning_effort: flags.ReasoningEffort = None,
    timeout: flags.Timeout = None,
    rpm: flags.Rpm = None,
    engine: flags.Engine = "local",
    workers: flags.Workers = None,
    as_json: Json = False,
) -> None:
    """Run pipelines on a data set and print the paper's Table 1. Run it again to resume."""
    from graphs import Experiment, evaluate, read_cases

    cases = read_cases(
        file, columns=split_pairs(column, "--column"), encoding=encoding, sample=sample, seed=seed
    )
    model = flags.job_provider(
        provider,
        engine,
        workers,
        plan_only,
        base_url=base_url,
        adapter=adapter,
        reasoning_effort=reasoning_effort,
        timeout=timeout,
        rpm=rpm,
    )
    experiment = Experiment(
        cases,
        pipelines,
        model,
        runs=runs,
        seed=seed,
        temperature=temperature,
        max_tokens=max_tokens,
        baseline_demographics=baseline_demographics,
    )
    if plan_only:
        if judges:
            notify("The plan leaves out judges' own calls. `rubric` makes five a reply.")
        show_plan(experiment.plan(input_price=input_price, output_price=output_price), as_json)
    else:
        result = evaluate(
            experiment, out, judges, concurrency=concurrency, drop_cut_off=drop_cut_off, progress=True
        )
        _show(result, as_json)


def rescore_command(
    run: Run,
    judges: Judges = None,
    drop_cut_off: DropCutOff = False,
    provider: flags.Spec = None,
    base_url: flags.BaseUrl = None,
    reasoning_effort: flags.ReasoningEffort = None,
    timeout: flags.Timeout = None,
    rpm: flags.Rpm = None,
    as_json: Json = False,
) -> None:
    """Score an evaluation's saved replies with other judges, without generating again."""
    from graphs import rescore

    chosen = named_judges(
        judges, provider, base_url=base_url, reasoning_effort=reasoning_effort, timeout=timeout, rpm=rpm
    )
    _show(rescore(run, chosen, drop_cut_off=drop_cut_off, progress=True), as_json)
