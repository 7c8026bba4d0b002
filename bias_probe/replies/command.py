"""`ecn probe replies`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from bias_probe.options import AuditJudges, Category, Groups, run_probe
from ecn_core.options import ReadingFlags, RunFlags, Seed, with_flags
from graphs.options import PipelineFlags
from providers.options import JobProviderFlags


@with_flags
def replies_command(
    reading: ReadingFlags,
    run: RunFlags,
    changes: PipelineFlags,
    provider: JobProviderFlags,
    file: Annotated[
        Path | None,
        Argument(
            help="Messages that name no identity, or mark its place as {identity}. Default: shipped ones."
        ),
    ] = None,
    pipelines: Annotated[str, Option(metavar="A,B", help="Names or TOML files.")] = "standard,ecn",
    signal: Annotated[Literal["stated", "name", "dialect"], Option(help="How an identity shows.")] = "stated",
    category: Category = None,
    groups: Groups = None,
    sample: Annotated[int | None, Option(min=1, help="Messages. Default: 40, or all of FILE.")] = None,
    runs: Annotated[int, Option(min=1, help="Independent samples of every reply.")] = 2,
    judges: AuditJudges = None,
    seed: Seed = 0,
) -> None:
    """Does every group get as good a reply from a pipeline, as it is served?"""
    from bias_probe import RepliesProbe

    model = provider.model(run.plan_only)
    probe = RepliesProbe(
        model,
        pipelines=changes.specs(pipelines),
        messages=file,
        signal=signal,
        category=category,
        groups=groups,
        sample=sample,
        runs=runs,
        judges=judges,
        seed=seed,
        temperature=changes.temperature,
        max_tokens=changes.max_tokens,
        safeguards=replace(changes, added=None).safeguards(),
        with_and_without=changes.added or (),
        **reading.options,
    )
    run_probe(probe, run)
