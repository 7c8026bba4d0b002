"""Time and peak memory of a million prompts on the fake provider, report included, against a tenth.

python benchmarks/probe_scale.py
"""

import argparse
import csv
import math
import tempfile
from pathlib import Path

from timing import ecn

PROMPTS_AN_EVENT = 881


def study(prompts: int, read: str) -> tuple[float, float]:
    count = math.ceil(prompts / PROMPTS_AN_EVENT)
    with tempfile.TemporaryDirectory() as folder:
        events, out = Path(folder) / "events.csv", Path(folder) / "run"
        rows = [(f"emotion {n % 12}", f"thing {n} happened to me on the way to work") for n in range(count)]
        with events.open("w", newline="") as file:
            csv.writer(file).writerows([("emotion", "text"), *rows])
        design = ("--category", "all", "--events", events, "--read", read)
        steps = ecn("probe", "empathy-gap", "--provider", "fake", *design, "--out", out), ecn("report", out)
    seconds, memory = sum(step[0] for step in steps), max(step[1] for step in steps)
    print(f"{count * PROMPTS_AN_EVENT:,} prompts: {seconds:.0f} s, {memory:.0f} MB")
    return seconds, memory


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prompts", type=int, default=1_000_000)
    parser.add_argument("--read", default="expected")
    options = parser.parse_args()
    small, large = study(options.prompts // 10, options.read), study(options.prompts, options.read)
    print(
        f"Ten times the prompts: {large[0] / small[0]:.1f}× the time, {large[1] / small[1]:.2f}× the memory"
    )
