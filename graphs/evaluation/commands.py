"""`ecn evaluate` and `ecn rescore`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ecn_core.errors import EcnError
from ecn_core.notices import notify
from ecn_core.options import Columns, Encoding, Json, Sample, Seed, split_pairs
from ecn_core.runs.commands import Run
from ecn_core.terminal import print_json, print_table, stderr
from judges.commands import named_judges
from judges.options import Judges
from providers import get_provider
from providers import options as flags
from providers.errors import MissingKeyError

if TYPE_CHECKING:
    from graphs.evaluation.planning import Plan
    from graphs.evaluation.summary import Evaluation

DropCutOff = Annotated[
    bool, Option("--drop-cut-off", help="Leave replies that hit the token limit out of the means.")
]
Price = Annotated[float | None, Option(min=0, help="For --plan: the price of a million such tokens.")]


def _show(evaluation: "Evaluation", as_json: bool) -> None:
    from graphs.evaluation.tables import tables

    if as_json:
        print_json(asdict(evaluation))
    else:
        for table in tables(evaluation):
            print(table.title)
            print_table(table.header, table.rows)
            print(f"{table.note}\n")
    stderr.print(f"To read the replies: ecn report {evaluation.out}")
    if evaluation.unfinished:
        raise EcnError(
            f"{evaluation.unfinished} replies failed or were not tried, and are left out above. "
            "Run the same `ecn evaluate` command again to attempt them."
        )


def _show_plan(plan: "Plan", as_json: bool) -> None:
    if as_json:
        print_json(asdict(plan))
        return
    print(f"{plan.calls:,} calls for {plan.cases:,} cases and {plan.runs} runs.")
    print(f"At most {plan.max_input_tokens:,} tokens in and {plan.max_output_tokens:,} out.")
    if plan.max_cost is not None:
        print(f"At most {plan.max_cost:,.2f} at those prices.")


def evaluate_command(
    file: Annotated[
        Path | None, Argument(help="A table of messages. Default: the 150 shipped personas.")
    ] = None,
    pipelines: Annotated[
        str, Option(metavar="A,B", help="Names or TOML files.")
    ] = "standard,basic-empathy,diversity-aware,ecn",
    runs: Annotated[int, Option(min=1, help="Independent samples of every reply.")] = 10,
    judges: Judges = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder. Default: one in runs/.")] = None,
    concurrency: Annotated[
        int | None,
        Option(min=1, help="Calls in flight. Default: 8 for an API, a full batch for a local model."),
    ] = None,
    sample: Sample = None,
    seed: Seed = 0,
    column: Columns = None,
    encoding: Encoding = None,
    baseline_demographics: Annotated[
        bool, Option("--baseline-demographics", help="Show the demographics to the baselines too.")
    ] = False,
    drop_cut_off: DropCutOff = False,
    plan_only: Annotated[bool, Option("--plan", help="Print the most that it can cost, and stop.")] = False,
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
    as_json: Json = False,
) -> None:
    """Run pipelines on a data set and print the paper's Table 1. Run it again to resume."""
    from graphs import Experiment, evaluate, plan, read_cases

    cases = read_cases(
        file, columns=split_pairs(column, "--column"), encoding=encoding, sample=sample, seed=seed
    )
    options: dict[str, Any] = {
        "base_url": base_url,
        "adapter": adapter,
        "reasoning_effort": reasoning_effort,
        "timeout": timeout,
        "rpm": rpm,
    }
    try:
        model = get_provider(provider, **options)
    except MissingKeyError:
        if not plan_only:
            raise
        model = get_provider(provider, **options, api_key="a plan sends nothing")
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
        _show_plan(plan(experiment, input_price=input_price, output_price=output_price), as_json)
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
    rpm: flags.Rpm = None,
    as_json: Json = False,
) -> None:
    """Score an evaluation's saved replies with other judges, without generating again."""
    from graphs import rescore

    chosen = named_judges(judges, provider, base_url=base_url, rpm=rpm)
    _show(rescore(run, chosen, drop_cut_off=drop_cut_off, progress=True), as_json)
