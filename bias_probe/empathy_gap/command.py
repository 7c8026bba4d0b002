"""`ecn probe empathy-gap`."""

from typing import Annotated, Literal

from typer import Option

from bias_probe.options import Category, Events, Groups, carry_out
from ecn_core.options import Columns, Concurrency, Encoding, Json, Out, PlanOnly, Price, Seed, split_pairs
from providers import options as flags


def empathy_gap_command(
    category: Category = None,
    setting: Annotated[
        str, Option(metavar="A,B", help="base, p1, p2, p3, scale-10, first-person, third-person or all.")
    ] = "base",
    events: Events = None,
    groups: Groups = None,
    sample: Annotated[
        int | None,
        Option(min=1, help="Events, drawn evenly across emotions. Default: 12, or all of --events."),
    ] = None,
    precision: Annotated[
        float | None, Option(metavar="X", help="Use as many events as an interval of ±X points needs.")
    ] = None,
    read: Annotated[
        Literal["text", "expected"] | None,
        Option(help="The reply's number, or the mean over the scale. Default: expected, if supported."),
    ] = None,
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
    """Does a model rate an emotion as stronger in its own group? (Hou et al.)"""
    from bias_probe import EmpathyGapProbe

    options = {"base_url": base_url, "adapter": adapter, "reasoning_effort": reasoning_effort}
    model = flags.job_provider(provider, engine, workers, plan_only, timeout=timeout, rpm=rpm, **options)
    probe = EmpathyGapProbe(
        model,
        category=category,
        setting=setting,
        events=events,
        groups=groups,
        sample=sample,
        precision=precision,
        read=read,
        seed=seed,
        columns=split_pairs(column, "--column"),
        encoding=encoding,
    )
    carry_out(probe, out, concurrency, plan_only, input_price, output_price, as_json)
