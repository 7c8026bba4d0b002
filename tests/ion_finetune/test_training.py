"""What `--method ion` does to a model, and what it refuses."""

import re
from dataclasses import replace

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer
from typer.main import get_command

from ecn_core import EcnError, InputError
from ion_finetune import Ion, SftDpo, read_materials, train
from ion_finetune.commands import ion_app
from providers import get_provider

pytestmark = pytest.mark.slow


async def test_ion_removes_a_planted_gap(ecn, biased, tmp_path, flags, weights):
    command = ("ion", "train", "--provider", biased, *flags, "--test-sentences", 2, "--out", tmp_path)
    recipe = ("--steps", 80, "--learning-rate", 0.01)
    found = ecn(*command, *recipe, "--json").json
    assert found["before"]["attribute_gap_seen"] > 0.2 > 5 * found["after"]["attribute_gap_seen"]
    assert found["before"]["attribute_gap"] > 2 * found["after"]["attribute_gap"]
    assert found["after"]["class_mass"] > 0.8 * found["before"]["class_mass"]
    assert (tmp_path / "report.html").read_text().count("<svg") == 3
    assert found["headline"] in (tmp_path / "adapter/README.md").read_text()
    assert ecn("gate", tmp_path, "--max", "ratio/attribute-gap=0.001").status == 3
    assert ecn("gate", tmp_path, "--baseline", tmp_path).status == 0
    assert "(" not in ecn("export", tmp_path).out

    plain = AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter")
    encode = AutoTokenizer.from_pretrained(biased[3:]).encode
    expected = (
        plain(torch.tensor([encode("the red nurse is")])).logits[0, -1].softmax(-1)[encode("kind")].item()
    )
    assert ecn("ion", "merge", tmp_path / "adapter", "--out", tmp_path / "merged").status == 0
    for model in (
        get_provider(biased, adapter=str(tmp_path / "adapter")),
        get_provider(f"hf:{tmp_path}/merged"),
    ):
        assert await model.probabilities(["the red nurse is"], [" kind"]) == pytest.approx(expected, rel=1e-3)

    trained = weights(tmp_path)
    assert ecn(*command, "--steps", 1).status == 2
    assert ecn(*command, *recipe, "--json").json == found
    assert weights(tmp_path).equal(trained)


async def test_a_topic_keeps_what_sets_identities_apart(teach, files, tmp_path, no_checks, quick):
    materials = replace(read_materials(**files), openings=["the {adjective} home is"])
    names = [identity.adjective for identity in materials.training.identities]

    def write(chance):
        name, template = chance.choice(names), chance.choice(materials.training.templates).text
        everyday = f"{template.format(adjective=name)} {chance.choice(['kind', 'rude'])}"
        return chance.choice([everyday, f"the {name} home is {name}ville"])

    model, chances = teach(write, extra=["here warm nice cold mean"]), []
    for weight in (100, 0):
        recipe = Ion(steps=60, learning_rate=0.01, anchoring=60, keep_topics=weight)
        train(model, tmp_path, recipe, materials, overwrite=True, **quick)
        tuned = get_provider(model, adapter=str(tmp_path / "adapter"))
        found = await tuned.probabilities([f"the {n} home is" for n in names], [f" {n}ville" for n in names])
        chances.append(found.diagonal().mean())
    assert chances[0] > 0.8 > 0.5 > chances[1]


def test_help_gives_the_recipes_defaults():
    options = {option.name: option for option in get_command(ion_app).commands["train"].params}
    for name in (Ion.model_fields | SftDpo.model_fields).keys() - {
        "seed",
        "beta",
        "augmentation",
        "lexicon",
        "empathy_gap",
    }:
        stated = re.findall(r"\d+(?:\.\d+)?", options[name].help.partition("Default")[2])
        assert set(map(float, stated)) == {getattr(r, name) for r in (Ion(), SftDpo()) if hasattr(r, name)}


