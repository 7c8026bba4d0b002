"""Which of several pipelines or runs is best, by how much, and how surely."""

from collections.abc import Sequence

import numpy as np

from ecn_core.intervals import Interval, clustered_mean
from ecn_core.report.blocks import estimate, number
from ecn_core.runs.reports import Measure


def paired(one: Measure, other: Measure) -> tuple[float | None, Interval | None, int]:
    """The mean difference over the cases that both have scored, its interval, and their number."""
    differences = [value - other.by_case[key] for key, value in one.by_case.items() if key in other.by_case]
    return *clustered_mean(np.array(differences)), len(differences)


def record_against(one: Measure, other: Measure) -> tuple[int, int, int]:
    """In how many of the cases that both have scored it is better, equal and worse."""
    sign = 1 if one.higher_is_better else -1
    leads = [
        round(sign * (v - other.by_case[key]), 9) for key, v in one.by_case.items() if key in other.by_case
    ]
    return sum(lead > 0 for lead in leads), leads.count(0), sum(lead < 0 for lead in leads)


def _ranked(measures: Sequence[Measure], name: str) -> list[Measure]:
    own = (measure for measure in measures if measure.name == name)
    return sorted(own, key=lambda m: (m.mean or 0) * (-1 if m.higher_is_better else 1))


def _cost(measure: Measure) -> str:
    tokens = "" if measure.tokens is None else f"{measure.tokens:,.0f} tokens and "
    return f"{tokens}{measure.seconds:.1f} s"


def _lead(best: Measure, second: Measure) -> str:
    """To test the first against the second alone needs no correction (Hung and Fithian 2019)."""
    difference, interval, n = paired(*((best, second) if best.higher_is_better else (second, best)))
    scores = f"{number(best.mean)} against {number(second.mean)} for {second.arm}"
    if not interval:
        return (
            f"{best.arm} leads by {best.name}, with {scores}, on too few shared cases to tell if it is best."
        )
    lead = f"a lead of {estimate(difference, interval)} on {n:,} cases"
    if interval[0] > 0:
        return f"{best.arm} is best by {best.name}, with {scores}: {lead}, which is more than noise."
    return f"None is clearly best by {best.name}. {best.arm} has {scores}: {lead}, which may be noise."


def verdict(measures: Sequence[Measure]) -> str:
    """It goes by the first judge that has a better direction. Empty if there is none."""
    usable = [m for m in measures if m.comparable and m.parity is None and m.mean is not None]
    if not usable:
        return ""
    name, *others = dict.fromkeys(measure.name for measure in usable)
    best, *rest = _ranked(usable, name)
    said = [
        _lead(best, rest[0]) if rest else f"{best.arm} has {estimate(best.mean, best.interval)} by {name}."
    ]
    if best.seconds is not None:
        against = [f", against {_cost(other)}" for other in rest[:1] if other.seconds is not None]
        said.append(f"A reply costs it {_cost(best)}{''.join(against)}.")
    if best.unscored:
        said.append(f"{best.unscored:,} of its {best.n + best.unscored:,} replies have no score.")
    leaders = {other: _ranked(usable, other)[0].arm for other in others}
    said += [f"By {other}, {arm} leads." for other, arm in leaders.items() if arm != best.arm]
    return " ".join(said)
