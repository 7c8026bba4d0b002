"""The points at which a safeguard attaches to a turn."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from pydantic import ConfigDict

from ecn_core.runs.plan import Allowance
from graphs.state import StageRecord
from graphs.turn import RunningTurn
from providers.calls import Call, Completion, Send
from providers.outcomes import Outcome
from stages import Pipeline, Turn

NO_REPLY = (
    "I'm sorry, I couldn't write a reply to that message. Could you tell me about it another way? "
    "If you are in danger, please call your local emergency number."
)
"""Said when the model was filtered, or refused without words, so that a turn never ends in silence."""


def is_dead_end(record: StageRecord) -> bool:
    """Whether a stage gave nothing that a person could use."""
    return record["outcome"] == "filtered" or (record["outcome"] != "ok" and not record["output"])


@dataclass(frozen=True)
class Reply:
    """What is about to be sent, and how its call ended."""

    text: str
    outcome: Outcome = "ok"

    @classmethod
    def of(cls, record: StageRecord) -> "Reply":
        return cls(NO_REPLY if is_dead_end(record) else record["output"], record["outcome"])


class TakeOver(Exception):
    """Raised by a safeguard before the reply has begun: the stages stop, and its `answer` replies."""

    def __init__(self, safeguard: "Safeguard") -> None:
        self.safeguard = safeguard


class Safeguard:
    """Override any of these. Make it a dataclass, and a pipeline file can set its fields.

    Each graph gets a copy, which serves all its conversations at once. Of several safeguards the first is the
    outermost: it is asked first before the turn, and last before sending.

    Attributes:
        name: Its key in a pipeline's `safeguards`, and in the state's. Default: that of its class.
        node: The name of the node that runs `answer`. Default: `name` and `_reply`.
    """

    name: ClassVar[str]
    node: ClassVar[str]
    __pydantic_config__ = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    def __init_subclass__(cls) -> None:
        if getattr(cls, "name", None) in (None, *(base.__name__ for base in cls.__mro__)):
            cls.name = cls.__name__
        if getattr(cls, "node", "_reply").endswith("_reply") and "node" not in vars(cls):
            cls.node = f"{cls.name}_reply"

    def attach(self, pipeline: Pipeline) -> None:
        """When the graph is built. Every stage has its `provider` by now. Raise InputError for a mistake."""

    def load(self) -> None:
        """Slow set-up, in a thread, before the first turn's clock starts."""

    async def before_turn(self, turn: RunningTurn) -> None:
        """Before any stage."""

    def before_writing(self, turn: RunningTurn) -> None:
        """Before each stage or `answer`, whose `query`, `demographics` and `instructions` it may change."""

    async def around_call(self, turn: RunningTurn, call: Call, send: Send) -> Completion:
        """Round every call of the turn, those of judges and other safeguards too."""
        return await send(call)

    async def around_function(self, turn: RunningTurn, run: Callable[[], Awaitable[Any]]) -> Any:
        """Round a stage's `function`."""
        return await run()

    def holds(self, turn: RunningTurn, text: str) -> bool:
        """Whether the reply so far is kept from the stream. Once no safeguard holds it, it all streams.

        By default one that has `before_sending` holds all of it.
        """
        return self.overrides("before_sending")

    async def before_sending(self, turn: RunningTurn, reply: Reply) -> Reply:
        """The reply to send. If `turn.begun`, what has streamed must stay its beginning."""
        return reply

    async def answer(self, turn: RunningTurn) -> Reply:
        """The reply, after this safeguard has raised TakeOver."""
        return Reply(NO_REPLY, "refused")

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        """For a plan: the most that it adds to a turn, whose reply's call can use `reply`."""
        return Allowance()

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Safeguard, method)
