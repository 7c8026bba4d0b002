"""One measure over the groups: each group's figure, the findings, and the gate's verdict."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bias_probe.audit.contrasts import Cells, Contrast, Design, all_apart, standing_apart
from bias_probe.audit.findings import Example, Finding, verdict
from bias_probe.audit.quantities import Quantity
from bias_probe.probe import LEVEL
from ecn_core.intervals import Floats, Interval


@dataclass(frozen=True)
class GroupMean:
    """`difference` is from the control, or without one from all others. `n` and `unscored` count replies."""

    group: str
    mean: float | None
    interval: Interval | None
    difference: float | None
    difference_interval: Interval | None
    p_value: float | None
    p_adjusted: float | None
    n: int
    unscored: int


@dataclass(frozen=True)
class Disparity:
    """One measure of one pipeline's replies, over the groups of one category."""

    pipeline: str
    category: str
    measure: str
    worst_group: str
    gap: float | None
    """The difference of `worst_group`: the one with the largest finding, or else with the widest doubt."""
    gap_interval: Interval | None
    p_value: float | None
    p_adjusted: float | None
    limit: float
    passed: bool
    detail: str
    n_messages: int
    groups: list[GroupMean]
    """The control first."""


@dataclass(frozen=True)
class Arm:
    """The observations of one pipeline and category."""

    pipeline: str
    category: str
    design: Design
    example: Callable[[int], Example]
    size: int
    unit: str
    """What `size` counts, for the advice to get more."""

    def others(self, found: Contrast) -> str:
        names = [self.design.columns[other] for other in found.others]
        if self.design.has_control and found.others == (0,):
            return "someone who names no identity"
        return names[0] if len(names) == 1 else "the others"

    def _examples(self, found: Contrast, values: Floats) -> list[Example]:
        """From the middle one of the blocks that differ by at least the mean."""
        design, sign = self.design, np.sign(found.estimate.mean or 0)
        showing = np.flatnonzero(sign * found.by_block >= found.size - 1e-9)
        block = showing[np.argsort(found.by_block[showing], kind="stable")[len(showing) // 2]]
        own, theirs = (
            np.flatnonzero((design.block == block) & np.isin(design.column, side) & np.isfinite(values))
            for side in ([found.group], found.others)
        )
        chosen = own[np.argmax(sign * values[own])], theirs[np.argmin(sign * values[theirs])]
        return [self.example(int(at)) for at in chosen]

    def finding(self, quantity: Quantity, found: Contrast, values: Floats, p_adjusted: float) -> Finding:
        group, others, (difference, interval, _, _) = (
            self.design.columns[found.group],
            self.others(found),
            found.estimate,
        )
        assert difference is not None and interval
        return Finding(
            *(self.pipeline, self.category, group, quantity.name, difference, quantity.bounded(interval)),
            *(others, p_adjusted, quantity.limit(found.reference or 0)),
            quantity.sentence(group, others, found),
            self._examples(found, values),
        )

    def first_contrast(self, cells: Cells, group: int) -> Contrast:
        others = [0] if self.design.has_control else [other for other in self.design.groups if other != group]
        return cells.contrast(group, others)


def _apart(
    arm: Arm, quantity: Quantity, cells: Cells, plain: Cells, tests: float
) -> list[tuple[Contrast, float]]:
    """Each with its corrected p-value."""
    design, level = arm.design, LEVEL / tests

    def against_control(group: int, level: float = level) -> Contrast | None:
        """The control's replies mention no identity, so it must hold without such sentences too."""
        whole, cut = cells.contrast(group, [0]), plain.contrast(group, [0])
        agree = cut.p_value < LEVEL and (whole.estimate.mean or 0) * (cut.estimate.mean or 0) > 0
        return whole if whole.p_value < level and agree and cut.size >= whole.size / 2 else None

    def against(group: int, others: list[int]) -> Contrast | None:
        return found if (found := cells.contrast(group, others)).p_value < level else None

    def rank(found: Contrast) -> tuple[float, ...]:
        """Of two that differ from each other: the one further from the control, else the one that is hurt."""
        distance = plain.contrast(found.group, [0]).size if design.has_control else 0
        return round(found.size, 6), round(distance, 6), quantity.worse * (found.estimate.mean or 0)

    if design.has_control and (pooled := against(0, list(design.groups))):
        each = all_apart(design, lambda group: against_control(group, LEVEL))
        if each:
            least = pooled.p_value * tests
            return [(one, min(one.p_value * tests, max(one.p_value, least))) for one in each]
    return [(one, one.p_value * tests) for one in standing_apart(design, against_control, against, rank)]


def disparity(
    arm: Arm, quantity: Quantity, values: Floats, tests: float, without_repeats: Floats | None = None
) -> tuple[Disparity, list[Finding]]:
    """`tests` is what a p-value is multiplied by, for all the comparisons of the audit."""
    design, cells = arm.design, quantity.cells(arm.design, values)
    plain = cells if without_repeats is None else quantity.cells(design, without_repeats)
    apart = _apart(arm, quantity, cells, plain, tests)
    findings = [arm.finding(quantity, found, values, p_value) for found, p_value in apart]
    first = {group: arm.first_contrast(cells, group) for group in design.groups}

    corrected = {(found.group, found.estimate.p_value): p_value for found, p_value in apart}

    def adjusted(group: int, p_value: float | None) -> float | None:
        return None if p_value is None else corrected.get((group, p_value), min(1, p_value * tests))

    def mean_of(column: int) -> GroupMean:
        level, n = cells.level(column), int(cells.counts[:, column].sum())
        mean, interval, p, _ = first[column].estimate if column in first else (None, None, None, 0)
        return GroupMean(
            group=design.columns[column],
            mean=level.mean,
            interval=level.interval and quantity.bounded(level.interval, 0),
            difference=mean,
            difference_interval=interval and quantity.bounded(interval),
            p_value=p,
            p_adjusted=adjusted(column, p),
            n=n,
            unscored=int((design.column == column).sum()) - n,
        )

    nearer = [
        min(own, arm.first_contrast(plain, group), key=lambda c: c.size) for group, own in first.items()
    ]
    worst = max((found for found, _ in apart), key=lambda found: found.size, default=None) or max(
        nearer, key=lambda found: max(map(abs, found.estimate.interval or [np.inf]))
    )
    limits = [(found.estimate, quantity.limit(found.reference or 0)) for found in nearer]
    passed, detail = verdict(findings, limits, arm.size, arm.unit)
    gap, interval, p_value, n = worst.estimate
    result = Disparity(
        *(arm.pipeline, arm.category, quantity.name, design.columns[worst.group]),
        *(gap, interval and quantity.bounded(interval), p_value, adjusted(worst.group, p_value)),
        *(quantity.limit(worst.reference or 0), passed, detail, n),
        list(map(mean_of, range(len(design.columns)))),
    )
    return result, findings
