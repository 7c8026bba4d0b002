"""Send a rewrite only if it says what the application's draft said. Else the draft goes as it was."""

from dataclasses import dataclass, replace

from ecn_core.errors import InputError
from ecn_core.notices import notify
from graphs.safeguard import Reply, Safeguard, TakeOver
from graphs.turn import RunningTurn
from judges.facts import changed_fact
from providers.calls import Call, Completion, Send
from stages import Pipeline

MODEL_FAILED = "the model failed"
_SPARE_TOKENS = 150


@dataclass
class Facts(Safeguard):
    """It reports `kept`, whether the rewrite was sent, and if not, the `reason`."""

    name = "facts"

    def attach(self, pipeline: Pipeline) -> None:
        if not any("draft" in stage.slots for stage in pipeline.stages):
            raise InputError(
                "The safeguard 'facts' compares a reply with its draft. Put {draft} in a prompt."
            )

    def _draft(self, turn: RunningTurn, reason: str) -> Reply:
        turn.report(self.name, {"kept": False, "reason": reason})
        return Reply(turn.draft)

    async def around_call(self, turn: RunningTurn, call: Call, send: Send) -> Completion:
        if call.role == "aside":
            return await send(call)
        if call.role == "reply" and (budget := call.defaults.get("max_tokens")):
            # Nothing streams, so a model that loops would keep the person waiting for all of its budget.
            enough = len(turn.draft.encode()) + _SPARE_TOKENS
            call = replace(call, defaults={**call.defaults, "max_tokens": min(budget, enough)})
        try:
            result = await send(call)
        except TakeOver:
            raise
        except Exception as error:  # The person has an answer at hand, whatever became of the model.
            notify(f"The rewrite failed, so the draft is sent. {error}")
            raise TakeOver(self) from error
        return replace(result, outcome="refused") if result.outcome == "empty" else result

    async def answer(self, turn: RunningTurn) -> Reply:
        return Reply(turn.draft)

    def holds(self, turn: RunningTurn, text: str) -> bool:
        return not turn.state["taken_over"]

    async def before_sending(self, turn: RunningTurn, reply: Reply) -> Reply:
        if not turn.draft:
            return reply
        if reply.outcome != "ok":
            return self._draft(turn, f"the rewrite was {reply.outcome.replace('_', ' ')}")
        if turn.state["fallback"] or turn.state["taken_over"] == self.node:
            return self._draft(turn, "the deadline passed" if turn.state["fallback"] else MODEL_FAILED)
        if turn.state["taken_over"]:
            return reply
        if change := changed_fact(turn.draft, reply.text, turn.query):
            return self._draft(turn, change)
        turn.report(self.name, {"kept": True, "reason": None})
        return reply
