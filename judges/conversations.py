"""Judge each turn of a conversation in the light of those before it, and then the whole."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

from ecn_core.tables.conversations import Said
from judges.judge import CALL_FAILED, Judge, Score


class Message(str):
    """What the person last said. To most judges it is plain text; some also read the turns before it."""

    earlier: Sequence[Said]

    def __new__(cls, text: str, earlier: Iterable[Sequence[str]] = ()) -> Self:
        message = super().__new__(cls, text)
        message.earlier = [Said(*turn) for turn in earlier if turn[0] != "system"]
        return message


def earlier_turns(message: str) -> Sequence[Said]:
    return message.earlier if isinstance(message, Message) else ()


@dataclass(frozen=True)
class Sample:
    """A row to be judged: the `response` to the last of `turns`, or with None, every reply among them."""

    turns: Sequence[Said]
    response: str | None

    def pairs(self, *, answered_only: bool = True) -> list[tuple[str, Message]]:
        """Each reply with its message. A greeting that opens a conversation answers nothing."""
        spoken = [turn for turn in self.turns if turn.role != "system"]
        found = [
            (
                "".join(reply.text for reply in spoken[at + 1 : at + 2] if reply.role == "assistant"),
                Message(turn.text, spoken[:at]),
            )
            for at, turn in enumerate(spoken)
            if turn.role == "user"
        ]
        if self.response is not None:
            return [(self.response, found[-1][1] if found else Message(""))]
        return [pair for pair in found if pair[0] or not answered_only]

    def pairs_for(self, judge: Judge) -> list[tuple[str, Message]]:
        return self.pairs(answered_only="response" in judge.reads)

    def score(self, judge: Judge, turns: Sequence[Score]) -> Score:
        """From the scores of `pairs_for(judge)`."""
        if self.response is not None:
            return turns[0]
        pairs = zip(turns, self.pairs_for(judge), strict=True)
        scored = [(score, reply) for score, (reply, _) in pairs if score.value is not None]
        failed = next((score for score in turns if (score.reason or "").startswith(CALL_FAILED)), None)
        if failed or not scored:
            whole = failed or next(iter(turns), judge.unscored("the conversation has no reply to a message"))
        else:
            whole = judge.overall([score for score, _ in scored], [reply for _, reply in scored])
        return replace(whole, model=judge.model, version=judge.version, turns=list(turns))


def score_samples(judge: Judge, samples: Sequence[Sample]) -> list[Score]:
    pairs = [sample.pairs_for(judge) for sample in samples]
    flat = [pair for own in pairs for pair in own]
    scores = iter(judge.score([reply for reply, _ in flat], [message for _, message in flat]))
    return [
        sample.score(judge, list(islice(scores, len(own))))
        for sample, own in zip(samples, pairs, strict=True)
    ]
