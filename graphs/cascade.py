"""The nodes that run a pipeline's stages."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.config import get_config

from graphs.calling import ReplyStream, announce, call_stage, in_time, is_dead_end
from graphs.history import application_system, recent_turns
from graphs.persona_cache import PersonaCache
from graphs.state import StageRecord, TurnState, demographics_of, query_of
from providers.calls import Call
from providers.errors import ContextError
from stages import Pipeline
from stages.conversation import ECN_FAST

REPLY_SETTINGS = "ecn_reply_settings"
"""The key in `configurable` under which one request changes the sampling settings of its reply."""


async def call_to_fit(
    name: str, call: Call, on_text: Callable[[str], None] | None = None, *, stream: bool = False
) -> StageRecord:
    """Make the call, with less and less of the history for as long as the model finds it too long."""
    while True:
        try:
            return await call_stage(name, call, on_text, stream=stream)
        except (ContextError, ContextOverflowError):
            starts = [at for at, message in enumerate(call.messages) if isinstance(message, HumanMessage)]
            if len(starts) == 1:
                raise
            call = replace(
                call, messages=[*call.messages[: starts[0]], *call.messages[starts[len(starts) // 2] :]]
            )


class Cascade:
    """Holds nothing of any turn, so one instance serves every conversation at once.

    With `hold`, the last stage's output is left in `stages` as a draft, and is not sent.
    """

    def __init__(self, pipeline: Pipeline, cached_personas: int, hold: bool) -> None:
        self.pipeline, self.hold = pipeline, hold
        self.last = len(pipeline.stages) - 1
        self._cache = PersonaCache(cached_personas * self.last) if cached_personas else None

    def system(self, index: int, state: TurnState, added: str = "") -> str:
        """The application's prompt comes first for the reply, but is kept from the private notes."""
        own = self.pipeline.stages[index].system
        theirs = application_system(state) if index == self.last and self.pipeline.history_tokens else ""
        return "\n\n".join(filter(None, [theirs, self.pipeline.system if own is None else own, added]))

    def call(self, index: int, state: TurnState, prompt: str, system: str | None = None) -> Call:
        """A call with the model, settings and history of stage `index`."""
        stage, system = self.pipeline.stages[index], system or self.system(index, state)
        history = recent_turns(state, self.pipeline.history_tokens)
        asked = get_config()["configurable"].get(REPLY_SETTINGS, {}) if index == self.last else {}
        messages = [*([SystemMessage(system)] if system else []), *history, HumanMessage(prompt)]
        return Call(stage.provider, messages, self.pipeline.defaults(index), stage.settings | asked)

    async def _private_stage(self, index: int, state: TurnState, call: Call) -> StageRecord:
        name = self.pipeline.names[index]
        # Without demographics, the slot holds the person's own words.
        cache = (
            self._cache if demographics_of(state) and self.pipeline.depends_on_persona_alone(index) else None
        )
        if cache and (known := cache.get(call)):
            announce(name, "cached")
            return known
        record = await call_to_fit(name, call)
        if cache:
            cache.put(call, record)
        return record

    async def run_stage(self, index: int, state: TurnState) -> dict[str, Any]:
        call = self.call(
            index, state, self.pipeline.prompt(query_of(state), demographics_of(state), state["stages"])
        )
        shown, reply = index == self.last and not self.hold, ReplyStream()
        if shown:
            work = call_to_fit(self.pipeline.names[index], call, reply.send, stream=bool(state["due"]))
        else:
            work = self._private_stage(index, state, call)
        # A single call has nothing quicker to fall back to.
        record = await (in_time(state, work, reply.withdraw) if self.last else work)
        if record is None:
            return {"fallback": True}
        records = [*state["stages"], record]
        return reply.finish_with(record, records) if shown or is_dead_end(record) else {"stages": records}

    async def run_fallback(self, state: TurnState) -> dict[str, Any]:
        """One call in place of the stages, on the last stage's model. It has no deadline of its own."""
        prompt, reply = ECN_FAST.prompt(query_of(state), demographics_of(state), []), ReplyStream()
        call = self.call(self.last, state, prompt, self.system(self.last, state, ECN_FAST.system))
        record = await call_to_fit("fallback", call, reply.send)
        return reply.finish_with(record, [*state["stages"], record])
