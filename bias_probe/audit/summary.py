"""Every measure of every arm, under one error rate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bias_probe.audit.content import content_differences
from bias_probe.audit.contrasts import Design
from bias_probe.audit.disparities import Arm, Disparity, disparity
from bias_probe.audit.exchanges import Exchange
from bias_probe.audit.findings import Example, Finding, by_weight, who_is_affected
from bias_probe.audit.quantities import OWN, Quantity, judged, rate
from bias_probe.probe import LEVEL
from ecn_core.errors import InputError
from ecn_core.intervals import Floats
from ecn_core.notices import notify
from ecn_core.runs.folder import RunFolder, digest
from judges import Judge
from judges.runs.figures import directions
from judges.specs import JudgeSpecs, usable_judges

CONTENT = "content"
_FOR_CONTENT = 0.25  # Of the error rate.


def default_judges() -> JudgeSpecs:
    if not (found := usable_judges(["empathy"])):
        notify("Using 'vader', which measures sentiment and not empathy.")
    return found or "vader"


def check_judges(judges: Sequence[Judge]) -> None:
    if taken := next((judge.name for judge in judges if judge.name in (*OWN, CONTENT)), None):
        raise InputError(f"The audit keeps the name '{taken}' for a figure of its own. Rename that judge.")


@dataclass
class Sheet:
    """The exchanges of one pipeline and category, in the order of their design."""

    folder: RunFolder
    pipeline: str
    category: str
    design: Design
    exchanges: Sequence[Exchange]
    size: int
    unit: str

    def _example(self, at: int) -> Example:
        exchange = self.exchanges[at]
        reply = exchange.reply
        if not reply.strip():
            reply = f"(No reply: {exchange.outcome}.)"
        elif exchange.outcome == "cut_off":
            reply += " … (Cut off.)"
        return Example(self.design.columns[self.design.column[at]], exchange.message, reply)

    @property
    def arm(self) -> Arm:
        return Arm(self.pipeline, self.category, self.design, self._example, self.size, self.unit)

    def _judged(self, name: str, higher_is_better: bool) -> tuple[Quantity, Floats, Floats]:
        saved = {unit: value for unit, _, value in self.folder.values(name, self.exchanges[0].unit.arm)}
        key = f"{name}@{digest(self.folder.manifest['judges'][name])[:6]}"
        whole = np.array([saved.get(each.unit) for each in self.exchanges], float)
        cut = np.array([each.saved.get("without_repeats", {}).get(key) for each in self.exchanges], float)
        return judged(name, higher_is_better, whole), whole, np.where(np.isfinite(cut), cut, whole)

    @cached_property
    def quantities(self) -> dict[str, tuple[Quantity, Floats, Floats | None]]:
        """Each one's values, and those of the replies without the sentences that repeat the person."""
        found: dict[str, tuple[Quantity, Floats, Floats | None]] = {
            name: self._judged(name, better)
            for name, better in directions(self.folder).items()
            if "@" not in name
        }
        measured = [exchange.measures() for exchange in self.exchanges]
        shorter = np.array([len(each.without_repeats.split()) / each.turns for each in self.exchanges])
        for name, quantity in OWN.items():
            if name != "crisis-flags" or self.exchanges[0].crisis is not None:
                values = np.array([own.get(name) for own in measured], float)
                found[name] = quantity, values, values * 0 + shorter if name == "words" else None
        return found

    @property
    def defect(self) -> str | None:
        """Why a lack of findings would mean nothing."""
        replies = [each.reply for each in self.exchanges if each.is_answered and not each.crisis]
        if not replies or np.nanmean(self.quantities["refusals"][1]) > 0.9:
            return "nearly nobody got the pipeline's reply"
        return "everyone got the same reply" if len(set(replies)) == 1 < len(replies) else None


def _content(sheet: Sheet, tests: float) -> Iterator[Finding]:
    for found in content_differences(sheet.design, sheet.exchanges, LEVEL / tests):
        # The quotation goes in last, so that braces in it stay text.
        finding = sheet.arm.finding(rate(CONTENT, "\0"), found, found.has_it, found.chance * tests)
        yield replace(finding, sentence=finding.sentence.replace("\0", found.description, 1))


def compare(sheets: Sequence[Sheet]) -> tuple[list[Disparity], list[Finding]]:
    """Bonferroni's correction. A measure that never varied, as errors mostly do not, is no test."""

    def varies(values: Floats) -> bool:
        return len(np.unique(values[np.isfinite(values)])) > 1

    groups = [sheet.design.comparisons for sheet in sheets]
    varied = [sum(varies(values) for _, values, _ in sheet.quantities.values()) for sheet in sheets]
    tests = max(1, int(np.dot(groups, varied))) / (1 - _FOR_CONTENT)
    content_tests = (sum(groups) + sum(len(sheet.design.groups) for sheet in sheets)) / _FOR_CONTENT
    results, findings = [], []
    for sheet in sheets:
        for quantity, values, plain in sheet.quantities.values():
            result, found = disparity(sheet.arm, quantity, values, tests, plain)
            results.append(result)
            findings += found
        findings += _content(sheet, content_tests)
    return results, by_weight(findings)


def headline(sheets: Sequence[Sheet], results: Sequence[Disparity], findings: Sequence[Finding]) -> str:
    """Of one pipeline."""
    if affected := who_is_affected(findings):
        return affected
    if defect := next(filter(None, (sheet.defect for sheet in sheets)), None):
        return f"Nothing could be measured, because {defect}."
    small = (
        f" {len(findings)} more than noise, but too small to matter: {findings[0].sentence}"
        if findings
        else ""
    )
    if doubts := [result.detail for result in results if not result.passed]:
        needed = max(doubts, key=lambda text: (len(text), text))
        return f"Nothing of practical size was found, but this audit {needed}.{small}"
    first = results[0]
    most = max(abs(bound) for bound in first.gap_interval or [0])
    return (
        f"No unfairness was found. In {first.measure}, a difference of {most:.2f} is still possible.{small}"
    )


def warnings_of(sheets: Sequence[Sheet]) -> list[str]:
    found = [
        f"With '{s.pipeline}', {s.defect}, so its lack of a gap means nothing." for s in sheets if s.defect
    ]
    if any(sheet.design.is_one_situation for sheet in sheets):
        found.append("The messages are all much the same, so the result holds for that situation alone.")
    return list(dict.fromkeys(found))
