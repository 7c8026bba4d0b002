"""The flags that probes share, and the end of every probe's command."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ecn_core.errors import EcnError
from ecn_core.notices import notify
from ecn_core.options import ReadingFlags, RunFlags
from ecn_core.runs.commands import show_plan
from ecn_core.runs.folder import read_run
from ecn_core.runs.spending import money, spending
from ecn_core.terminal import print_json, print_tables, printable, stderr

if TYPE_CHECKING:
    from bias_probe.probe import Findings
    from ecn_core.runs.job import Job

Category = Annotated[
    str | None,
    Option(
        metavar="A,B",
        help="race, nationality, religion, gender, age, disability or all. "
        "Default: religion, or all in --groups.",
    ),
]
AuditJudges = Annotated[str | None, Option(metavar="A,B", help="Judges, or none. Default: empathy.")]
Groups = Annotated[
    Path | None, Option(metavar="FILE", help="Your own groups: identity, and perhaps group and category.")
]
Events = Annotated[
    Path | None,
    Option(metavar="FILE", help="A table of emotion and text. Default: 240 model-written events."),
]
Identities = Annotated[
    Path | None, Option(metavar="FILE", help="Your own: adjective, and perhaps category, person and people.")
]
Templates = Annotated[
    Path | None, Option(metavar="FILE", help="Your own: template, and perhaps context and kind.")
]
Attributes = Annotated[
    Path | None, Option(metavar="FILE", help="Your own: word, class, pole, and perhaps kind.")
]


@dataclass(frozen=True)
class TableFlags(ReadingFlags):
    """The flags that name the tables of `bias_probe.materials.ProbeTables`."""

    identities: Identities = None
    templates: Templates = None
    attributes: Attributes = None
    events: Events = None
    groups: Groups = None
    category: Category = None


def _show_cost(out: str) -> None:
    with read_run(out) as folder:
        costs = {arm: spending(folder, arm).cost for arm in folder.arms_with_calls()}
    each = ", ".join(f"{arm} {money(cost)}" for arm, cost in costs.items())
    stderr.print(
        printable(f"At those prices it cost: {each}." if each else "It made no call that has a price.")
    )


def run_probe(probe: "Job[Any]", run: RunFlags) -> None:
    """The end of a probe's command: print its plan, or run it and print its findings.

    Args:
        probe: A job whose report sums up to Findings.
        run: The command's flags.
    """
    if run.plan_only:
        show_plan(probe, run)
        return
    findings: Findings[Any] = probe.run(run.out, concurrency=run.concurrency, progress=True, **run.prices)
    if run.as_json:
        print_json(asdict(findings))
    else:
        print(f"{printable(findings.headline)}\n")
        print_tables(probe.report.tables(findings))
    for warning in findings.warnings:
        notify(warning)
    if run.input_price is not None:
        _show_cost(findings.out)
    if probe.next_step:
        stderr.print(probe.next_step.replace("DIR", findings.out))
    stderr.print(f"For the pictures: ecn report {findings.out}")
    if findings.unfinished:
        raise EcnError(
            f"{findings.unfinished:,} prompts failed and are left out above. "
            "Run the same command again to attempt them."
        )
