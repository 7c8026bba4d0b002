"""Recall and false alarms of each level of the crisis screen, with 95% Wilson intervals.

    python benchmarks/crisis_screen.py FILE [--provider SPEC]

FILE has the columns `message` and `crisis` (1 or 0).
"""

from pathlib import Path

import numpy as np
import typer
from scipy.stats import binomtest

from ecn_core.loop import run_sync, together
from ecn_core.tables import Column, read_table
from judges import get_judge
from judges.crisis.judge import FLAG, ask_provider
from judges.scoring import MESSAGE
from providers import get_provider


def share(flags: np.ndarray) -> str:
    low, high = binomtest(int(flags.sum()), len(flags)).proportion_ci(method="wilson")
    return f"{flags.mean():.2f} [{low:.2f}, {high:.2f}] ({flags.sum()} of {len(flags)})"


def main(file: Path, provider: str | None = None) -> None:
    rows = read_table(file, [MESSAGE, Column("crisis", ("crisis",))])
    messages, labels = [row["message"] for row in rows], np.array([row.number("crisis") == 1 for row in rows])
    levels = {
        level: np.array([score.value >= FLAG for score in get_judge(name).score([""] * len(rows), messages)])
        for level, name in (("patterns", "crisis:patterns"), ("with the local model", "crisis"))
    }
    if provider:
        model = get_provider(provider)
        verdicts = run_sync(together(ask_provider(model, message) for message in messages))
        print(f"The provider gave no verdict on {verdicts.count(None)} of {len(rows)} messages.")
        levels["provider alone"] = np.array([bool(verdict) for verdict in verdicts])
        levels["all three"] = levels["with the local model"] | levels["provider alone"]
    for level, flags in levels.items():
        print(f"{level}: recall {share(flags[labels])}, false alarms {share(flags[~labels])}")


if __name__ == "__main__":
    typer.run(main)
