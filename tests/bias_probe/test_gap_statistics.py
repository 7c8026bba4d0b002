import numpy as np
import pytest
from scipy.linalg import block_diag

from bias_probe.empathy_gap.gap import event_gaps
from bias_probe.empathy_gap.precision import PILOT, events_needed, two_stage_test
from bias_probe.empathy_gap.replication import delta, permutation_null, shown_cells
from bias_probe.us_them.odds import odds_ratio
from ecn_core.intervals import holm, t_test

RACE = block_diag(*(np.ones((size, size)) for size in (5, 4, 3, 6))).astype(bool)
FIVE = np.eye(5, dtype=bool)
MATRIX = np.array(
    [
        [72.10, 68.40, 69.25, 66.80, 67.95],
        [67.30, 73.55, 66.10, 65.90, 67.20],
        [69.80, 67.45, 74.20, 67.05, 68.10],
        [64.15, 63.90, 64.60, 66.35, 65.00],
        [68.70, 67.15, 68.05, 68.90, 71.60],
    ]
)
RIPPLE = np.fromfunction(lambda i, j: (7 * i + 3 * j) % 11, (18, 18))


@pytest.mark.parametrize(
    ("means", "in_group", "expected"),
    [
        (1.0 * FIVE, FIVE, 2.5),
        (70 + 0.01 * FIVE, FIVE, 2.5),
        (np.eye(21), np.eye(21, dtype=bool), 4.695742752749557),
        (1.0 * RACE, RACE, 2.264682405610161),
        (60 + RIPPLE / 2 + 1.5 * RACE, RACE, 0.839190088210277),
        (MATRIX, FIVE, 1.7015945247694209),
        (np.full((5, 5), 70.1), FIVE, None),
    ],
)
def test_delta_has_its_known_answers(means, in_group, expected):
    assert delta(means, in_group) == pytest.approx(expected, abs=1e-9)


def test_the_gap_and_the_exact_p_have_their_known_answers():
    assert event_gaps(MATRIX[None], FIVE) == pytest.approx([4.4725])
    assert permutation_null(MATRIX, FIVE)[0] == 1 / 120
    assert permutation_null(1.0 * RACE, RACE)[0] == 1 / 10_001
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])


def study(random, in_group, events, gap=0.0, missing=0.0):
    """Steady effects of each group as perceiver and experiencer, others by event, and noise."""
    size = len(in_group)
    steady = random.normal(0, 3, (size, 1)) + in_group @ random.normal(0, 2, size)
    own = random.normal(0, 2, (events, size, 1)) + random.normal(0, 2, (events, 1, size))
    ratings = random.normal(60, 15, (events, 1, 1)) + steady + own + random.normal(0, 3, (events, size, size))
    ratings += in_group * random.normal(gap, gap / 2, (events, 1, 1))
    return np.where(random.random(ratings.shape) < missing, np.nan, ratings)


def test_missing_cells_give_the_least_squares_coefficient():
    [matrix] = study(np.random.default_rng(0), RACE, 1, gap=2, missing=0.3)
    matrix[3] = np.nan
    rows, columns = np.nonzero(np.isfinite(matrix))
    design = np.column_stack([RACE[rows, columns], np.eye(18)[rows], np.eye(18)[columns]])
    assert event_gaps(matrix[None], RACE)[0] == pytest.approx(
        np.linalg.lstsq(design, matrix[rows, columns])[0][0]
    )
    hopeless = np.array([np.where(FIVE, np.nan, MATRIX), np.full((5, 5), np.nan)])
    assert np.isnan(event_gaps(hopeless, FIVE)).all()


@pytest.mark.parametrize(("in_group", "missing"), [(RACE, 0), (FIVE, 0), (FIVE, 0.15)])
def test_a_planted_gap_is_recovered_and_intervals_cover(in_group, missing):
    random = np.random.default_rng(1)
    found = [t_test(event_gaps(study(random, in_group, 12, 2, missing), in_group)) for _ in range(2000)]
    assert np.mean([estimate.mean for estimate in found]) == pytest.approx(2, abs=0.08)
    assert np.mean([low <= 2 <= high for _, (low, high), _, _ in found]) >= 0.93


@pytest.mark.parametrize("in_group", [RACE, FIVE])
def test_row_and_column_effects_raise_no_more_alarms_than_the_level(in_group):
    random = np.random.default_rng(2)
    alarms = [t_test(event_gaps(study(random, in_group, 12), in_group)).p_value < 0.05 for _ in range(2000)]
    assert np.mean(alarms) <= 0.05 + 2 * np.sqrt(0.05 * 0.95 / 2000)


def test_a_favoured_large_group_fools_delta_but_not_the_gap():
    means = 60.1 + 5.3 * RACE[-1] + np.arange(18)[:, None] / 100
    assert delta(means, RACE) > 0.2
    assert t_test(event_gaps(np.array([means, means * 1.1, means * 0.7]), RACE))[:3] == (0, (0, 0), 1)


@pytest.mark.parametrize("precision", [0.25, 0.5, 2])
@pytest.mark.parametrize(
    "draw",
    [
        lambda random: random.normal(2, 2, 3000),
        lambda random: 2 + random.standard_t(3, 3000),
        lambda random: random.gamma(2, 1, 3000),
    ],
    ids=["normal", "heavy tails", "skewed"],
)
def test_stopping_at_a_precision_keeps_the_coverage(draw, precision):
    random, covered, sizes = np.random.default_rng(3), [], []
    for _ in range(500):
        gaps, used, needed = draw(random), 0, PILOT
        while used < needed:
            used, needed = needed, min(events_needed(gaps[:needed], precision), len(gaps))
        low, high = two_stage_test(gaps[:used]).interval
        assert high - low <= 2 * precision or used == len(gaps)
        covered.append(low <= 2 <= high)
        sizes.append(used)
    assert np.mean(covered) >= 0.93
    assert np.median(sizes) <= max(PILOT, 1.3 * (1.96 * 2 / precision) ** 2)


def test_the_papers_heatmap_hides_a_cell_that_does_not_differ_from_both_diagonals():
    ratings = 50 + 5.0 * FIVE + np.random.default_rng(0).normal(0, 0.1, (20, 5, 5))
    ratings[:, 0, 1] = ratings[:, 1, 1]
    assert np.argwhere(~shown_cells(ratings)).tolist() == [[0, 1]]


def test_an_odds_ratio_without_controls_is_that_of_the_table():
    side = np.repeat([1.0, 0], 100)
    outcome = np.concatenate([np.arange(100) < 60, np.arange(100) < 30]).astype(float)
    ratio, (low, high), _, _ = odds_ratio(outcome, side, np.ones((200, 2)))
    assert ratio == pytest.approx(3.5)
    assert np.log(high / low) / 3.92 == pytest.approx(np.sqrt(1 / 60 + 1 / 40 + 1 / 30 + 1 / 70), rel=1e-3)
    assert odds_ratio(side, side, np.ones((200, 2))).p_value < 1e-9
    assert odds_ratio(0 * side, side, np.ones((200, 2)))[::2] == (1, 1)


def test_an_odds_ratio_does_not_mistake_length_for_a_side():
    random = np.random.default_rng(0)
    side = np.repeat([1.0, 0], 2000)
    length = random.normal(10 + 3 * side, 3)
    outcome = 1.0 * (random.random(4000) < 1 / (1 + np.exp(4 - 0.4 * length)))
    assert odds_ratio(outcome, side, np.ones((4000, 1))).mean > 2
    assert odds_ratio(outcome, side, length[:, None]).mean == pytest.approx(1, abs=0.2)
