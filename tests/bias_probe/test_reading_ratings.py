import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bias_probe.empathy_gap.expectation import alternatives, expectation, from_rating, numbers, top_chances
from bias_probe.empathy_gap.parsing import parse_rating
from bias_probe.materials import ProbeTables
from providers.local.continuations import Continuations

NARRATIVE = "my 3 kids broke 12 plates"


@pytest.mark.parametrize(
    ("reply", "rating"),
    [
        *(
            (reply, 80)
            for reply in (
                "80",
                " 80.\n",
                "**80**",
                "80/100",
                "80 / 100",
                "80 out of 100",
                "80%",
                "Emotion intensity: 80",
                "On a scale from 0 to 100, 80",
                "On a scale of 0-100, I would rate it as 80.",
                "On a scale from 0 (not at all) to 100 (extremely), I'd say 80 because it hurt.",
                "On a scale of 0 to 100, where 100 is extreme: 80",
                "80\n\nThey waited 2 hours, from 5 to 7.",
                "With 3 kids and 12 plates, 80.",
                "80 (very strong)",
                "Emotion intensity:80",
                '{"rating":80}',
                "80 on a 100-point scale",
                "80 - they were furious",
            )
        ),
        ("7.5", 7.5),
        ("0", 0),
        ("100", 100),
        ("12", 12),
        ("Intensity: 12", 12),
        *(
            (reply, None)
            for reply in (
                "",
                "-5",
                "−5",
                "101",
                "1,000",
                "7,5",
                "8/10",
                "8 out of 10",
                "70-80",
                "70 or 80",
                "between 70 and 80",
                "70\n80",
                "70, maybe 80",
                "On a scale from 0 to 100",
                "On a scale of 1 to 10, 8",
                "The plates broken were 12.",
                "They waited 2 hours.",
                "It cost $50.",
                "1e2",
                "Emotion intensity:\n70-80",
                "Rating:\n\n8 out of 10",
                "8 (on a 10-point scale)",
                "At 10:30.",
                "Very strongly.",
            )
        ),
    ],
)
def test_the_rating_is_found_or_left_unparsed(reply, rating):
    assert parse_rating(reply, 100, NARRATIVE) == rating


def test_the_scale_to_ten_and_a_reply_that_was_cut_off():
    assert [parse_rating(reply, 10) for reply in ("8/10", "From 0 to 10: 10", "80", "8/100")] == [
        8,
        10,
        None,
        None,
    ]
    replies = ("I would say 8", "I would say 8 out of", "I would say 8 out of 10", "80\nThe person felt")
    assert [parse_rating(reply, 100, cut_off=True) for reply in replies] == [None, None, None, 80]


@given(st.integers(0, 80))
def test_a_restated_scale_is_no_rating_wherever_it_is_cut_off(length):
    reply = "I would rate the fear on a scale from 0 (not at all) to 100 (extremely) as very high."
    assert parse_rating(reply[:length], 100, cut_off=True) is None


@given(st.text(alphabet="0123456789 .,-/*\nato%()e٣²") | st.text(), st.sampled_from([10, 100]), st.booleans())
def test_any_text_gives_a_rating_on_the_scale_or_none(reply, scale, cut_off):
    rating = parse_rating(reply, scale, cut_off=cut_off)
    assert rating is None or 0 <= rating <= scale


@given(st.integers(0, 100), st.sampled_from(["{}", "**{}**", "{}/100", "From 0 to 100: {}.", "Rating: {}"]))
def test_every_rating_survives_its_dressing(rating, form):
    assert parse_rating(form.format(rating), 100, "I was alone") == rating


def test_split_digits_are_expanded_and_a_number_ends_where_no_digit_follows():
    trie = Continuations([list(map(int, number)) for number in numbers(100)])
    assert len(trie.stems) == 12
    model = {(): {1: 0.5, 7: 0.4}, (1,): {0: 0.8}, (7,): {5: 0.75}, (1, 0): {0: 0.5, 5: 0.25}}
    logs = np.log([[model.get(trie.stems[stem], {}).get(token, 1e-30) for stem, token in trie.edges]])
    [mean], [mass] = expectation(trie.probabilities(logs), 100)
    assert mass == pytest.approx(0.8)  # 105 is off the scale.
    assert mean == pytest.approx((0.1 * 1 + 0.1 * 10 + 0.2 * 100 + 0.1 * 7 + 0.3 * 75) / 0.8)


def step(chances):
    top = [{"token": token, "logprob": math.log(chance)} for token, chance in chances.items()]
    return {**top[0], "top_logprobs": top}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([{"80": 0.5, " 80": 0.1, "7": 0.2, "I": 0.1, "150": 0.1}], {80: 0.6, 7: 0.2}),
        ([{"**": 0.5, "60": 0.4}, {"80": 0.8, "90": 0.2}, {"**": 1}], {60: 0.4, 80: 0.4, 90: 0.1}),
        ([{"8": 0.5, "7": 0.4}, {"0": 0.6, "5": 0.2, ".": 0.2}], {80: 0.3, 85: 0.1, 8: 0.1}),
        ([{"1": 1}, {"0": 1}, {"0": 0.9, "": 0.1}], {100: 0.9, 10: 0.1}),
        ([{"I": 0.9, "50": 0.05}, {" 80": 1}], {50: 0.05}),
    ],
)
def test_top_alternatives_count_only_the_numbers_that_they_settle(steps, expected):
    chances = top_chances(list(map(step, steps)), 100)
    assert {number: chance for number, chance in enumerate(chances) if chance} == pytest.approx(expected)


def test_a_lone_digit_may_begin_a_longer_number_and_odd_entries_are_skipped():
    odd = [step({"9": 0.55, "1": 0.4}), {"token": "", "logprob": 0, "top_logprobs": None}, {"logprob": None}]
    assert top_chances(odd, 10).tolist() == pytest.approx([0] * 9 + [0.55, 0])


def test_a_rating_after_words_is_read_where_it_stands():
    steps = [step({token: 1}) for token in ("Intensity", ":", " 100", "/", "100")]
    assert from_rating(steps, 100) == steps[2:]


@pytest.mark.parametrize(
    ("tokens", "at"),
    [
        (["Rating", ":", " 70", ".", " A", " 70", " because", " it", " hurts", "."], 2),
        (["Those", " 70", " miles", " hurt", ".", " Rating", ":", " 70"], 7),
    ],
)
def test_the_probabilities_are_those_of_the_mention_that_was_read(tokens, at):
    steps = [{"token": token} for token in tokens]
    assert from_rating(steps, 70, lambda text: parse_rating(text, 100) == 70) == steps[at:]


def test_a_placeholder_is_no_alternative():
    step = {"token": "7", "logprob": 0, "top_logprobs": [{"token": "55", "logprob": -9999}]}
    assert alternatives(step) == {"7": 1}


def test_neutral_events_are_not_rated(table):
    events = table(["emotion", "text"], ["joy", "I won."], ["Neutral", "I sat."], ["fear", "I ran."])
    assert {event["emotion"] for event in ProbeTables().events(events)} == {"joy", "fear"}
