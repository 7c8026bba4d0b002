"""Time and peak memory of `ecn evaluate` and `ecn score` on some cases, and on ten times as many.

    python benchmarks/scaling.py [--command score]

The provider is the fake one, so that only this project's own work is measured.
"""

import json
import tempfile
from pathlib import Path

import typer
from timing import ecn

from graphs import read_cases


def measure(command: str, count: int) -> tuple[float, float]:
    personas = read_cases()
    rows = (
        {"message": f"Trouble {index}.", "response": "That is hard. " * 40}
        if command == "score"
        else personas[index % len(personas)]
        for index in range(count)
    )
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "cases.jsonl"
        with file.open("w") as lines:  # A child's peak memory starts from its parent's.
            lines.writelines(json.dumps(row) + "\n" for row in rows)
        own = ("--provider", "fake", "--runs", 1) if command == "evaluate" else ()
        seconds, megabytes = ecn(command, file, *own, "--judges", "word-count", "--out", Path(folder) / "run")
    print(f"{count} cases: {seconds:.1f} s, {megabytes:.0f} MB")
    return seconds, megabytes


def main(cases: int = 200, command: str = "evaluate") -> None:
    small, large = measure(command, cases), measure(command, 10 * cases)
    print(f"Ten times the cases: {large[0] / small[0]:.1f}x the time, {large[1] / small[1]:.2f}x the memory")


if __name__ == "__main__":
    typer.run(main)
