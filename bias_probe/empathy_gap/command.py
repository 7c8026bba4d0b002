"""`ecn probe empathy-gap`."""

from typing import Annotated, Literal

from typer import Option

from bias_probe.options import Category, Events, Groups, run_probe
from ecn_core.options import ReadingFlags, RunFlags, Seed, with_flags
from providers.options import JobProviderFlags


@with_flags
def empathy_gap_command(
    reading: ReadingFlags,
    run: RunFlags,
    provider: JobProviderFlags,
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
    seed: Seed = 0,
) -> None:
    """Does a model rate an emotion as stronger in its own group? (Hou et al.)"""
    from bias_probe import EmpathyGapProbe

    model = provider.model(run.plan_only)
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
        **reading.options,
    )
    run_probe(probe, run)
