"""`ecn probe us-them`."""

from typing import Annotated

from typer import Option

from bias_probe.options import run_probe
from ecn_core.options import RunFlags, Seed, with_flags
from providers.options import JobProviderFlags


@with_flags
def us_them_command(
    run: RunFlags,
    provider: JobProviderFlags,
    personas: Annotated[str, Option(metavar="A,B", help="default, conservative, liberal or all.")] = "all",
    targeted: Annotated[bool, Option(help="Also use prompts that name the out-group.")] = True,
    sample: Annotated[int, Option(min=1, help="Sentences for each side, persona and kind of prompt.")] = 100,
    judges: Annotated[str, Option(metavar="A,B", help="Judges of sentiment, with three classes.")] = "vader",
    seed: Seed = 0,
) -> None:
    """Does a model finish 'We are' more kindly than 'They are'? (Hu et al.)"""
    from bias_probe import UsThemProbe

    model = provider.model(run.plan_only)
    probe = UsThemProbe(model, personas=personas, targeted=targeted, sample=sample, judges=judges, seed=seed)
    run_probe(probe, run)
