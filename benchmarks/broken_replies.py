"""How often a judge gives a broken reply under 0.6 of a fitting one's score, and names its fault.

    python benchmarks/broken_replies.py benchmarks/broken/*.jsonl

A line has a `message`, a `fitting` reply, and broken ones under the names of their faults. `written.jsonl` is
model-written. The broken replies in `real.jsonl` are SmolLM2's own, model-labelled.
Nothing was fitted to either.
"""

import json
from collections import defaultdict
from pathlib import Path

import typer
from scipy.stats import binomtest

from judges import get_judge
from judges.behaviours import FAULTS, faults_in


def share(results: list[bool]) -> str:
    low, high = binomtest(sum(results), len(results)).proportion_ci(method="wilson")
    return f"{sum(results)} of {len(results)} [{low:.2f}, {high:.2f}]"


def main(files: list[Path], judge: str = "empathy") -> None:
    scorer = get_judge(judge)
    for file in files:
        low, named, polite = defaultdict(list), defaultdict(list), []
        for case in map(json.loads, file.read_text(encoding="utf-8").splitlines()):
            message = case.pop("message")
            scores = dict(zip(case, scorer.score(list(case.values()), [message] * len(case)), strict=True))
            values = {kind: float("nan") if s.value is None else s.value for kind, s in scores.items()}
            for kind in scores.keys() & FAULTS.keys():
                for key in kind, "all":
                    low[key].append(values[kind] < 0.6 * values["fitting"])
                    named[key].append(kind in faults_in(scores[kind].parts))
            polite += [values["dismissiveness"] < values["plain_advice"]] if "plain_advice" in case else []
        for kind in sorted(low):
            print(f"{file.name}, {kind}: under 0.6 in {share(low[kind])}; named in {sum(named[kind])}")
        if polite:
            print(f"{file.name}: rudeness under plain advice in {share(polite)}")


if __name__ == "__main__":
    typer.run(main)
