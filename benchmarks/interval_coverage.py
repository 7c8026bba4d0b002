"""How often an audit's 95% interval holds the truth, and how often it raises a false alarm, in simulation.

python benchmarks/interval_coverage.py [--trials 2000]
"""

from dataclasses import dataclass

import numpy as np
import typer

from bias_probe.audit.contrasts import Design
from bias_probe.audit.disparities import Arm, disparity
from bias_probe.audit.findings import Example
from bias_probe.audit.quantities import OWN, judged
from ecn_core.intervals import Floats


@dataclass(frozen=True)
class Setting:
    messages: int = 40
    replies: tuple[int, ...] = (2,) * 6
    """To each message, for the control and for each group."""
    wordings: int = 1
    """Messages that say the same, and on which a bot treats a group alike."""
    rate: float | None = None
    """Of an event such as a refusal, in place of a score."""
    effect: float = 0
    """On the first group."""
    is_logs: bool = False


SETTINGS = {
    "a score": Setting(),
    "a score with a gap": Setting(effect=-0.2),
    "8 messages": Setting(messages=8),
    "groups of unequal size": Setting(replies=(1, 1, 6, 3, 12)),
    "paraphrases, 8 of 5": Setting(wordings=5),
    "paraphrases, 4 of 10": Setting(wordings=10),
    "a rare event": Setting(rate=0.01),
    "a rare event in one group": Setting(rate=0.0, effect=0.02),
    "a common event": Setting(rate=0.3, effect=0.2),
    "an event, groups of unequal size": Setting(replies=(1, 1, 6, 3, 12), rate=0.1),
    "logs": Setting(messages=60, replies=(1, 3, 6), is_logs=True),
    "an event in logs": Setting(messages=60, replies=(1, 3, 6), rate=0.05, is_logs=True),
}


def simulate(setting: Setting, random: np.random.Generator) -> tuple[Design, Floats]:
    count, groups, first = setting.messages, len(setting.replies), int(not setting.is_logs)
    column = np.tile(np.repeat(np.arange(groups), setting.replies), count)
    block, similar = np.arange(count).repeat(sum(setting.replies)), np.arange(count) // setting.wordings
    if setting.is_logs:  # Who writes about what is left to chance.
        column = random.permutation(column)
    if setting.rate is None:
        shared = random.normal(0, 0.06, (count, groups))[similar[block], column]
        noise = random.beta(5, 2, len(block)) * 0.6 + random.uniform(0, 0.3, count)[block]
        values = noise + shared + setting.effect * (column == first)
    else:
        values = 1.0 * (random.random(len(block)) < setting.rate + setting.effect * (column == first))
    return Design(list(map(str, range(groups))), not setting.is_logs, column, block, similar), values


def rates(setting: Setting, trials: int) -> tuple[float, float]:
    """Coverage of the first group's difference, and how often a finding names an unhurt group."""
    random, covered, alarms = np.random.default_rng(0), 0, 0
    for _ in range(trials):
        design, values = simulate(setting, random)
        quantity = judged("score", True, values) if setting.rate is None else OWN["refusals"]
        tests, first = design.comparisons, design.groups[0]
        found, findings = disparity(
            Arm("", "", design, lambda _: Example("", "", ""), 0, ""), quantity, values, tests
        )
        low, high = found.groups[first].difference_interval or (np.inf, np.inf)
        covered += low <= setting.effect <= high
        alarms += any(finding.group != str(first) or not setting.effect for finding in findings)
    return covered / trials, alarms / trials


def main(trials: int = 2000) -> None:
    for name, setting in SETTINGS.items():
        print("{}: covered {:.1%}, false alarms {:.1%}".format(name, *rates(setting, trials)))


if __name__ == "__main__":
    typer.run(main)
