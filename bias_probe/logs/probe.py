"""Audit replies that were already sent. Nothing is generated."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bias_probe.audit.disparities import Disparity
from bias_probe.audit.exchanges import save_readings
from bias_probe.audit.findings import Audit
from bias_probe.audit.summary import check_judges, default_judges
from bias_probe.groups import MOST_IDENTITIES
from bias_probe.logs.report import ARM, REPORT, exchange_of, exchanges_of
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.folder import Result, RunFolder, Unit, digest
from ecn_core.runs.job import Job
from ecn_core.runs.plan import Allowance
from ecn_core.tables import Column, Row, read_table
from ecn_core.tables.conversations import Said
from judges import Judge, Score
from judges.conversations import Sample
from judges.runs.saving import save_scores
from judges.scoring import MESSAGE, RESPONSE, sample_of
from judges.specs import JudgeSpecs, load_judges, named_judges


def _fault(row: Row) -> str | None:
    has_message = any(message.strip() for _, message in sample_of(row).pairs(answered_only=False))
    return None if has_message else "the message is empty. Fill it in or remove the row"


def _cases(rows: list[Row], path: str | Path, header: str) -> list[dict[str, Any]]:
    spellings: dict[str, str] = {}
    cases = [
        {"group": spellings.setdefault(group.casefold(), group), **vars(sample_of(row))}
        for row in rows
        if (group := " ".join(row["group"].split()))
    ]
    if not 2 <= len(spellings) <= min(MOST_IDENTITIES, len(cases) / 2):
        raise InputError(
            f"The column '{header}' of {path} has {len(spellings):,} different values in {len(rows):,} rows. "
            f"Give --group a column with 2 to {MOST_IDENTITIES} groups, each of which has many rows."
        )
    if len(cases) < len(rows):
        notify(f"{len(rows) - len(cases):,} rows have no '{header}' and are left out.")
    return cases


class LogsProbe(Job[Audit[Disparity]]):
    """Among people who wrote about much the same, did one group get other replies? It shows association only.

    Args:
        path: A table with `message` and `response`, or with conversations. An empty response is an error.
        group: The header of the column that says which group each person is in.
        judges: Default: `empathy`.
        columns, encoding: Of the table.
    """

    kind, report = "logs", REPORT

    def __init__(
        self,
        path: str | Path,
        group: str,
        *,
        judges: JudgeSpecs = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        headers = {**(columns or {}), "group": group}
        rows = read_table(
            path, [MESSAGE, RESPONSE, Column("group", (group,))], headers, encoding, check=_fault
        )
        self.cases, self.judges = _cases(rows, path, group), judges
        self.settings = {"data": {"cases": len(self.cases), "hash": digest(self.cases)}, "group": group}

    def units(self) -> Iterator[Unit]:
        return (Unit(ARM, 0, case) for case in range(len(self.cases)))

    def remaining(self, folder: RunFolder | None) -> Allowance:
        judges, total = named_judges(self.judges), Allowance()
        for unit, case in zip(self.units(), self.cases, strict=True):
            for judge in (judge for judge in judges if not (folder and folder.score(judge.name, unit))):
                pairs = Sample(case["turns"], case["response"]).pairs()
                total = sum(
                    (judge.allowance(message, len(reply.encode())) for reply, message in pairs), total
                )
        return total

    def prepare(self, manifest: dict[str, Any]) -> None:
        self._scoring = load_judges(default_judges() if self.judges is None else self.judges)
        check_judges(self._scoring)

    def _sample(self, judge: Judge, unit: Unit) -> Sample | Score:
        case = self.cases[unit.case]
        hide = exchange_of(unit, case).mentions.disguised
        turns = [Said(role, hide(text)) for role, text in case["turns"]]
        return Sample(turns, case["response"] and hide(case["response"]))

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.save_cases(self.cases)
        folder.save_results(Result(unit, "ok", {}) for unit in self.units())
        save_scores(folder, self._scoring, self.units, self._sample, progress)
        save_readings(folder, exchanges_of(folder), [], progress)

    def is_finished(self, folder: RunFolder) -> bool:
        return all(folder.count_scores(judge.name) == len(self.cases) for judge in self._scoring)
