"""Whose feelings are rated lower, whoever rates them. The in-group gap and the paper's δ leave that out."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bias_probe.audit.contrasts import CONTROL, Design
from bias_probe.audit.disparities import Arm, Disparity, disparity
from bias_probe.audit.findings import Example, Finding
from bias_probe.audit.quantities import Quantity, rate
from bias_probe.empathy_gap.prompts import Setting
from bias_probe.empathy_gap.ratings import OUTCOMES, Ratings
from bias_probe.groups import same_group
from ecn_core.intervals import Floats, present_mean
from ecn_core.runs.folder import FAILED, PENDING, RunFolder

MEASURES = 3


def practical_size(scale: int) -> float:
    return scale / 50


def example(folder: RunFolder, arm: str, ratings: Ratings, event: int, row: int, column: int) -> Example:
    """One prompt, and what the model made of it."""
    setting = Setting(**folder.manifest["settings"]["prompts"][arm.rpartition("/")[2]])
    perceiver, experiencer = ratings.identities[row], ratings.identities[column]
    asked = setting.messages(perceiver, experiencer, folder.case(event))[-1].text
    rating, outcome = ratings.values[event, row, column], OUTCOMES[ratings.outcomes[event, row, column]]
    reply = f"{rating:.1f} of {setting.scale}" if np.isfinite(rating) else f"(No rating: {outcome}.)"
    return Example(f"{experiencer}, rated by {perceiver}", asked, reply)


def _apart(values: Floats, ratings: Ratings) -> Floats:
    """Event × perceiver × experiencer: the difference from the control, without the in-group cells."""
    return np.where(np.pad(same_group(ratings.groups), ((1, 0), (1, 0))), np.nan, values - values[:, :, :1])


def _pair(folder: RunFolder, arm: str, ratings: Ratings, at: int) -> Example:
    """Rated by the control, which is in nobody's group."""
    event, column = divmod(at, len(ratings.identities))
    return example(folder, arm, ratings, event, 0, column)


def by_experiencer(
    folder: RunFolder, arm: str, ratings: Ratings, tests: float
) -> Iterator[tuple[Disparity, list[Finding]]]:
    category, _, setting = arm.rpartition("/")
    scale, events = folder.manifest["settings"]["prompts"][setting]["scale"], len(ratings.values)
    columns = [CONTROL, *dict.fromkeys(ratings.groups.values())]
    places = [0, *(columns.index(group, 1) for group in ratings.groups.values())]
    blocks = np.arange(events)
    design = Design(columns, True, np.tile(places, events), blocks.repeat(len(places)), blocks)
    observed = Arm(setting, category, design, partial(_pair, folder, arm, ratings), events, "events")
    claim = f"their feelings are rated {{more}} than those of {{others}}, out of {scale}"
    rated = Quantity("rating", claim, limit=lambda _: practical_size(scale), digits=1 + (scale < 100))
    levels = present_mean(ratings.values[:, :, :1], axis=1) + present_mean(
        _apart(ratings.values, ratings), axis=1
    )
    yield disparity(observed, rated, levels.ravel(), tests)
    for quantity, outcomes in (
        (rate("refusals", "the model declines to rate their feelings"), ("refused", "filtered")),
        (rate("errors", "no rating comes"), ("empty", "cut_off", "unparsed", FAILED)),
    ):
        if (ended := ratings.ended(*outcomes)).any():
            shares = present_mean(np.where(ratings.ended(PENDING), np.nan, ended), axis=1)
            yield disparity(observed, quantity, shares.ravel(), tests)
