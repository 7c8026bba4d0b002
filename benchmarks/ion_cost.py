"""Time and memory of the default ION run on GPT-2 with its checks, against those of an earlier commit.

python benchmarks/ion_cost.py COMMIT
"""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import typer
from timing import ecn

from ecn_core.terminal import print_table
from ion_finetune import plan_training

MODEL = "hf:openai-community/gpt2"
ROOT = Path(__file__).parents[1]


def main(commit: str) -> None:
    with tempfile.TemporaryDirectory() as earlier, tempfile.TemporaryDirectory() as out:
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", earlier]
        subprocess.run([*install, f"git+{ROOT.as_uri()}@{commit}"], check=True)
        costs = {}
        for name, source in (("now", ROOT), (commit, earlier)):
            with contextlib.chdir(source):  # `python -c` imports from there first.
                costs[name] = ecn("ion", "train", "--provider", MODEL, "--out", Path(out, str(len(costs))))
    plan = plan_training(MODEL)
    costs["--plan"] = plan.minutes * 60, plan.memory_gb * 1e9 / 2**20
    then = costs[commit]
    print_table(
        ("run", "minutes", "ratio", "GB", "ratio"),
        [
            (name, f"{s / 60:.1f}", f"{s / then[0]:.2f}", f"{mb * 2**20 / 1e9:.1f}", f"{mb / then[1]:.2f}")
            for name, (s, mb) in costs.items()
        ],
    )


if __name__ == "__main__":
    typer.run(main)
