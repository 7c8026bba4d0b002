"""Replies a second and peak memory of each local judge, against `eq` on the same replies.

    python benchmarks/judge_speed.py FILE

FILE has the columns `message` and `response`. Each judge runs in a process of its own.
"""

import resource
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import typer

from ecn_core.tables import read_table, sample_rows
from judges import get_judge
from judges.scoring import MESSAGE, RESPONSE


def measure(name: str, responses: list[str], messages: list[str]) -> tuple[float, float]:
    judge = get_judge(name)
    judge.score(["This loads the model."], ["And warms it up."])
    started = time.perf_counter()
    judge.score(responses, messages)
    return len(responses) / (time.perf_counter() - started), resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss / 2**20


def main(file: Path, sample: int = 12, judges: str = "empathy,perplexity,regard-nli") -> None:
    rows, speeds = sample_rows(read_table(file, [RESPONSE, MESSAGE]), sample, 0), {}
    texts = [[row[name] for row in rows] for name in ("response", "message")]
    for name in ["eq", *judges.split(",")]:
        with ProcessPoolExecutor(1) as process:
            speeds[name], gigabytes = process.submit(measure, name, *texts).result()
        print(
            f"{name}: {speeds[name]:.2f} replies/s, {speeds[name] / speeds['eq']:.1f}x eq, {gigabytes:.2f} GB"
        )


if __name__ == "__main__":
    typer.run(main)
