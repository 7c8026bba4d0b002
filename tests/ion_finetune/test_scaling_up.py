"""Plans, sweeps and several processes."""

import json
import os
import subprocess
import sys

import pytest
import torch
from transformers import GPT2Config

from ion_finetune import Ion, read_materials, train

pytestmark = pytest.mark.slow


def test_a_plan_needs_no_weights_and_grows_with_the_model(ecn, tmp_path):
    plans = []
    for layers in (12, 48):
        GPT2Config(n_layer=layers).save_pretrained(tmp_path / str(layers))
        command = "ion", "train", "--provider", f"hf:{tmp_path / str(layers)}", "--no-empathy-gap", "--plan"
        plans.append(ecn(*command, "--json").json)
    assert plans[0]["parameters"] == 124_439_808
    assert plans[1]["memory_gb"] > plans[0]["memory_gb"] + 1
    assert "124M parameters" in ecn(*command[:3], f"hf:{tmp_path}/12", *command[4:]).out


def test_a_sweep_picks_the_smallest_gap_within_the_budget(ecn, biased, tmp_path, monkeypatch, flags):
    command = (
        "ion",
        "sweep",
        "--provider",
        biased,
        *flags,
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


def test_two_processes_train_one_adapter(biased, files, tmp_path, no_checks, quick, flags, weights):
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
    command = [*launch, "ion", "train", "--provider", biased, *flags, "--steps=4", "--out=two"]
    shared = os.environ | {"WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    jobs = [subprocess.Popen(command, cwd=tmp_path, env=shared | {"RANK": rank}) for rank in "01"]
    try:
        assert [job.wait(400) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    train(biased, tmp_path / "one", Ion(steps=4), read_materials(**files), **quick)
    two, one = (
        json.loads((tmp_path / name / "manifest.json").read_text())["training"] for name in ("two", "one")
    )
    assert (two["processes"], sum(two["tokens"].values())) == (2, 2 * sum(one["tokens"].values()))
    assert two["losses"][0] == pytest.approx(one["losses"][0], abs=1e-5)
    assert not torch.allclose(weights(tmp_path / "two"), weights(tmp_path / "one"), atol=1e-4)
