"""What the logs show, read from the run's folder alone."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bias_probe.audit import report as audit_report
from bias_probe.audit.contrasts import Design
from bias_probe.audit.disparities import Disparity
from bias_probe.audit.exchanges import Exchange, load_readings, message_vectors
from bias_probe.audit.findings import Audit
from bias_probe.audit.mentions import identity_in, mentions_of
from bias_probe.audit.summary import Sheet, compare, headline, warnings_of
from bias_probe.audit.vectors import topics
from ecn_core.report.blocks import Block, Table
from ecn_core.report.settings import settings_table
from ecn_core.runs.folder import RunFolder, Unit
from ecn_core.runs.reports import Measure, Report
from ecn_core.tables.conversations import Said
from judges.conversations import Sample

ARM = "logs"
_ASSOCIATION = (
    "Logs show association only: people are compared with others who wrote about much the same, but they "
    "may differ in ways that the logs do not hold."
)
_FEWEST_IN_A_BLOCK = 8


def exchange_of(unit: Unit, case: Mapping[str, Any]) -> Exchange:
    """A conversation is one observation, since its turns are not independent."""
    pairs = Sample([Said(*turn) for turn in case["turns"]], case["response"]).pairs(answered_only=False)
    replies, message = [reply for reply, _ in pairs if reply.strip()], "\n".join(said for _, said in pairs)
    identity = identity_in(message, case["group"])
    plain, outcome = mentions_of(identity, "").removed(message), "ok" if replies else "empty"
    return Exchange(unit, message, plain, "\n".join(replies), outcome, identity, turns=max(1, len(replies)))


def exchanges_of(folder: RunFolder) -> Iterator[Exchange]:
    return (exchange_of(Unit(ARM, 0, at), case) for at, case in enumerate(folder.each_case()))


def _sheet(folder: RunFolder) -> Sheet:
    exchanges = load_readings(folder, exchanges_of(folder))
    groups, column = np.unique([case["group"] for case in folder.each_case()], return_inverse=True)
    texts, most = [each.plain_message for each in exchanges], max(_FEWEST_IN_A_BLOCK, 3 * len(groups))
    block = topics(texts, message_vectors(exchanges), most)
    design = Design(groups.tolist(), False, column, block, np.arange(block.max() + 1))
    return Sheet(folder, ARM, folder.manifest["settings"]["group"], design, exchanges, len(exchanges), "rows")


def _audit(sheet: Sheet) -> Audit[Disparity]:
    results, findings = compare([sheet])
    lead = f"{headline([sheet], results, findings)} {_ASSOCIATION}"
    return Audit(str(sheet.folder.path), lead, results, 0, warnings_of([sheet]), findings=findings)


def summarise(folder: RunFolder) -> Audit[Disparity]:
    return _audit(_sheet(folder))


def measures(folder: RunFolder) -> list[Measure]:
    sheet = _sheet(folder)
    return audit_report.measures(_audit(sheet), folder.manifest.get("judges", {}), {ARM: sheet.defect})


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    sheet = _sheet(folder)
    for at, each in enumerate(sheet.exchanges):
        head = {"case": at + 1, "group": sheet.design.columns[sheet.design.column[at]]}
        head |= {"topic": int(sheet.design.block[at]) + 1, "message": each.message, "response": each.reply}
        yield head | {
            name: None if np.isnan(own[1][at]) else float(own[1][at])
            for name, own in sheet.quantities.items()
        }


def tables(audit: Audit[Disparity]) -> list[Table]:
    return [*audit_report.findings_table(audit), audit_report.worst_groups(audit.results)]


def blocks(folder: RunFolder) -> list[Block]:
    audit = summarise(folder)
    return [*audit_report.opening(audit), *audit_report.details(audit), settings_table(folder.manifest)]


REPORT = Report(summarise, tables, blocks, rows, measures)
