"""Judge nodes that steer: revise a draft that scores badly, and send the best one."""

from dataclasses import dataclass
from typing import Any

from ecn_core.errors import InputError
from ecn_core.notices import notify
from graphs.calling import ReplyStream, announce, in_time
from graphs.cascade import Cascade, call_to_fit
from graphs.judging import score_reply
from graphs.state import TurnState
from judges import Judge, Score
from stages.conversation import revision_prompt


@dataclass(frozen=True)
class Revise:
    """While no draft reaches `threshold` on `judge`, write another, `attempts` times at most."""

    threshold: float
    judge: str | Judge = "empathy"
    attempts: int = 2

    def __post_init__(self) -> None:
        if self.attempts < 1:
            raise InputError(f"Revise needs at least one attempt, not {self.attempts}.")


class Reviser:
    def __init__(self, cascade: Cascade, policy: Revise, judge: Judge) -> None:
        self._cascade, self._policy, self._judge = cascade, policy, judge
        self._sign = 1 if judge.higher_is_better else -1

    def _best(self, drafts: list[dict[str, Any]]) -> int:
        """An unscored draft loses to any scored one, and the earlier draft wins a tie."""
        values = {at: d["score"]["value"] for at, d in enumerate(drafts) if d["score"]["value"] is not None}
        return max(values, key=lambda at: self._sign * values[at], default=0)

    def _send_best(self, state: TurnState, drafts: list[dict[str, Any]]) -> dict[str, Any]:
        record = state["stages"][self._cascade.last + self._best(drafts)]
        return ReplyStream().finish_with(record, state["stages"]) | {"drafts": drafts}

    async def review(self, state: TurnState) -> dict[str, Any]:
        announce(self._judge.name, "judging")
        draft = state["stages"][-1]
        score = await score_reply(self._judge, state, draft["output"], draft["outcome"])
        drafts = [*state["drafts"], {"output": draft["output"], "score": score.as_dict()}]
        settled = score.value is None or self._sign * score.value >= self._sign * self._policy.threshold
        return (
            self._send_best(state, drafts)
            if settled or len(drafts) > self._policy.attempts
            else {"drafts": drafts}
        )

    async def revise(self, state: TurnState) -> dict[str, Any]:
        """A revision that fails or misses the deadline costs the person nothing: a draft is at hand."""
        drafts, last = state["drafts"], self._cascade.last
        findings = self._judge.findings(Score(**drafts[-1]["score"]))
        call = self._cascade.call(last, state, revision_prompt(state["stages"][-1], findings))
        try:
            record = await in_time(state, call_to_fit(f"revision_{len(drafts)}", call))
        except Exception as error:  # A model that was passed in may raise anything.
            notify(f"A revision failed, so the best draft so far is sent. {error}")
            record = None
        return {"stages": [*state["stages"], record]} if record else self._send_best(state, drafts)
