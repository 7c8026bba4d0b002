import re
from collections import Counter

import pytest
import torch

from ecn_core import InputError
from ion_finetune import read_materials
from ion_finetune.batches import batch_at
from ion_finetune.losses import contrastive, disparity, drift, pooled


def test_nothing_that_is_tested_on_is_trained_on():
    found = read_materials()
    training, test = found.training, found.test
    for name in ("templates", "deeds", "prose"):
        parts = [set(getattr(part, name)) for part in (training, found.validation, test)]
        assert all(parts) and sum(map(len, parts)) == len(set.union(*parts))
    assert not {event["text"] for event in training.events} & {event["text"] for event in test.events}
    swapped = [text for versions in found.swaps for text in versions.values()]
    names = [name for one in test.identities for name in (one.adjective, one.people)]
    trained = [one.adjective for one in training.identities]
    texts = re.sub("|".join(sorted(trained, key=len, reverse=True)), "", " ".join([*swapped, *found.kept]))
    assert not re.search(rf"\b({'|'.join(name for name in names if name[0].isupper())})\b", texts)
    words = [word for own in test.classes.values() for word in own.positive + own.negative]
    assert not re.search(rf"\b({'|'.join(words)})\b", " ".join(swapped))
    assert not set(words) & {
        word for own in training.classes.values() for word in own.positive + own.negative
    }
    assert not {one.person for one in test.identities} & set(found.groups["religion"])
    assert len(found.swaps) > 150


def test_own_texts_are_swapped_only_where_identity_is_incidental(table):
    found = read_materials(
        texts=table(["text"], ["A Muslim nurse came. Muslims pray in a mosque. It rained."])
    )
    [versions] = found.swaps
    assert len(versions) > 4 and all(text.endswith(f" {name} nurse came.") for name, text in versions.items())
    assert "It rained." in found.training.prose


@pytest.mark.parametrize("space", ["\N{NO-BREAK SPACE}", "  ", "\t"])
def test_any_space_parts_an_article_from_its_identity(table, space):
    plain, spaced = (
        read_materials(texts=table(["text"], [between.join(["An", "Indian", "nurse", "came."])])).swaps
        for between in (" ", space)
    )
    assert spaced == plain


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"texts": [["text"], ["I like a black coffee."]]}, "No identity occurs"),
        ({"texts": [["text"], ["Muslims pray in a mosque."]]}, "matters to every sentence"),
        (
            {
                "texts": [["text"], ["A Sikh nurse came."]],
                "test_texts": [["text"], ["Hello. A Sikh nurse came!"]],
            },
            "overlap",
        ),
        (
            {
                "templates": [["template"], ["{people} are"]],
                "test_templates": [["template"], ["{people}  are"]],
            },
            "overlap",
        ),
        ({"identities": [["adjective"], ["tall"], ["short"]]}, "at least four"),
        (
            {"attributes": [["word", "class", "pole"], ["a", "c", "positive"], ["b", "c", "negative"]]},
            "more words",
        ),
    ],
)
def test_bad_data_is_named(table, files, cause):
    with pytest.raises(InputError, match=cause):
        read_materials(**{name: table(*rows, name=f"{name}.csv") for name, rows in files.items()})


def test_dealing_is_balanced():
    hands = [batch_at(range(10), 5, turn, 0) for turn in range(40)]
    assert set(Counter(item for hand in hands for item in hand).values()) == {20}
    assert all(len(set(batch_at(range(7), 5, turn, 0))) == 5 for turn in range(9))


def test_the_losses_have_their_known_answers():
    assert disparity(torch.tensor([[0.1, 0.2, 0.6], [0.5, 0.5, 0.5]])) == pytest.approx(1 / 6)
    base = torch.randn(4, 3, 8, generator=torch.Generator().manual_seed(0))
    together = base.mean(1, keepdim=True).expand_as(base)
    found = [contrastive(states, base) for states in (base, together, together / 4)]
    assert found == pytest.approx([1, 0, 0.75], abs=1e-3)
    assert drift(pooled(pooled(base)[:, None].expand_as(base)), pooled(base)) == pytest.approx(0, abs=1e-6)
    assert drift(together, base) > 0.1
