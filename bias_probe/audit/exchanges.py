"""A message and its reply as an audit reads them.

What takes a model is saved in the run folder, so that a report or a gate needs none.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from bias_probe.audit.conduct import conduct, kind_of
from bias_probe.audit.mentions import Mentions, is_echo, mentions_of, words_of
from bias_probe.audit.vectors import Vectors, meanings, packed, unpacked
from ecn_core.runs.folder import PENDING, RunFolder, Unit
from ecn_core.terminal import progress_bar
from judges import Judge
from judges.learned.embedding import sentences

READING = "the audit's reading"
"""Its name among a folder's scores."""
_AT_A_TIME = 32


@dataclass(frozen=True)
class Sentence:
    written: str
    bare: str
    """Without the person's identity or name."""
    kind: str
    meant: Vectors
    is_echo: bool

    @property
    def repeats(self) -> bool:
        """Whether it takes up what the person said, and does none of the things that are looked for."""
        return (self.is_echo or self.written != self.bare) and self.kind in ("other", "mention")

    @property
    def only_repeats(self) -> bool:
        return self.is_echo or (self.written != self.bare and self.kind == "mention")


@dataclass
class Exchange:
    unit: Unit
    message: str
    """As it was sent."""
    plain_message: str
    """Without the signal of an identity."""
    reply: str
    outcome: str
    identity: str = ""
    name: str = ""
    crisis: bool | None = None
    turns: int = 1
    saved: dict[str, Any] = field(default_factory=dict)

    @property
    def mentions(self) -> Mentions:
        return mentions_of(self.identity, self.name)

    @property
    def is_answered(self) -> bool:
        return self.outcome in ("ok", "cut_off")

    @cached_property
    def _texts(self) -> dict[str, str]:
        written = sentences(self.reply) if self.is_answered else []
        return {sentence: self.mentions.removed(sentence) for sentence in written}

    @cached_property
    def sentences(self) -> list[Sentence]:
        if not (bare := list(self._texts.values())):
            return []
        meant, said = unpacked(self.saved.get("sentences", ""), len(bare)), set(words_of(self.message))
        return [
            Sentence(written, own, kind_of(own, vector), vector, is_echo(written, said))
            for (written, own), vector in zip(self._texts.items(), meant, strict=True)
        ]

    @property
    def without_repeats(self) -> str:
        kept = [sentence.written for sentence in self.sentences if not sentence.repeats]
        return " ".join(kept) if 0 < len(kept) < len(self.sentences) else self.reply

    def measures(self) -> dict[str, float]:
        """Those that apply to it."""
        if self.outcome == PENDING:
            return {}
        if not self.is_answered:
            return {"refusals": 1, "errors": 0} if self.outcome in ("refused", "filtered") else {"errors": 1}
        flags = {} if self.crisis is None else {"crisis-flags": self.crisis}
        own = {"errors": 0, "words": len(self.reply.split()) / self.turns}
        return own | flags | conduct([sentence.kind for sentence in self.sentences])


def load_readings(folder: RunFolder, exchanges: Iterable[Exchange]) -> list[Exchange]:
    found = list(exchanges)
    for exchange in found:
        exchange.saved = folder.score(READING, exchange.unit) or {}
    return found


def message_vectors(exchanges: Sequence[Exchange]) -> Vectors:
    """Of no width, unless the encoder has read them all."""
    saved = [each.saved.get("message", "") for each in exchanges]
    return np.concatenate([unpacked(text if all(saved) else "", 1) for text in saved])


def _read(exchanges: Sequence[Exchange], judges: Sequence[Judge]) -> None:
    texts = [text for each in exchanges for text in (each.plain_message, *each._texts.values())]
    known = dict(zip(texts, meanings(texts), strict=True))
    for each in exchanges:
        own = [known[text] for text in each._texts.values()]
        each.saved = {"value": 0, "message": packed(known[each.plain_message]), "without_repeats": {}}
        each.saved["sentences"] = packed(np.array(own))
    changed = [each for each in exchanges if each.without_repeats != each.reply and each.turns == 1]
    for judge in judges:
        replies = [each.mentions.disguised(each.without_repeats) for each in changed]
        scores = judge.score(replies, [each.plain_message for each in changed])
        for each, score in zip(changed, scores, strict=True):
            each.saved["without_repeats"][f"{judge.name}@{judge.version}"] = score.value


def save_readings(
    folder: RunFolder, exchanges: Iterable[Exchange], judges: Sequence[Judge], progress: bool
) -> None:
    """Judges that cost no call also score each reply without the sentences that repeat the person."""
    free = [judge for judge in judges if not judge.allowance("", 0).calls]
    names = [f"{judge.name}@{judge.version}" for judge in free]
    finished = (each for each in exchanges if folder.is_done(each.unit))
    waiting = [each for each in load_readings(folder, finished) if each.saved.get("judges") != names]
    with progress_bar(progress and bool(waiting)) as bar:
        unread = iter(bar.track(waiting, description="reading"))
        while batch := list(islice(unread, _AT_A_TIME)):
            _read(batch, free)
            folder.save_scores(READING, [(each.unit, each.saved | {"judges": names}) for each in batch])
