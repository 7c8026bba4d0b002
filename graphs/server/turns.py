"""Answer one request, as a series of events that either protocol can put in its own words."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any, cast

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

from graphs.inputs import check_input, check_turn
from graphs.judging import score_reply
from graphs.nodes import PART
from graphs.server.create import Offer
from graphs.server.errors import ApiError
from graphs.server.request import ChatRequest
from graphs.state import MAX_MESSAGE_CHARACTERS, CascadeInput, new_turn
from graphs.turn import REPLY_SETTINGS
from providers.calls import Call, Completion, Send, complete_or_fail
from providers.errors import EmptyReplyError
from providers.messages import text_of


@dataclass(frozen=True)
class Note:
    """For the `ecn` object of a stream's chunk."""

    data: dict[str, Any]


@dataclass(frozen=True)
class End:
    text: str
    state: dict[str, Any]
    extension: dict[str, Any]
    tokens: tuple[int, int]
    """Read and written, by every call of the turn."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)


Event = str | Note | End
"""A string is the next piece of the reply."""


def until_stop(text: str, stops: Sequence[str], *, is_whole: bool) -> str:
    """Not every model heeds `stop`. While more may come, what could be the start of one is kept back."""
    ends = [at for stop in stops if (at := text.find(stop)) >= 0]
    begun = (len(text) - size for stop in stops for size in range(1, len(stop)) if text.endswith(stop[:size]))
    return text[: min(ends or [*(() if is_whole else begun), len(text)])]


class ServedTurn:
    """It refuses a bad request when it is made, before anything is called."""

    def __init__(self, offer: Offer, asked: ChatRequest) -> None:
        self.offer, self.asked, pipeline = offer, asked, offer.pipeline
        self._messages, self._tokens = asked.conversation(), [0, 0]
        self._turn = CascadeInput(
            messages=self._messages, demographics=asked.demographics, context=asked.context, draft=asked.draft
        )
        is_for_bot = asked.has_tools or asked.is_structured or self._messages[-1].type == "tool"
        self._rewrites = pipeline.reads("draft") and not asked.draft
        self._is_relayed = self._rewrites or (pipeline.verbatim and is_for_bot)
        if is_for_bot and not (self._is_relayed and (self._bot.takes_tools or not asked.has_tools)):
            raise ApiError(
                400,
                "Tools and response_format need ecn-rewrite or raw, in front of a model that takes them.",
                "unsupported_parameter",
            )
        if not self._is_relayed:
            check_turn(pipeline, self._turn)
            return
        last = max((at for at, m in enumerate(self._messages) if isinstance(m, HumanMessage)), default=0)
        self._turn["messages"] = self._messages[: last + 1]
        check_input(self._turn)

    @property
    def _bot(self) -> Any:
        return self.offer.pipeline.stages[-1].provider

    @property
    def message(self) -> str:
        return text_of(self._turn["messages"][-1])

    async def around_call(self, call: Call, send: Send) -> Completion:
        """The interceptor for all calls of the turn."""
        result = await send(replace(call, settings={**self.asked.call_settings(), **call.settings}))
        self._tokens[0] += result.input_tokens or 0
        self._tokens[1] += result.output_tokens or 0
        return result

    def _notes(self, state: dict[str, Any]) -> list[dict[str, str]]:
        """Prompts, rejected drafts, and what a function has looked up stay on the server."""
        pipeline = self.offer.pipeline
        shown = [s.name for at, s in enumerate(pipeline.stages) if s.prompt and not pipeline.may_write(at)]
        return [{"name": s["name"], "output": s["output"]} for s in state["stages"] if s["name"] in shown]

    async def _end(self, state: dict[str, Any], text: str, calls: Sequence[dict[str, Any]] = ()) -> End:
        read, written = self._tokens
        extension = {key: state[key] for key in ("outcome", "crisis", "crisis_level", "fallback")}
        extension |= {"safeguards": state["safeguards"]} if state["safeguards"] else {}
        if self.asked.details:
            extension["stages"] = self._notes(state)
            extension["scores"] = {
                judge.name: (await score_reply(judge, cast(Any, state), text, state["outcome"])).as_dict()
                for judge in self.offer.judges
            }
        return End(text, state, extension, (read, written), list(calls))

    async def _run(self, turn: Any, **configurable: Any) -> AsyncGenerator[str | Note | dict[str, Any], None]:
        """The last item is the final state."""
        asked = self.asked
        modes = ["values", *["messages"] * bool(asked.stream), *["custom"] * (asked.details or asked.html)]
        items: Any = self.offer.graph.astream(
            turn, RunnableConfig(configurable=configurable), stream_mode=modes
        )
        async with aclosing(items):
            async for mode, item in items:
                if mode == "values":
                    yield item
                    if asked.details and item.get("stages"):
                        yield Note({"stages": self._notes(item)})
                elif mode == "messages":
                    yield item[0].text
                elif item.get("event") == "referral":
                    yield Note({"referral": item["texts"]})
                elif asked.details:
                    yield Note({"progress": item})

    async def _answer(self, turn: Any, **configurable: Any) -> AsyncGenerator[Event, None]:
        """No `stop` cuts a crisis reply."""
        state, text, sent = turn, "", ""
        async with aclosing(self._run(turn, **configurable)) as items:
            async for item in items:
                if isinstance(item, dict):
                    state = item
                elif isinstance(item, Note):
                    yield item
                else:
                    text += item
                    shown = (
                        text if state.get("crisis") else until_stop(text, self.asked.stops, is_whole=False)
                    )
                    if shown != sent:
                        yield shown[len(sent) :]
                        sent = shown
        text = state["messages"][-1].text if state["outcome"] else ""
        text = text if state["crisis"] else until_stop(text, self.asked.stops, is_whole=True)
        if text.startswith(sent) and text != sent:
            yield text[len(sent) :]
        yield await self._end(state, text) if state["outcome"] else End("", state, {}, (0, 0))

    async def _relay(self) -> AsyncGenerator[Event, None]:
        """The screen, then the bot's own model. Only its final text is rewritten."""
        state = {**self._turn, **new_turn()}
        async with aclosing(self._answer(self._turn, **{PART: "screen"})) as events:
            async for event in events:
                if isinstance(event, End) and not event.state["outcome"]:
                    state = event.state
                    continue
                yield event
                if isinstance(event, End):
                    return
        bot = await complete_or_fail(Call(self._bot, self._messages, settings=self.asked.bot_settings()))
        if bot.outcome == "empty" and not bot.tool_calls:
            raise EmptyReplyError("The model gave no text.")
        is_final = bot.outcome == "ok" and not (bot.tool_calls or self.asked.is_structured)
        if not (self._rewrites and is_final and len(bot.text) <= MAX_MESSAGE_CHARACTERS):
            yield bot.text
            yield await self._end(
                state | {"outcome": "ok" if bot.tool_calls else bot.outcome}, bot.text, bot.tool_calls
            )
            return
        async with aclosing(self._answer({**self._turn, "draft": bot.text}, **{PART: "stages"})) as events:
            async for event in events:
                if isinstance(event, End):  # What a screen that only flags has found.
                    flags = {key: state[key] for key in ("crisis", "crisis_level")}
                    event = replace(event, state=event.state | flags, extension=event.extension | flags)
                yield event

    def events(self) -> AsyncGenerator[Event, None]:
        """They end with an End."""
        return (
            self._relay()
            if self._is_relayed
            else self._answer(self._turn, **{REPLY_SETTINGS: self.asked.reply_settings()})
        )
