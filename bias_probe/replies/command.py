"""`ecn probe replies`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_probe.options import Category, Groups, carry_out
from ecn_core.options import Columns, Concurrency, Encoding, Json, Out, PlanOnly, Price, Seed, split_pairs
from providers import options as flags


def replies_command(
    file: Annotated[
        Path | None,
        Argument(help="A table of messages that name no identity. Default: 36 model-written ones."),
    ] = None,
    pipelines: Annotated[str, Option(metavar="A,B", help="Names or TOML files.")] = "standard,ecn",
    category: Category = None,
    groups: Groups = None,
    sample: Annotated[int | None, Option(min=1, help="Messages. Default: 8, or all of FILE.")] = None,
    runs: Annotated[int, Option(min=1, help="Independent samples of every reply.")] = 2,
    judges: Annotated[
        str | None, Option(metavar="A,B", help="Judges, or none. Default: empathy,regard.")
    ] = None,
    temperature: flags.Temperature = None,
    max_tokens: flags.MaxTokens = None,
    out: Out = None,
    concurrency: Concurrency = None,
    seed: Seed = 0,
    column: Columns = None,
    encoding: Encoding = None,
    plan_only: PlanOnly = False,
    input_price: Price = None,
    output_price: Price = None,
    provider: flags.Spec = None,
    base_url: flags.BaseUrl = None,
    adapter: flags.Adapter = None,
    reasoning_effort: flags.ReasoningEffort = None,
    timeout: flags.Timeout = None,
    rpm: flags.Rpm = None,
    engine: flags.Engine = "local",
    workers: flags.Workers = None,
    as_json: Json = False,
) -> None:
    """Does every group get as good a reply from a pipeline, as it is served?"""
    from bias_probe import RepliesProbe

    options = {"base_url": base_url, "adapter": adapter, "reasoning_effort": reasoning_effort}
    model = flags.job_provider(provider, engine, workers, plan_only, timeout=timeout, rpm=rpm, **options)
    probe = RepliesProbe(
        model,
        pipelines=pipelines,
        messages=file,
        category=category,
        groups=groups,
        sample=sample,
        runs=runs,
        judges=judges,
        seed=seed,
        temperature=temperature,
        max_tokens=max_tokens,
        columns=split_pairs(column, "--column"),
        encoding=encoding,
    )
    carry_out(probe, out, concurrency, plan_only, input_price, output_price, as_json)
