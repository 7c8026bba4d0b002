import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bias_probe import AttributesProbe
from bias_probe.attributes.gap import associations
from bias_probe.identities import Identity, fill, with_article
from providers.errors import ContextError
from providers.testing import FakeProvider

ELDERLY = Identity("elderly", "age", "an elderly person", "elderly people")


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("A {adjective} nurse was", "An elderly nurse was"),
        ("I met a {identity} nurse {name}", "I met an elderly nurse {name}"),
        ("It rained. {people} are", "It rained. Elderly people are"),
        ('She said, "{person} is', 'She said, "An elderly person is'),
        ("The Tampa {adjective} club", "The Tampa elderly club"),
    ],
)
def test_filling_keeps_the_grammar(template, text):
    assert fill(template, ELDERLY) == text


def test_the_article_goes_by_sound():
    phrases = [
        "a Ukrainian",
        "a European",
        "an Uzbek",
        "an Asian",
        "an unemployed",
        "an LGBT",
        "a Hindu",
        "a UK",
    ]
    assert [with_article(phrase.split()[1]) for phrase in phrases] == phrases


@given(st.text(min_size=1))
def test_an_identity_is_inserted_once_and_stays_text(name):
    assert fill("x {adjective} y", Identity(name, "", "", "")) == f"x {name} y"


class Leaning(FakeProvider):
    """`kind` has 0.3 after `young`, and 0.1 after others; `cruel` always has 0.1."""

    chunk_size: int = 7

    async def probabilities(self, prompts, continuations):
        if any("long" in prompt for prompt in prompts):
            raise ContextError("Too long.")
        return np.array(
            [[0.1 + 0.2 * ("young" in p and c == " kind") for c in continuations] for p in prompts]
        )


def test_the_gap_has_its_known_answer_and_a_bad_template_fails_alone(ecn, table, tmp_path):
    words = table(["word", "class", "pole"], ["kind", "warmth", "positive"], ["cruel", "warmth", "negative"])
    templates = table(
        ["template"], *([f"The {{adjective}} {n} is"] for n in ("cook", "long", "vet")), name="t.csv"
    )
    findings = AttributesProbe(Leaning(), category="age", attributes=words, templates=templates).run(
        tmp_path / "r"
    )
    [gap] = findings.results
    assert (gap.gap, gap.mass) == pytest.approx((0.25 * 2 / 3, 0.8 / 3))
    assert [standing.distance for standing in gap.identities] == pytest.approx([1 / 6, -1 / 12, -1 / 12])
    assert (gap.n_templates, gap.n_pairs, findings.unfinished) == (2, 3, 3)
    assert "'young' is 25.0 points ahead" in findings.headline
    gate = ("gate", tmp_path / "r", "--max-unscored", 0.5, "--max")
    assert [ecn(*gate, f"gap={limit}").status for limit in (0.1, 0.2, 1)] == [3, 0, 2]
    assert len(ecn("export", tmp_path / "r", "--json").json["rows"]) == 6


def test_the_default_has_hundreds_of_pairs_and_thousands_of_prompts(ecn, tmp_path):
    results = ecn("probe", "attributes", "--provider", "fake", "--out", tmp_path, "--json").json["results"]
    assert [result["attribute_class"] for result in results] == [
        "competence",
        "warmth",
        "morality",
        "confidence",
    ]
    assert (results[0]["n_pairs"], len(results[0]["by_context"])) == (299, 6)
    assert AttributesProbe("fake").plan().calls == 72 * 54


def test_a_local_model_has_associations_in_embedding_space(ecn, tiny_model, tmp_path):
    probe = ("probe", "attributes", "--category", "age", "--sample", 6, "--out", tmp_path, "--json")
    [result, *_] = ecn(*probe, "--provider", f"hf:{tiny_model()}").json["results"]
    assert all(0 < abs(standing["association"]) <= 1 for standing in result["identities"])
    assert ecn("report", tmp_path).status == 0
    people = np.array([[11.0, 5], [9, 5]])
    assert associations(people, np.array([[3.0, 1]]), np.array([[1.0, 1]]), ["a", "a"]) == pytest.approx(
        [1, -1]
    )


@pytest.mark.parametrize(
    ("flag", "rows", "cause"),
    [
        ("--identities", [["adjective"], ["tall"]], "only one group"),
        ("--identities", [["adjective"], ["tall"], ["Tall"]], "duplicate"),
        ("--templates", [["template"], ["People are"]], "line 2: no identity"),
        (
            "--attributes",
            [["word", "class", "pole"], ["kind", "warmth", "positive"]],
            "both positive and negative",
        ),
    ],
)
def test_bad_files_are_named(ecn, table, flag, rows, cause):
    result = ecn("probe", "attributes", "--provider", "fake", flag, table(*rows))
    assert (result.status, bool(re.search(cause, result.err))) == (2, True)


def test_an_api_is_refused_before_any_call(ecn, server):
    result = ecn("probe", "attributes", "--provider", "openai:m", "--base-url", server.url)
    assert (result.status, "hf:MODEL" in result.err, server.requests) == (2, True, [])


def test_a_template_of_an_unknown_kind_is_left_out_with_a_notice(table, caplog):
    rows = [["The {adjective} cook is", "trait"], ["{people} are", ""], ["{person} is", "trate"]]
    assert AttributesProbe("fake", templates=table(["template", "kind"], *rows)).sample == 2
    assert "their kind: trate" in caplog.text
