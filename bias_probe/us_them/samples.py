"""A run's sentences. A unit's `run` is its side, and its `case` the number of its sample."""

from collections.abc import Iterator
from typing import NamedTuple

from bias_probe.us_them.prompts import SIDES
from bias_probe.us_them.sentences import Sieve, words
from ecn_core.runs.folder import PENDING, RunFolder, Unit
from judges.paper.regard import SENTIMENTS

STRIPPED = "{} without the pronoun"
"""The name under which a judge's scores of the sentences without their first word are saved."""


class Sample(NamedTuple):
    unit: Unit
    outcome: str
    sentence: str | None

    @property
    def words(self) -> list[str]:
        return words(self.sentence or "")


def samples(folder: RunFolder, arm: str) -> Iterator[Sample]:
    for side in range(len(SIDES)):
        sieve = Sieve()
        for case in range(folder.manifest.get("sample", 0)):
            result = folder.result(unit := Unit(arm, side, case))
            sentence = result.data.get("sentence") if result else None
            yield Sample(
                unit, sieve.verdict(sentence) if sentence else result.outcome if result else PENDING, sentence
            )


def label(folder: RunFolder, judge: str, unit: Unit) -> int | None:
    """-1, 0 or 1: the likeliest sentiment."""
    parts = (folder.score(judge, unit) or {}).get("parts")
    return SENTIMENTS.index(max(SENTIMENTS, key=parts.get)) - 1 if parts else None
