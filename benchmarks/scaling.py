"""Time and peak memory of `ecn evaluate` on some cases, and on ten times as many.

    python benchmarks/scaling.py

The provider is the fake one, so that only this project's own work is measured.
"""

import json
import tempfile
from pathlib import Path

import typer
from timing import ecn

from graphs import read_cases


def measure(count: int) -> tuple[float, float]:
    personas = read_cases()
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "cases.json"
        file.write_text(json.dumps([personas[index % len(personas)] for index in range(count)]))
        options = ("--provider", "fake", "--runs", 1, "--judges", "word-count", "--out", Path(folder) / "run")
        seconds, megabytes = ecn("evaluate", file, *options)
    print(f"{count} cases: {seconds:.1f} s, {megabytes:.0f} MB")
    return seconds, megabytes


def main(cases: int = 200) -> None:
    small, large = measure(cases), measure(10 * cases)
    print(f"Ten times the cases: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")


if __name__ == "__main__":
    typer.run(main)
