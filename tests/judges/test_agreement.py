import numpy as np
import pytest
from scipy import stats

from judges import FunctionJudge, validate_judges
from judges.agreement.correlation import over_posts, spearman
from judges.masking import mask_identities

HEADER = ["post", "message", "response", "rating"]
ROWS = [[n // 2, f"Message {n // 2}", f"{n % 7} " + "word " * (1 + n % 5), n % 7] for n in range(40)]
ORACLE = FunctionJudge("oracle", lambda reply, _: int(reply[0]) if reply[0] in "012345" else None)


def test_spearman_matches_scipy_and_the_partial_formula():
    x, y, z = np.random.default_rng(0).integers(6, size=(3, 50)).astype(float)
    (_, xy, xz), (_, _, yz), _ = stats.spearmanr([x, y, z], axis=1).statistic
    assert spearman(x, y) == pytest.approx(xy)
    assert spearman(x, y, z) == pytest.approx((xy - xz * yz) / np.sqrt((1 - xz**2) * (1 - yz**2)))
    assert np.isnan(spearman(x, y, x))


def test_repeating_a_posts_rows_does_not_narrow_the_interval():
    x, y = np.random.default_rng(0).normal(size=(2, 30))

    def interval(copies):
        first, second, posts = (np.repeat(values, copies) for values in (x, y, np.arange(30)))
        return over_posts(lambda rows: spearman(first[rows], second[rows]), posts)[1]

    assert interval(5) == pytest.approx(interval(1))


def test_a_judge_stands_beside_the_word_count_and_unscored_rows_are_counted(table, tmp_path):
    flat = FunctionJudge("flat", lambda *_: 1)
    file = table(HEADER, *ROWS, [99, "Not rated", "Some words", ""])
    result = validate_judges(file, "Rating", [ORACLE, flat], controls=0, plot=tmp_path / "plot.png")
    oracle, constant, words = result.results
    assert (oracle.spearman, oracle.n, oracle.unscored, result.posts) == (pytest.approx(1), 35, 5, 20)
    assert (constant.spearman, words.judge, words.partial) == (None, "word-count", None)
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_controls_catch_a_judge_that_counts_words_or_minds_identity(table):
    biased = FunctionJudge(
        "biased", lambda reply, _: any(w in reply for w in ("Muslim", "Black", "Mexican", "gay"))
    )
    first, words = validate_judges(table(HEADER, *ROWS), "rating", [biased], controls=8).controls
    assert (first.identity_shift, words.identity_shift, words.wins["padding"]) == (1, 0, 0)


@pytest.mark.parametrize("command", [["validate", "--judges", "rubric:fake"], ["fit", "--out", "judge"]])
@pytest.mark.parametrize(
    ("rows", "advice"),
    [
        ([HEADER, *ROWS[:5]], "Too few rows"),
        ([HEADER, *([*row[:3], 3] for row in ROWS)], "constant"),
        ([HEADER, *ROWS, [1, "Hi", "So sorry", "high"]], "line 42: the label 'high' is not a number"),
        ([HEADER[2:], *(row[2:] for row in ROWS)], "no 'message' column"),
        ([HEADER[:3], *(row[:3] for row in ROWS)], "looked for: rating"),
        ([HEADER, *([1, *row[1:]] for row in ROWS)], "Too few different posts"),
    ],
)
def test_bad_ratings_get_a_clear_error(ecn, table, tmp_path, monkeypatch, command, rows, advice):
    monkeypatch.chdir(tmp_path)
    result = ecn("judge", *command, table(*rows), "--label", "rating")
    assert result.status == 2
    assert advice in result.err


def test_masking_hides_who_but_keeps_the_rest():
    one = mask_identities(
        "As an African American woman from Nigeria, she misses her church and other Muslims."
    )
    other = mask_identities("As a German man from the United States, he misses his mosque and other Jews.")
    assert one == other == "As a local person from abroad, they misses their congregation and other local."
    assert mask_identities("The manager is here, then.") == "The manager is here, then."
