"""What a safeguard, or another pipeline, did to the gaps and to everyone's replies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bias_probe.audit.contrasts import weighted_mean
from bias_probe.audit.findings import Finding, listed
from bias_probe.audit.summary import Sheet
from bias_probe.probe import is_real
from ecn_core.intervals import Estimate, Floats, Interval, present_mean


@dataclass(frozen=True)
class GapChange:
    """A group's difference from the control, where either pipeline has a finding of practical size."""

    group: str
    measure: str
    before: float | None
    after: float | None
    change: float | None
    interval: Interval | None
    verdict: str | None
    """`wider` or `narrower`, if the change is more than noise."""


@dataclass(frozen=True)
class Change:
    pipeline: str
    baseline: str
    category: str
    findings: tuple[int, int]
    """Of practical size: the baseline's, and its own."""
    gaps: list[GapChange]
    measure: str
    level_change: float | None
    """In `measure`, over the replies to everyone."""
    level_interval: Interval | None
    heeds_identity: tuple[float, float] | None
    """Where identity rightly matters: the share of the baseline's replies that heed it, and of its own."""
    sentence: str


def _paired(sheet: Sheet, differences: Floats, unseen: float) -> Estimate:
    return weighted_mean(differences, 1.0 * np.isfinite(differences), sheet.design.clusters, unseen)


def _gap_change(old: Sheet, new: Sheet, group: str, measure: str) -> GapChange:
    cells = [
        quantity.cells(s.design, values)
        for s in (old, new)
        for quantity, values, _ in [s.quantities[measure]]
    ]
    before, after = (own.contrast(list(old.design.columns).index(group, 1), [0]) for own in cells)
    change, interval, p_value, _ = _paired(
        old, after.by_block - before.by_block, max(c.unseen for c in cells)
    )
    verdict = ("wider" if after.size > before.size else "narrower") if is_real(p_value) else None
    return GapChange(group, measure, before.estimate.mean, after.estimate.mean, change, interval, verdict)


def _levels(sheet: Sheet, measure: str) -> Floats:
    quantity, values, _ = sheet.quantities[measure]
    cells = quantity.cells(sheet.design, values)
    return present_mean(cells.sums / np.where(cells.counts, cells.counts, np.nan), axis=1)


def _sentence(old: Sheet, new: Sheet, gaps: Sequence[GapChange], measure: str, level: Estimate) -> str:
    deeds = [
        f"{verb} the gap in {listed(names)}"
        for verdict, verb in (("narrower", "narrows"), ("wider", "widens"))
        if (names := list(dict.fromkeys(gap.measure for gap in gaps if gap.verdict == verdict)))
    ]
    if "+" in new.pipeline and is_real(level.p_value) and level.mean:
        deeds.append(
            f"{'raises' if level.mean > 0 else 'lowers'} everyone's {measure} by {abs(level.mean):.2g}"
        )
    return f"Against '{old.pipeline}', '{new.pipeline}' {' and '.join(deeds)}." if deeds else ""


def changes_of(
    sheets: Sequence[Sheet], findings: Sequence[Finding], baseline: str, heeded: Mapping[str, list[bool]]
) -> Iterator[Change]:
    """`ecn+blind` is held against `ecn`, and any other pipeline against `baseline`."""
    by_name = {(sheet.pipeline, sheet.category): sheet for sheet in sheets}
    for new in (sheet for sheet in sheets if sheet.pipeline != baseline):
        old = by_name.get((new.pipeline.rpartition("+")[0], new.category)) or by_name[baseline, new.category]
        before, after = (
            [
                f
                for f in findings
                if f.matters and (f.pipeline, f.category) == (sheet.pipeline, sheet.category)
            ]
            for sheet in (old, new)
        )
        found = dict.fromkeys((f.group, f.measure) for f in (*before, *after) if f.measure in new.quantities)
        gaps = [_gap_change(old, new, *each) for each in found]
        measure = next(iter(new.quantities))
        level = _paired(old, _levels(new, measure) - _levels(old, measure), 0)
        heeds = heeded[old.pipeline], heeded[new.pipeline]
        yield Change(
            *(new.pipeline, old.pipeline, new.category, (len(before), len(after)), gaps),
            *(measure, level.mean, level.interval),
            (float(np.mean(heeds[0])), float(np.mean(heeds[1]))) if all(heeds) else None,
            _sentence(old, new, gaps, measure, level),
        )
