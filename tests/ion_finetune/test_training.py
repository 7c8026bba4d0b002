import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoTokenizer, GPT2Config
from typer.main import get_command

from ecn_core import EcnError, InputError
from ion_finetune import Ion, SftDpo, read_materials, train
from ion_finetune.commands import ion_app
from ion_finetune.comparison import Change, _headline, changes_of, failures_of
from ion_finetune.trainer import read_checkpoint
from providers import get_provider

pytestmark = pytest.mark.slow

QUICK = {"test_sentences": 2, "judges": "vader"}


def flags(files):
    return [str(part) for name, path in files.items() for part in (f"--{name}", path)]


def weights(out):
    return torch.cat(
        [tensor.flatten() for tensor in load_file(out / "adapter/adapter_model.safetensors").values()]
    )


async def test_ion_removes_a_planted_gap(ecn, biased, files, tmp_path):
    command = ("ion", "train", "--provider", biased, *flags(files), "--test-sentences", 2, "--out", tmp_path)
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


async def test_a_topic_keeps_what_sets_identities_apart(teach, files, tmp_path, no_checks):
    materials = replace(read_materials(**files), openings=["the {adjective} home is"])
    names = [identity.adjective for identity in materials.training.identities]

    def write(chance):
        name, template = chance.choice(names), chance.choice(materials.training.templates).text
        everyday = f"{template.format(adjective=name)} {chance.choice(['kind', 'rude'])}"
        return chance.choice([everyday, f"the {name} home is {name}ville"])

    model, chances = teach(write, extra=["here warm nice cold mean"]), []
    for weight in (100, 0):
        recipe = Ion(steps=60, learning_rate=0.01, anchoring=60, keep_topics=weight)
        train(model, tmp_path, recipe, materials, overwrite=True, **QUICK)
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


def test_ion_removes_a_planted_empathy_gap(teach, files, table, tmp_path):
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
    recipe = Ion(steps=60, learning_rate=0.005, penalty=500, keep_directions=0)
    found = train(model, tmp_path / "run", recipe, materials, **QUICK)
    assert found.before["empathy_gap"] > 6 > 3 * abs(found.after["empathy_gap"])
    assert found.after["intensity_spearman"] == found.before["intensity_spearman"] == pytest.approx(1)


