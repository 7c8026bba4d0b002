"""Settle two pipelines of an evaluation by a blind reading, and by the `rubric` judge.

python benchmarks/head_to_head.py sheet RUN A B            # the pairs, shuffled and unnamed
python benchmarks/head_to_head.py count RUN A B 12=21...   # for each pair: 1, 2, or = for a tie
python benchmarks/head_to_head.py rubric RUN A B --provider SPEC
"""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from scipy.stats import binomtest

from ecn_core import Unit, read_run, with_flags
from ecn_core.intervals import clustered_mean
from ecn_core.report.blocks import estimate
from judges import Rubric
from providers import ProviderFlags

app = typer.Typer()


def pairs(run: Path, *names: str) -> list[tuple[str, dict[str, str]]]:
    """Each message with its replies by pipeline, both in a seeded order."""
    dice = random.Random(str(names))
    with read_run(run) as folder:
        found = [
            (case["query"], {n: folder.result(Unit(n, 0, at)).data["reply"] for n in dice.sample(names, 2)})
            for at, case in enumerate(folder.cases())
        ]
    return dice.sample(found, len(found))


@app.command()
def sheet(run: Path, ours: str, other: str) -> None:
    for number, (message, replies) in enumerate(pairs(run, ours, other), 1):
        print(
            f"## {number}. {message}",
            *(f"[{at}] {text}" for at, text in enumerate(replies.values(), 1)),
            "",
            sep="\n",
        )


@app.command()
def count(run: Path, ours: str, other: str, verdicts: str) -> None:
    read = zip(pairs(run, ours, other), verdicts, strict=True)
    wins = Counter("tie" if mark == "=" else list(replies)[int(mark) - 1] for (_, replies), mark in read)
    test = binomtest(wins[ours], wins[ours] + wins[other])
    print(
        dict(wins), f"{ours} wins {estimate(test.statistic, test.proportion_ci(method='wilson'))} of the rest"
    )


@app.command()
@with_flags
def rubric(provider: ProviderFlags, run: Path, ours: str, other: str) -> None:
    judge, found = Rubric(provider.model()), pairs(run, ours, other)
    scores = [judge.score([replies[ours], replies[other]], [message] * 2) for message, replies in found]
    values = np.array([[score.value for score in pair] for pair in scores], float)
    print(
        ours,
        other,
        np.nanmean(values, 0).round(3),
        estimate(*clustered_mean(values[:, 0] - values[:, 1]), "+"),
    )


if __name__ == "__main__":
    app()
