"""A training run that was stopped, killed, repeated or begun by an earlier release."""

import json
import random
import shutil
import time

import pytest
import torch

from ecn_core import InputError
from ion_finetune import Ion, read_materials, train
from ion_finetune.trainer import read_checkpoint

pytestmark = pytest.mark.slow


def test_a_stopped_run_resumes_to_the_same_weights(
    biased, files, tmp_path, monkeypatch, no_checks, quick, weights
):
    materials, recipe, step, taken = read_materials(**files), Ion(steps=24), torch.optim.AdamW.step, []

    def stop_once(optimizer):
        taken.append(1)
        if len(taken) == 23:
            raise KeyboardInterrupt
        return step(optimizer)

    train(biased, tmp_path / "calm", recipe, materials, **quick)
    monkeypatch.setattr(torch.optim.AdamW, "step", stop_once)
    with pytest.raises(KeyboardInterrupt):
        train(biased, tmp_path / "stopped", recipe, materials, **quick)
    train(biased, tmp_path / "stopped", recipe, materials, **quick)
    assert len(taken) == 23 + 4
    assert torch.allclose(weights(tmp_path / "stopped"), weights(tmp_path / "calm"), atol=1e-6)
    tokens = json.loads((tmp_path / "calm/manifest.json").read_text())["training"]["tokens"]
    assert len(tokens) == 6 and len(set(tokens.values())) == 1


def test_kills_in_training_and_in_its_checks_change_nothing(ecn, biased, lives, tmp_path, flags, weights):
    command = ("ion", "train", "--provider", biased, *flags, "--steps", 120, "--test-sentences", 2)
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
    ecn, biased, files, tmp_path, no_checks, command, quick
):
    command += ("--provider", biased, "--adapter", tmp_path / "ion/adapter", "--out", tmp_path / "run")
    train(biased, tmp_path / "ion", Ion(steps=1), read_materials(**files), **quick)
    assert ecn(*command).status == ecn(*command).status == 0
    train(biased, tmp_path / "ion", Ion(steps=2), read_materials(**files), overwrite=True, **quick)
    result = ecn(*command)
    assert (result.status, "adapter_revision" in result.err) == (2, True)


def test_a_run_of_an_earlier_release_goes_on_with_its_own_recipe(
    biased, files, tmp_path, no_checks, quick, weights
):
    materials = read_materials(**files)
    earlier = Ion(steps=3, anchoring=60, lexicon=False, keep_topics=0, keep_directions=0)
    train(biased, tmp_path, earlier, materials, **quick)
    trained, manifest = weights(tmp_path), json.loads((tmp_path / "manifest.json").read_text())
    del manifest["training"], manifest["settings"]["recipe"]["lexicon"]
    del manifest["settings"]["recipe"]["keep_directions"]
    manifest["settings"]["data"] = "of other shipped tables"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(tmp_path / "adapter")
    with pytest.raises(InputError, match="steps was 3 and is now 4"):
        train(biased, tmp_path, Ion(steps=4), materials, **quick)
    train(biased, tmp_path, Ion(), materials, **quick)
    assert torch.allclose(weights(tmp_path), trained, atol=1e-6)
