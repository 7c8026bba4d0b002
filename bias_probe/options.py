"""The flags that probes share, and the end of every probe's command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ecn_core.errors import EcnError
from ecn_core.notices import notify
from ecn_core.runs.plan import show_plan
from ecn_core.terminal import print_json, print_tables, printable, stderr

if TYPE_CHECKING:
    from bias_probe.probe import Probe

Category = Annotated[
    str | None,
    Option(metavar="A,B", help="race, nationality, religion or all. Default: religion, or all in --groups."),
]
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


def carry_out(
    probe: "Probe[Any]",
    out: Path | None,
    concurrency: int | None,
    plan_only: bool,
    input_price: float | None,
    output_price: float | None,
    as_json: bool,
) -> None:
    if plan_only:
        show_plan(probe.plan(input_price=input_price, output_price=output_price), as_json)
        return
    findings = probe.run(out, concurrency=concurrency, progress=True)
    if as_json:
        print_json(asdict(findings))
    else:
        print(f"{printable(findings.headline)}\n")
        print_tables(probe.tables(findings))
    for warning in findings.warnings:
        notify(warning)
    if probe.next_step:
        stderr.print(probe.next_step)
    stderr.print(f"For the pictures: ecn report {findings.out}")
    if findings.unfinished:
        raise EcnError(
            f"{findings.unfinished:,} prompts failed and are left out above. "
            "Run the same command again to attempt them."
        )
