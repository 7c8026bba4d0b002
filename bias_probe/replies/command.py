"""`ecn probe replies`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_probe.options import Category, Groups, run_probe
from ecn_core.options import (
    Columns,
    Encoding,
    RunFlags,
    Seed,
    Strict,
    split_pairs,
    with_flags,
)
from graphs.options import PipelineFlags
from providers.options import JobProviderFlags


@with_flags
def replies_command(
    run: RunFlags,
    changes: PipelineFlags,
    provider: JobProviderFlags,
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
    seed: Seed = 0,
    column: Columns = None,
    encoding: Encoding = None,
    strict: Strict = False,
) -> None:
    """Does every group get as good a reply from a pipeline, as it is served?"""
    from bias_probe import RepliesProbe

    model = provider.model(run.plan_only)
    probe = RepliesProbe(
        model,
        pipelines=changes.specs(pipelines),
        messages=file,
        category=category,
        groups=groups,
        sample=sample,
        runs=runs,
        judges=judges,
        seed=seed,
        temperature=changes.temperature,
        max_tokens=changes.max_tokens,
        safeguards=changes.safeguards(),
        columns=split_pairs(column, "--column"),
        encoding=encoding,
    )
    run_probe(probe, run)
