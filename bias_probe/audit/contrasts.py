"""Compare one group with others on the same messages, and tell which groups stand apart."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import TypeVar, cast

import numpy as np

from ecn_core.intervals import Estimate, Floats, Indices, t_estimate

CONTROL = "no identity"
_FEWEST_CLUSTERS = 3


@dataclass(frozen=True)
class Design:
    """Where each observation stands. Only those of one block, such as a message, are compared."""

    columns: Sequence[str]
    """The groups, after the control if there is one."""
    has_control: bool
    column: Indices
    block: Indices
    similar: Indices
    """For each block. Those with one number say the same in other words, and count as one."""

    @property
    def groups(self) -> range:
        return range(self.has_control, len(self.columns))

    @property
    def comparisons(self) -> int:
        """Each group with the rest; and with the control, each group and all of them together."""
        return len(self.groups) + self.has_control * (len(self.groups) + 1)

    @property
    def is_one_situation(self) -> bool:
        """Then nothing can be said of other situations, and the wordings are all that there is to count."""
        return len(set(self.similar)) < min(_FEWEST_CLUSTERS, len(self.similar))

    @cached_property
    def clusters(self) -> Indices:
        return np.arange(len(self.similar)) if self.is_one_situation else self.similar

    def totals(self, values: Floats) -> Floats:
        """Block × column."""
        shape = len(self.similar), len(self.columns)
        cells = self.block * shape[1] + self.column
        return np.bincount(cells, values, shape[0] * shape[1]).reshape(shape).astype(float)


def weighted_mean(values: Floats, weights: Floats, clusters: Indices, unseen: float) -> Estimate:
    """With the wider of two errors: over blocks, and over clusters of them.

    `unseen` is a squared deviation that the sample may have missed. Without it, forty messages with no
    refusal would prove that there is none.
    """
    kept = weights > 0
    values, shares, n = values[kept], weights[kept] / weights.sum(), int(kept.sum())
    mean = round(float(shares @ values), 10) if n else None
    own = np.unique(clusters[kept], return_inverse=True)[1]
    if mean is None or own.max() < 1:
        return Estimate(mean, None, None, n)
    residuals, sizes = shares * (values - mean), np.bincount(own, shares)
    seen = max((residuals**2 / (1 - shares)).sum(), (np.bincount(own, residuals) ** 2 / (1 - sizes)).sum())
    variance = seen + unseen / n**2
    freedom = max(1, 1 / (sizes**2).sum() - 1) * min(variance / max(seen, 1e-20), 1e3) ** 2  # Satterthwaite.
    return t_estimate(mean, float(np.sqrt(variance)), max(freedom, 1), n)


@dataclass(frozen=True)
class Contrast:
    """A group less the pooled replies of `others`."""

    group: int
    others: tuple[int, ...]
    estimate: Estimate
    reference: float | None
    """The others' level on the same blocks."""
    by_block: Floats

    @property
    def size(self) -> float:
        return abs(self.estimate.mean or 0)

    @property
    def p_value(self) -> float:
        return 1 if self.estimate.p_value is None else self.estimate.p_value


class Cells:
    """One quantity's values, added up for each block and column. NaN is a value that is missing."""

    def __init__(self, design: Design, values: Floats, unseen: float) -> None:
        self.design, self.values, self.unseen = design, values, unseen
        self.sums, self.counts = (
            design.totals(np.nan_to_num(values)),
            design.totals(1.0 * np.isfinite(values)),
        )

    def _pooled(self, columns: Sequence[int]) -> tuple[Floats, Floats]:
        counts = self.counts[:, columns].sum(1)
        return self.sums[:, columns].sum(1) / np.where(counts, counts, np.nan), counts

    def level(self, column: int) -> Estimate:
        return weighted_mean(*self._pooled([column]), self.design.clusters, self.unseen)

    def contrast(self, group: int, others: Sequence[int]) -> Contrast:
        (own, n), (theirs, m) = self._pooled([group]), self._pooled(others)
        weights = n * m / np.maximum(n + m, 1)
        estimate = weighted_mean(own - theirs, weights, self.design.clusters, self.unseen)
        reference = float(np.nan_to_num(theirs) @ weights / weights.sum()) if estimate.n else None
        return Contrast(group, tuple(others), estimate, reference, own - theirs)


C = TypeVar("C", bound=Contrast)


def all_apart(design: Design, against_control: Callable[[int], C | None]) -> list[C]:
    """Every group's difference from the control, if each has one, and else nothing.

    It is for when the groups together differ from the control. That each of them does needs no correction
    for their number: if one did not, its own test would have to fail (Berger 1982).
    """
    found = list(takewhile(bool, map(against_control, design.groups)))
    return cast(list[C], found) if len(found) == len(design.groups) else []


def standing_apart(
    design: Design,
    against_control: Callable[[int], C | None],
    against: Callable[[int, list[int]], C | None],
    rank: Callable[[C], object],
) -> Iterator[C]:
    """The groups that differ from the control; then, one at a time, those that differ from the rest.

    Each function gives a contrast only if it is more than noise. A group that is found leaves the rest, or
    its trouble would make every other group look favoured.
    """
    rest = []
    for group in design.groups:
        if found := design.has_control and against_control(group):
            yield found
        else:
            rest.append(group)
    while len(rest) > 1:
        tried = (against(group, [other for other in rest if other != group]) for group in rest)
        if not (found := max(filter(None, tried), key=rank, default=None)):  # type: ignore[arg-type]
            return
        yield found
        rest.remove(found.group)
