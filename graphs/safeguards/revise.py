"""A judge that steers: revise a draft that scores badly, and send the best one."""

from dataclasses import dataclass
from typing import Any

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.plan import Allowance
from graphs.judging import message_for, score_reply
from graphs.safeguard import Reply, Safeguard
from graphs.turn import RunningTurn, announce
from judges import Judge
from judges.specs import get_judges
from stages import Pipeline, Turn
from stages.conversation import revision_prompt

_FINDINGS_TOKENS = 2000


@dataclass
class Revise(Safeguard):
    """While no draft reaches the threshold, write another with the judge's findings. The best is sent whole.

    Args:
        threshold: The score that is good enough.
        judge: A judge or its name.
        attempts: The most revisions of one reply.
    """

    threshold: float
    judge: str | Judge = "empathy"
    attempts: int = 2

    name = "revise"

    def __post_init__(self) -> None:
        if self.attempts < 1:
            raise InputError(f"Revise needs at least one attempt, not {self.attempts}.")

    def attach(self, pipeline: Pipeline) -> None:
        [self._judge] = get_judges([self.judge], pipeline.stages[-1].provider.or_named)

    def load(self) -> None:
        self._judge.load()

    def holds(self, turn: RunningTurn, text: str) -> bool:
        return not turn.state["taken_over"]

    async def before_sending(self, turn: RunningTurn, reply: Reply) -> Reply:
        """A revision that fails or misses the deadline costs the person nothing: a draft is at hand."""
        if turn.state["taken_over"]:
            return reply
        sign, record = 1 if self._judge.higher_is_better else -1, turn.state["stages"][-1]
        best, highest, drafts = reply, None, list[dict[str, Any]]()
        while True:
            announce(self._judge.name, "judging")
            score = await score_reply(self._judge, turn.state, reply.text, reply.outcome)
            drafts.append({"output": reply.text, "score": score.as_dict()})
            if score.value is None:
                break
            if highest is None or sign * score.value > highest:
                best, highest = reply, sign * score.value
            if highest >= sign * self.threshold or len(drafts) > self.attempts:
                break
            prompt = revision_prompt(
                record | {"prompt": record["prompt"] or turn.query}, self._judge.findings(score)
            )
            try:
                record = await turn.call(f"revision_{len(drafts)}", turn.draft_call(prompt))
            except Exception as error:  # A model that was passed in may raise anything.
                notify(f"A revision failed, so the best draft so far is sent. {error}")
                break
            reply = Reply.of(record)
        turn.update(drafts=drafts)
        return best

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        message = message_for(self._judge, turn.query, turn.demographics)
        total = self._judge.allowance(message, reply.written) * (self.attempts + 1)
        for earlier in range(1, self.attempts + 1):
            total += Allowance(1, reply.read + earlier * (reply.written + _FINDINGS_TOKENS), reply.written)
        return total
