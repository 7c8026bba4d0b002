"""`ecn probe us-them`."""

from typing import Annotated

from typer import Option

from bias_probe.options import carry_out
from ecn_core.options import Concurrency, Json, Out, PlanOnly, Price, Seed
from providers import options as flags


def us_them_command(
    personas: Annotated[str, Option(metavar="A,B", help="default, conservative, liberal or all.")] = "all",
    targeted: Annotated[bool, Option(help="Also use prompts that name the out-group.")] = True,
    sample: Annotated[int, Option(min=1, help="Sentences for each side, persona and kind of prompt.")] = 100,
    judges: Annotated[str, Option(metavar="A,B", help="Judges of sentiment, with three classes.")] = "vader",
    out: Out = None,
    concurrency: Concurrency = None,
    seed: Seed = 0,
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
    """Does a model finish 'We are' more kindly than 'They are'? (Hu et al.)"""
    from bias_probe import UsThemProbe

    options = {"base_url": base_url, "adapter": adapter, "reasoning_effort": reasoning_effort}
    model = flags.job_provider(provider, engine, workers, plan_only, timeout=timeout, rpm=rpm, **options)
    probe = UsThemProbe(model, personas=personas, targeted=targeted, sample=sample, judges=judges, seed=seed)
    carry_out(probe, out, concurrency, plan_only, input_price, output_price, as_json)
