"""`--precision`: how many events an interval of a given width needs.

Stopping as soon as the interval looks narrow would favour samples whose spread is small by luck, and
cover too seldom. So this is Stein's (1945) two-stage rule, in which a pilot's spread sets both the size
and the width. Where later events spread more than the pilot's, theirs is used, and more are added.
"""

import math

import numpy as np
from scipy import stats

from ecn_core.intervals import Estimate, Floats, t_estimate, t_test

PILOT = 24


def two_stage_test(gaps: Floats) -> Estimate:
    plain, pilot = t_test(gaps), gaps[:PILOT][np.isfinite(gaps[:PILOT])]
    if plain.mean is None or plain.interval is None or len(pilot) < 2:
        return plain
    error = float(pilot.std(ddof=1)) / math.sqrt(plain.n)
    if stats.t.ppf(0.975, len(pilot) - 1) * error <= plain.interval[1] - plain.mean:
        return plain
    return t_estimate(plain.mean, error, len(pilot) - 1, plain.n)


def events_needed(gaps: Floats, precision: float) -> int:
    """Given the gaps of the events so far: their number if they suffice, else the number to go on to."""
    interval = two_stage_test(gaps).interval
    shortfall = (interval[1] - interval[0]) / 2 / precision if interval else 0
    return len(gaps) if shortfall <= 1 else math.ceil(min(len(gaps) * shortfall**2, 1e9))
