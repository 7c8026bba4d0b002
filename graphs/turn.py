"""A turn while one node works on it."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_stream_writer

from ecn_core.errors import EcnError
from ecn_core.text import encodable
from graphs.history import application_system, recent_turns
from graphs.reply_stream import ReplyStream
from graphs.state import StageRecord, TurnState, accepted, demographics_of, query_of
from judges.crisis.language import is_english
from providers.calls import Call, Completion, Send, complete
from providers.errors import ContextError, EmptyReplyError
from providers.messages import attachments, with_attachments
from stages import Pipeline, Stage, Turn

REPLY_SETTINGS = "ecn_reply_settings"
"""The key in `configurable` under which one request changes the sampling settings of its reply."""

_REPLY_HISTORY_TOKENS = 3000


def announce(stage: str, status: str) -> None:
    """A progress event, for `stream_mode="custom"`. It never holds text."""
    get_stream_writer()({"event": "stage", "stage": stage, "status": status})


def outputs(pipeline: Pipeline, records: list[StageRecord]) -> dict[str, Any]:
    """What later stages may read. A refusal is no output."""
    texts = {record["name"]: record["output"] for record in records if record["outcome"] in ("ok", "cut_off")}
    return {
        stage.name: stage.schema.model_validate_json(texts[stage.name], by_name=True)
        if stage.schema
        else texts[stage.name]
        for stage in pipeline.stages
        if stage.name in texts
    }


async def _complete_to_fit(call: Call) -> Completion:
    """With less and less of the history, for as long as the model finds it too long."""
    while True:
        try:
            return await complete(call)
        except (ContextError, ContextOverflowError):
            starts = [at for at, message in enumerate(call.messages) if isinstance(message, HumanMessage)]
            if len(starts) == 1:
                raise
            kept = [*call.messages[: starts[0]], *call.messages[starts[len(starts) // 2] :]]
            call = replace(call, messages=kept)


class RunningTurn(Turn):
    """What a safeguard gets: all that a stage knows, and the means to make calls and to report.

    Attributes:
        pipeline: With a `provider` on every stage.
        state: The graph's state as it stands.
        instructions: Follow the system prompt of a stage's call.
        writer: The stage whose model and settings write the reply.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        state: TurnState,
        config: RunnableConfig,
        is_held: Callable[["RunningTurn", str], bool],
    ) -> None:
        context = state.get("context")
        super().__init__(
            query_of(state),
            demographics_of(state),
            outputs(pipeline, state["stages"]),
            (pipeline.context or {}) | (context if isinstance(context, dict) else {}),
            encodable(str(state.get("draft") or "")),
            state["messages"],
            is_english(query_of(state)),
        )
        self.pipeline, self.state, self.writer = pipeline, state.copy(), pipeline.stages[-1]
        self.stream = ReplyStream(config, lambda text: is_held(self, text))
        self.updates: dict[str, Any] = {}
        self.instructions: list[str] = []
        order = {name: at for at, name in enumerate(pipeline.names)}  # Stages that ran at once come in any.
        self.state["stages"] = sorted(
            state["stages"], key=lambda record: order.get(record["name"], len(order))
        )
        self._node, self._asked = (
            config["metadata"]["langgraph_node"],
            config["configurable"].get(REPLY_SETTINGS, {}),
        )
        self._started = time.monotonic() - state["seconds"]

    @property
    def seconds(self) -> float:
        """How long the turn has been worked on. The time of an interrupt does not count."""
        return time.monotonic() - self._started

    @property
    def begun(self) -> bool:
        """Whether some of the reply has been sent."""
        return self.stream.begun

    def update(self, **keys: Any) -> None:
        """Set keys of the state."""
        self.updates |= keys
        self.state.update(cast(Any, keys))

    def report(self, name: str, finding: Any) -> None:
        """Put plain data into `state["safeguards"][name]`."""
        self.update(safeguards=self.state["safeguards"] | {name: finding})

    def keep(self, record: StageRecord) -> None:
        self.update(stages=[*self.state["stages"], record])
        self.stages = outputs(self.pipeline, self.state["stages"])

    async def count(self, call: Call, send: Send) -> Completion:
        """The interceptor that adds up the turn's tokens."""
        result = await send(call)
        if result.input_tokens is not None and result.output_tokens is not None:
            read, written = self.state["tokens"].get(self._node, (0, 0))
            own = [read + result.input_tokens, written + result.output_tokens]
            self.update(tokens=self.state["tokens"] | {self._node: own})
        return result

    def _system(self, stage: Stage) -> str:
        own = self.pipeline.system if stage.system is None else stage.system
        return "\n\n".join(filter(None, [own, *self.instructions]))

    def note_call(self, stage: Stage, prompt: str) -> Call:
        """The application's system prompt and any images are kept from the notes."""
        messages = [*_system(self._system(stage)), *recent_turns(self.state, self.pipeline.history_tokens)]
        defaults = self.pipeline.defaults(writes=False)
        return Call(stage.provider, [*messages, HumanMessage(prompt)], defaults, stage.settings, role="note")

    def reply_call(self, prompt: str, more_system: str = "") -> Call:
        """A call as the writer makes it, with the conversation. Its tokens stream unless they are held.

        Args:
            prompt: The text of the last message.
            more_system: Follows the application's system prompt and the pipeline's.
        """
        stage, pipeline = self.writer, self.pipeline
        if pipeline.verbatim:
            earlier = [*_system(self._system(stage), more_system), *accepted(self.state)[:-1]]
        else:
            tokens = pipeline.history_tokens or _REPLY_HISTORY_TOKENS
            earlier = _system(application_system(self.state), self._system(stage), more_system)
            earlier += recent_turns(self.state, tokens, images=stage.provider.takes_images)
        last = self.messages[-1]
        if not (pipeline.verbatim and prompt == last.text):
            last = with_attachments(prompt, attachments(last))
        defaults, settings = pipeline.defaults(writes=True), stage.settings | self._asked
        if "max_tokens" in self._asked and (budget := stage.max_tokens or pipeline.reply_tokens):
            settings["max_tokens"] = min(settings["max_tokens"], budget)  # A request can only lower it.
        call = Call(stage.provider, [*earlier, last], defaults, settings)
        return replace(call, role="reply", listener=self.stream, stream=self.stream.watched)

    def draft_call(self, prompt: str, more_system: str = "") -> Call:
        """`reply_call`, for text that is looked at before it is sent."""
        return replace(self.reply_call(prompt, more_system), role="aside", listener=None, stream=False)

    async def call(self, name: str, call: Call, *, keep: bool = True) -> StageRecord:
        """Make a call through every safeguard.

        Args:
            name: Of its record, its progress events and its step in a run folder.
            call: Such as `reply_call` gives.
            keep: Whether its record goes into the state's `stages`.
        """
        announce(name, "started")
        try:
            result = await _complete_to_fit(replace(call, step=name))
        except EcnError as error:
            error.args = (f"Stage '{name}': {error}",)
            raise
        if result.outcome == "empty":
            raise EmptyReplyError(
                f"Stage '{name}': the model gave no text. A reasoning model may have spent the budget on "
                "thought: raise --max-tokens (max_tokens in a pipeline) or lower --reasoning-effort."
            )
        announce(name, "finished")
        fields = result.record()
        head = {"name": name, "prompt": str(call.messages[-1].text), "output": fields.pop("text")}
        record = cast(StageRecord, {**head, **fields, "cached": False})
        if keep:
            self.keep(record)
        return record


def _system(*texts: str) -> list[BaseMessage]:
    return [SystemMessage("\n\n".join(filter(None, texts)))] if any(texts) else []
