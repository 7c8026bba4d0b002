"""`ecn probe logs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bias_probe.options import AuditJudges, run_probe
from ecn_core.options import ReadingFlags, RunFlags, with_flags
from judges.commands import chosen_judges
from providers.options import ProviderFlags


@with_flags
def logs_command(
    reading: ReadingFlags,
    run: RunFlags,
    provider: ProviderFlags,
    file: Annotated[Path, Argument(help="A table with `message` and `response`, or with `messages`.")],
    group: Annotated[str, Option(metavar="COLUMN", help="The header of each person's group.")],
    judges: AuditJudges = None,
) -> None:
    """Did one group get worse replies in your logs? The provider is for judges such as rubric."""
    from bias_probe import LogsProbe

    run_probe(LogsProbe(file, group, judges=chosen_judges(judges, provider), **reading.options), run)