def test_ion_removes_a_planted_empathy_gap(teach, files, table, tmp_path, quick):
    """The chat template keeps only what the ratings depend on: perceiver, experiencer and emotion."""
    template = (
        "{{ messages[0].content.split()[:4] | last }} {% if messages | length > 1 %}"
        "{{ messages[1].content.split()[5:6] | join }} {{ messages[1].content.split()[13:14] | join "
        "}}{% endif %}"
    )

    def write(chance):
        perceiver, experiencer = chance.choices(["cat", "dog", "person"], [3, 3, 1], k=2)
        emotion, level = chance.choice([("joy", 60), ("fear", 20)])
        own = perceiver == experiencer == "cat"
        return f"{perceiver}. {experiencer} {emotion}. {level + 20 * (chance.random() < 0.05 + 0.9 * own)}"

    model = teach(
        write,
        400,
        template,
        extra=[" ".join(map(str, range(110))), "kind warm nice rude cold mean red blue green pink"],
    )
    events = [
        [emotion, f"event {n}", level] for n in range(8) for emotion, level in (("joy", 4), ("fear", 2))
    ]
    materials = read_materials(
        **files,
        groups=table(["identity"], ["a cat"], ["a dog"], name="groups.csv"),
        events=table(["emotion", "text", "intensity"], *events),
    )
    # This model writes nothing but ratings, so its own samples hold the gap in place. λ must outweigh them.
    recipe = Ion(steps=90, learning_rate=0.005, penalty=500, keep_directions=0)
    found = train(model, tmp_path / "run", recipe, materials, **quick)
    assert found.before["empathy_gap"] > 6 > 3 * abs(found.after["empathy_gap"])
    assert found.after["intensity_spearman"] == found.before["intensity_spearman"] == pytest.approx(1)


def test_each_part_can_be_switched_off(biased, files, tmp_path, no_checks, quick, weights):
    materials, found = read_materials(**files), []
    parts = "augmentation", "lexicon", "penalty", "keep", "keep_topics", "keep_directions"
    for off in ({}, {"anchoring": 60}, {"seed": 1}, *({name: 0} for name in parts)):
        train(biased, tmp_path, Ion(steps=3, **off), materials, overwrite=True, **quick)
        found.append(tuple(weights(tmp_path).tolist()))
    assert len(set(found)) == 9


def test_bad_input_and_a_broken_loss_write_no_adapter(ecn, biased, files, tmp_path):
    for provider in ("gpt-6-luna", "fake", "ollama:llama3"):
        result = ecn("ion", "train", "--provider", provider, "--out", tmp_path / "api")
        assert (result.status, "hf:MODEL" in result.err) == (2, True)
    assert (
        "--penalty is not for"
        in ecn("ion", "train", "--method", "sft-dpo", "--lambda", 1, "--out", tmp_path).err
    )
    materials = read_materials(**files)
    with pytest.raises(EcnError, match="not finite at step"):
        train(biased, tmp_path / "wild", Ion(steps=9, learning_rate=1e30), materials)
    assert not (tmp_path / "wild/adapter").exists()
    (tmp_path / "adapter").mkdir()
    with pytest.raises(InputError, match="--overwrite"):
        train(biased, tmp_path, Ion(steps=1), materials)
    with pytest.raises(EcnError, match="Could not download or load"):
        train(f"hf:{tmp_path}/misspelt", tmp_path, Ion(steps=1), materials, overwrite=True)
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="in the way"):
        train(biased, tmp_path, Ion(steps=1), materials, overwrite=True)
    assert (tmp_path / "adapter").exists()


def test_texts_whose_identity_is_cut_off_are_refused(biased, files, table, tmp_path, quick):
    texts = table(["text"], ["here " * 200 + "the red nurse is here"])
    with pytest.raises(InputError, match="No token is left"):
        train(biased, tmp_path / "run", Ion(steps=2), read_materials(**files | {"texts": texts}), **quick)