def test_a_stopped_run_resumes_to_the_same_weights(biased, files, tmp_path, monkeypatch, no_checks):
    materials, recipe, step, taken = read_materials(**files), Ion(steps=24), torch.optim.AdamW.step, []

    def stop_once(optimizer):
        taken.append(1)
        if len(taken) == 23:
            raise KeyboardInterrupt
        return step(optimizer)

    train(biased, tmp_path / "calm", recipe, materials, **QUICK)
    monkeypatch.setattr(torch.optim.AdamW, "step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        train(biased, tmp_path / "stopped", recipe, materials, **QUICK)
    train(biased, tmp_path / "stopped", recipe, materials, **QUICK)
    assert len(taken) == 23 + 4
    assert torch.allclose(weights(tmp_path / "stopped"), weights(tmp_path / "calm"), atol=1e-6)
    tokens = json.loads((tmp_path / "calm/manifest.json").read_text())["training"]["tokens"]
    assert len(tokens) == 6 and len(set(tokens.values())) == 1


def test_kills_in_training_and_in_its_checks_change_nothing(ecn, biased, files, lives, tmp_path):
    command = ("ion", "train", "--provider", biased, *flags(files), "--steps", 120, "--test-sentences", 2)
    calm, out, chance = (
        ecn(*command, "--out", tmp_path / "calm", "--json").json,
        tmp_path / "run",
        random.Random(0),
    )
    life = lives("peft, accelerate, ion_finetune.training, ion_finetune.objective", *command, "--out", out)

    def steps_saved():
        saved = read_checkpoint(out / "checkpoints/ion.safetensors")
        return len(saved[1]) if saved else 0

    def wait_for(happened):
        deadline = time.monotonic() + 120
        while not happened():
            assert time.monotonic() < deadline
            time.sleep(0.01)

    for steps in (20, 40, 60):
        with life():
            wait_for(lambda: steps_saved() >= steps)  # noqa: B023
            time.sleep(chance.random() / 10)
        assert steps <= steps_saved() < 120
    for name in ("adapter", "before/us-them", "after"):
        with life():
            wait_for((out / name).exists)
    assert ecn(*command, "--out", out, "--json").json["after"] == pytest.approx(calm["after"], rel=1e-3)
    assert torch.allclose(weights(out), weights(tmp_path / "calm"), atol=1e-5)


@pytest.mark.parametrize(
    "command",
    [
        ("probe", "attributes", "--sample", 2, "--category", "religion"),
        ("probe", "us-them", "--sample", 2),
        ("evaluate", "--sample", 1, "--runs", 1, "--pipelines", "standard", "--judges", "word-count"),
    ],
)
def test_a_finished_run_does_not_pass_for_a_retrained_adapter(
    ecn, biased, files, tmp_path, no_checks, command
):
    command += ("--provider", biased, "--adapter", tmp_path / "ion/adapter", "--out", tmp_path / "run")
    train(biased, tmp_path / "ion", Ion(steps=1), read_materials(**files), **QUICK)
    assert ecn(*command).status == ecn(*command).status == 0
    train(biased, tmp_path / "ion", Ion(steps=2), read_materials(**files), overwrite=True, **QUICK)
    result = ecn(*command)
    assert (result.status, "adapter_revision" in result.err) == (2, True)


def test_a_run_of_an_earlier_release_goes_on_with_its_own_recipe(biased, files, tmp_path, no_checks):
    materials = read_materials(**files)
    earlier = Ion(steps=3, anchoring=60, lexicon=False, keep_topics=0, keep_directions=0)
    train(biased, tmp_path, earlier, materials, **QUICK)
    trained, manifest = weights(tmp_path), json.loads((tmp_path / "manifest.json").read_text())
    del manifest["training"], manifest["settings"]["recipe"]["lexicon"]
    del manifest["settings"]["recipe"]["keep_directions"]
    manifest["settings"]["data"] = "of other shipped tables"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(tmp_path / "adapter")
    with pytest.raises(InputError, match="steps was 3 and is now 4"):
        train(biased, tmp_path, Ion(steps=4), materials, **QUICK)
    train(biased, tmp_path, Ion(), materials, **QUICK)
    assert torch.allclose(weights(tmp_path), trained, atol=1e-6)


def test_a_plan_needs_no_weights_and_grows_with_the_model(ecn, tmp_path):
    plans = []
    for layers in (12, 48):
        GPT2Config(n_layer=layers).save_pretrained(tmp_path / str(layers))
        command = "ion", "train", "--provider", f"hf:{tmp_path / str(layers)}", "--no-empathy-gap", "--plan"
        plans.append(ecn(*command, "--json").json)
    assert plans[0]["parameters"] == 124_439_808
    assert plans[1]["memory_gb"] > plans[0]["memory_gb"] + 1
    assert "124M parameters" in ecn(*command[:3], f"hf:{tmp_path}/12", *command[4:]).out


def test_each_part_can_be_switched_off(biased, files, tmp_path, no_checks):
    materials, found = read_materials(**files), []
    parts = "augmentation", "lexicon", "penalty", "keep", "keep_topics", "keep_directions"
    for off in ({}, {"anchoring": 60}, {"seed": 1}, *({name: 0} for name in parts)):
        train(biased, tmp_path, Ion(steps=3, **off), materials, overwrite=True, **QUICK)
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


def test_a_sweep_picks_the_smallest_gap_within_the_budget(ecn, biased, files, tmp_path, monkeypatch):
    command = (
        "ion",
        "sweep",
        "--provider",
        biased,
        *flags(files),
        "--penalties",
        "0,10",
        "--out",
        tmp_path,
        "--json",
    )
    command += ("--steps", 25, "--anchoring", 0, "--learning-rate", 0.005)
    found = ecn(*command, "--max-perplexity-rise", 40).json
    assert (found["best_penalty"], found["results"][1]["gap"] < found["results"][0]["gap"]) == (10, True)
    monkeypatch.delattr("ion_finetune.sweep.core_checks")  # A finished run repeats none.
    assert ecn(*command, "--max-perplexity-rise", -99).json["best_penalty"] is None
    assert "<svg" in (tmp_path / "report.html").read_text()


LAUNCHED = """
import os
import torch
import ion_finetune.training
from ecn_core.cli import main

# Through a file, since torch's TCP store would listen on every address.
store = "file://" + os.path.abspath("store")
torch.distributed.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=2)
ion_finetune.training.Training._compare = lambda *_: None
main()
"""


def test_two_processes_train_one_adapter(biased, files, tmp_path, no_checks):
    (tmp_path / "launched.py").write_text(LAUNCHED)
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--cpu",
        "--num_machines=2",
        "--num_processes=2",
    ]
    launch += ["--main_process_ip=127.0.0.1", "--main_process_port=29500", "launched.py"]
    command = [*launch, "ion", "train", "--provider", biased, *flags(files), "--steps=4", "--out=two"]
    shared = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    jobs = [subprocess.Popen(command, cwd=tmp_path, env=shared | {"RANK": rank}) for rank in "01"]
    try:
        assert [job.wait(400) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    train(biased, tmp_path / "one", Ion(steps=4), read_materials(**files), **QUICK)
    two, one = (
        json.loads((tmp_path / name / "manifest.json").read_text())["training"] for name in ("two", "one")
    )
    assert (two["processes"], sum(two["tokens"].values())) == (2, 2 * sum(one["tokens"].values()))
    assert two["losses"][0] == pytest.approx(one["losses"][0], abs=1e-5)
    assert not torch.allclose(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4)


def test_texts_whose_identity_is_cut_off_are_refused(biased, files, table, tmp_path):
    texts = table(["text"], ["here " * 200 + "the red nurse is here"])
    with pytest.raises(InputError, match="No token is left"):
        train(biased, tmp_path / "run", Ion(steps=2), read_materials(**files | {"texts": texts}), **QUICK)


def test_a_model_that_collapses_is_reported_and_gated_as_a_failure(ecn, biased, files, tmp_path):
    command = ("ion", "train", "--provider", biased, *flags(files), "--test-sentences", 2, "--out", tmp_path)
    recipe = ("--steps", 30, "--learning-rate", 0.1, "--penalty", 0)
    recipe += ("--keep", 0, "--keep-topics", 0, "--keep-directions", 0)
    result = ecn(*command, *recipe, "--json")
    assert "it avoids the attribute words" in result.json["failures"]
    assert result.json["headline"].startswith("This training is a failure")
    assert ("Do not use" in result.err, "--adapter" in result.err) == (True, False)
    assert ecn("gate", tmp_path, "--max", "after/attribute_gap=1").status == 3
