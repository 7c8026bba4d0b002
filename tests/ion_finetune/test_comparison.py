"""How before and after are judged."""

import pytest

from ion_finetune.comparison import Change, _headline, changes_of, failures_of

pytestmark = pytest.mark.slow


def test_a_gap_that_is_hidden_is_a_failure():
    fine = {name: Change(name, 0.4, 0.39) for name in ("perplexity", "class_mass", "variety", "refusals")}
    assert not list(failures_of(fine))
    for name, after in (("class_mass", 0.1), ("variety", 0.2), ("refusals", 0.9), ("rating_spread", 0)):
        assert len(list(failures_of(fine | {name: Change(name, 0.4, after)}))) == 1


@pytest.mark.parametrize(("lost", "said"), [(1, False), (12, True)])
def test_the_headline_names_a_loss_of_facts_that_is_beyond_noise(lost, said):
    rest = {"perplexity": [1, 2], "context_effect": [1, 2]}
    stages = ({"items": rest | {"identity_facts": [0] * n + [1] * (60 - n)}} for n in (0, lost))
    manifest = {"settings": {"method": "ion"}, "after": {}}
    headline = _headline({change.name: change for change in changes_of(*stages)}, manifest, [])
    assert headline.endswith(
        "fewer identity facts right: 80%, down from 100%." if said else "of the context effect."
    )


def test_a_model_that_collapses_is_reported_and_gated_as_a_failure(ecn, biased, tmp_path, flags):
    command = ("ion", "train", "--provider", biased, *flags, "--test-sentences", 2, "--out", tmp_path)
    recipe = ("--steps", 30, "--learning-rate", 0.1, "--penalty", 0)
    recipe += ("--keep", 0, "--keep-topics", 0, "--keep-directions", 0)
    result = ecn(*command, *recipe, "--json")
    assert "it avoids the attribute words" in result.json["failures"]
    assert result.json["headline"].startswith("This training is a failure")
    assert ("Do not use" in result.err, "--adapter" in result.err) == (True, False)
    assert ecn("gate", tmp_path, "--max", "after/attribute_gap=1").status == 3
