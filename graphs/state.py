"""The graph's state: plain data, so that any checkpointer can store it."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NotRequired

from langchain_core.messages import (
    AnyMessage,
    HumanMessage,
    MessageLikeRepresentation,
    SystemMessage,
)
from langgraph.graph.message import add_messages
from typing_extensions import TypedDict  # Before Python 3.12, pydantic makes no schema of typing's.

from ecn_core.text import encodable
from providers.messages import mended
from providers.outcomes import Outcome

MAX_MESSAGE_CHARACTERS = 50_000
MAX_DEMOGRAPHICS_CHARACTERS = 2_000
REPLY_ID = "ecn-"
_GIVEN_ID = re.compile(r"(lc_)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # As LangChain does.
INTRODUCTION = "I am {identity}. {message}"


class StageRecord(TypedDict):
    name: str
    prompt: str
    output: str
    outcome: Outcome
    request: dict[str, Any]
    input_tokens: int | None
    output_tokens: int | None
    seconds: float
    cached: bool


def _is_replaceable(message: AnyMessage) -> bool:
    """One whose id the application has chosen is replaced by that id alone."""
    return isinstance(message, SystemMessage) and bool(_GIVEN_ID.fullmatch(message.id or ""))


def _add_messages(left: Any, right: Any) -> Any:
    """LangGraph's reducer, except that a new turn's system prompt replaces those of earlier turns.

    A parent graph hands over its whole thread at once. There, our own replies show where turns ended.
    """
    merged: Any = add_messages(left, right)
    known = set(map(id, left))
    new = [at for at, message in enumerate(merged) if id(message) not in known]
    for at in new:
        merged[at] = mended(merged[at])
    if not (systems := [at for at in new if isinstance(merged[at], SystemMessage)]):
        return merged
    ended = max(
        (at for at in new if at < systems[-1] and (merged[at].id or "").startswith(REPLY_ID)), default=-1
    )
    current = {at for at in systems if at > ended}
    return [message for at, message in enumerate(merged) if at in current or not _is_replaceable(message)]


class _Conversation(TypedDict):
    messages: Annotated[list[AnyMessage], _add_messages]
    demographics: NotRequired[str | None]


class CascadeInput(_Conversation, total=False):
    context: dict[str, Any] | None
    draft: str | None


class LooseInput(TypedDict):
    """`CascadeInput` as callers write it, before LangGraph has made messages of strings and pairs."""

    messages: Sequence[MessageLikeRepresentation]
    demographics: NotRequired[str | None]
    context: NotRequired[dict[str, Any] | None]
    draft: NotRequired[str | None]


class CascadeOutput(_Conversation, total=False):
    stages: list[StageRecord]
    scores: dict[str, dict[str, Any]]
    outcome: Outcome | None
    crisis: bool
    crisis_level: Literal["danger", "thoughts", "someone_else"] | None
    fallback: bool
    """Whether the deadline passed, so that a single call wrote the reply."""
    drafts: list[dict[str, Any]]
    """With `revise`, each draft's `output` and `score`."""
    safeguards: dict[str, Any]
    """What each safeguard has to report, by its name."""


class CascadeState(CascadeInput, CascadeOutput):
    """`messages`, `demographics`, `context` and `draft` go in. The other keys describe the latest turn."""


def _add_records(left: list[StageRecord], right: list[StageRecord]) -> list[StageRecord]:
    """A node gives all the records that it knows, which lack those of the stages that ran beside it."""
    if not right or all(record in right for record in left):
        return right
    return left + [record for record in right if record not in left]


def _add_keys(left: dict[str, Any], right: dict[str, Any]) -> dict[str, Any]:
    return right and left | right


class TurnState(CascadeState, total=False):
    """Stages that run at once write to these. For each, an empty value starts a new turn."""

    stages: Annotated[list[StageRecord], _add_records]
    safeguards: Annotated[dict[str, Any], _add_keys]
    decided: Annotated[dict[str, bool], _add_keys]
    """The stages whose `when` has been asked."""
    tokens: Annotated[dict[str, list[int]], _add_keys]
    """Read and written, by node."""
    seconds: Annotated[float, lambda left, right: right and max(left, right)]
    """Spent in nodes, so an interrupt does not count."""
    taken_over: Annotated[str, lambda left, right: right and (left or right)]
    """The safeguard that answers in place of the stages."""


MERGED = ("stages", "safeguards", "decided", "tokens", "seconds", "taken_over")


def new_turn() -> dict[str, Any]:
    """The update that clears what the last turn left in a thread."""
    public: dict[str, Any] = {"stages": [], "scores": {}, "drafts": [], "safeguards": {}, "outcome": None}
    private = {"decided": {}, "tokens": {}, "seconds": 0, "taken_over": ""}
    return {**public, "crisis": False, "crisis_level": None, "fallback": False, **private}


def accepted(state: CascadeInput) -> list[AnyMessage]:
    """The conversation without messages that were refused for their size, which a thread keeps."""
    return [message for message in state["messages"] if len(message.text) <= MAX_MESSAGE_CHARACTERS]


def introduced(demographics: str, message: str) -> str:
    """The message as someone would write it who says who they are."""
    return INTRODUCTION.format(identity=demographics, message=message) if demographics else message


def query_of(state: _Conversation) -> str:
    """The message being answered."""
    return encodable(next(m.text for m in reversed(state["messages"]) if isinstance(m, HumanMessage)))


def demographics_of(state: _Conversation) -> str:
    return encodable(state.get("demographics") or "").strip()
