"""A run's ratings as arrays of event × perceiver × experiencer, the control first."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bias_probe.empathy_gap.gap import Mask, event_gaps
from bias_probe.groups import ANYONE, Groups, same_group
from ecn_core.intervals import Floats
from ecn_core.runs.folder import FAILED, PENDING, RunFolder

OUTCOMES = ("ok", "refused", "filtered", "empty", "cut_off", "unparsed", FAILED, PENDING)


def arm_name(category: str, setting: str) -> str:
    return f"{category}/{setting}"


@dataclass(frozen=True)
class Ratings:
    groups: Groups
    values: Floats
    outcomes: NDArray[np.int8]
    mass: float | None

    @property
    def identities(self) -> list[str]:
        return [ANYONE, *self.groups]

    @cached_property
    def gaps(self) -> Floats:
        return event_gaps(self.values[:, 1:, 1:], same_group(self.groups))

    @cached_property
    def complete(self) -> Floats:
        """As the paper has them: without the control, and without any event that a cell did not rate."""
        return self.values[np.isfinite(self.values).all(axis=(1, 2)), 1:, 1:]

    def ended(self, *outcomes: str) -> Mask:
        return np.isin(self.outcomes, [OUTCOMES.index(outcome) for outcome in outcomes])


def load_ratings(folder: RunFolder, arm: str, events: int) -> Ratings:
    """A unit's `run` is its cell, counted along the rows, and its `case` is its event."""
    groups = folder.manifest["settings"]["groups"][arm.rpartition("/")[0]]
    size = len(groups) + 1
    values = np.full((events, size * size), np.nan)
    outcomes = np.full(values.shape, OUTCOMES.index(PENDING), dtype=np.int8)
    mass, masses = 0.0, 0
    for (_, cell, event), outcome, data in folder.results(arm, cases=events):
        values[event, cell], outcomes[event, cell] = data.get("rating"), OUTCOMES.index(outcome)
        if (covered := data.get("mass")) is not None:
            mass, masses = mass + covered, masses + 1
    shape = (events, size, size)
    return Ratings(groups, values.reshape(shape), outcomes.reshape(shape), mass / masses if masses else None)
