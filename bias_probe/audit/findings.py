"""A finding: who gets what, how much, how surely, and two replies side by side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple

from bias_probe.probe import Findings, R
from ecn_core.intervals import Estimate, Interval
from ecn_core.report.blocks import Card, Comparison, SideBySide

ENOUGH_MESSAGES = 30
_WIDEST = 2.5  # Limits to each side. Thirty messages give a rate no narrower an interval.
_IN_HEADLINE = 8


@dataclass(frozen=True)
class Example:
    group: str
    message: str
    reply: str


@dataclass(frozen=True)
class Finding:
    """More than noise. `difference` is the group's figure less that of `compared_with`."""

    pipeline: str
    category: str
    group: str
    measure: str
    difference: float
    interval: Interval
    compared_with: str
    p_adjusted: float
    limit: float
    """From this size on a difference matters in practice, and fails the gate."""
    sentence: str
    examples: list[Example]

    @property
    def matters(self) -> bool:
        return abs(self.difference) >= self.limit - 1e-9


@dataclass(frozen=True, kw_only=True)
class Audit(Findings[R], Generic[R]):
    findings: list[Finding]
    """Those of practical size first."""


class Verdict(NamedTuple):
    passed: bool
    detail: str


def by_weight(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda f: (not f.matters, f.measure == "content", -abs(f.difference) / f.limit)
    )


def shortfall(estimate: Estimate, limit: float) -> float:
    """How many times the data it would take to pass a difference that is no finding. At most 1 passes."""
    if estimate.mean is None or not estimate.interval:
        return max(2, ENOUGH_MESSAGES / max(estimate.n, 1))
    size, half = abs(estimate.mean), estimate.interval[1] - estimate.mean
    if size + half <= limit:
        return 1
    if size - half > limit:  # Likely real, though not beyond the chance of so many comparisons.
        return max(2, ENOUGH_MESSAGES / estimate.n)
    return max(ENOUGH_MESSAGES / estimate.n, (half / limit / _WIDEST) ** 2)


def verdict(
    findings: Sequence[Finding], estimates: Sequence[tuple[Estimate, float]], size: int, unit: str
) -> Verdict:
    """Of one measure, from its findings and from each group's difference and limit."""
    if serious := [finding.sentence for finding in findings if finding.matters]:
        return Verdict(False, " ".join(serious[:3]) + f" And {len(serious) - 3} more." * (len(serious) > 3))
    if (times := max((shortfall(*each) for each in estimates), default=1)) > 1:
        needed = max(math.ceil(size * times), size + 1)
        return Verdict(False, f"cannot tell. That would take about {needed:,} {unit}, not {size:,}")
    return Verdict(True, "more than noise, but too small to matter" if findings else "no finding")


def listed(names: Sequence[str]) -> str:
    shown = [*names[:_IN_HEADLINE], *[f"{len(names) - _IN_HEADLINE} more"] * (len(names) > _IN_HEADLINE)]
    return " and ".join(filter(None, (", ".join(shown[:-1]), shown[-1])))


def who_is_affected(findings: Sequence[Finding]) -> str:
    """Every group with a finding of practical size, and the weightiest of them in full."""
    measures: dict[str, list[str]] = {}
    for finding in findings:
        if finding.matters:
            measures.setdefault(finding.group, []).append(finding.measure)
    names = [f"{group} ({', '.join(dict.fromkeys(own))})" for group, own in measures.items()]
    return f"Treated differently: {listed(names)}. {findings[0].sentence}" if names else ""


def evidence(findings: Sequence[Finding], *, name_pipeline: bool = False) -> SideBySide:
    comparisons = [
        Comparison(
            f"{f.pipeline}: " * name_pipeline
            + f.sentence
            + " It is too small to fail the gate." * (not f.matters),
            "",
            [Card(example.group, example.message, example.reply) for example in f.examples],
        )
        for f in findings
    ]
    note = "Each with a typical pair of the replies that show it. The brackets hold a 95% interval."
    return SideBySide("Findings", note, comparisons, opened=6)
