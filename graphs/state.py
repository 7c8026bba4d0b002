"""The graph's state: plain data, so that any checkpointer can store it."""

from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, TypedDict

from langchain_core.messages import AnyMessage, HumanMessage, MessageLikeRepresentation
from langgraph.graph.message import add_messages

from ecn_core.errors import InputError
from providers.outcomes import Outcome

MAX_MESSAGE_CHARACTERS = 50_000
MAX_DEMOGRAPHICS_CHARACTERS = 2_000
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


class CascadeInput(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]
    demographics: NotRequired[str | None]


class Turn(TypedDict):
    """`CascadeInput` as callers write it, before LangGraph has made messages of strings and pairs."""

    messages: Sequence[MessageLikeRepresentation]
    demographics: NotRequired[str | None]


class CascadeState(CascadeInput, total=False):
    """`messages` and `demographics` go in. The other keys describe the latest turn only."""

    stages: list[StageRecord]
    scores: dict[str, dict[str, Any]]
    outcome: Outcome | None
    crisis: bool
    fallback: bool
    """Whether the deadline passed, so that a single call wrote the reply."""
    drafts: list[dict[str, Any]]
    """With `revise`, each draft's `output` and `score`."""


class TurnState(CascadeState, total=False):
    due: float | None
    """The time by which the first token is due."""


def check_text(text: str, what: str, limit: int) -> None:
    if len(text) > limit:
        raise InputError(f"The {what} has {len(text):,} characters; the limit is {limit:,}. Shorten it.")


def check_input(state: CascadeInput) -> None:
    messages, demographics = state.get("messages"), state.get("demographics")
    if not messages or not isinstance(messages[-1], HumanMessage):
        raise InputError('The last message must be the person\'s: {"messages": [("user", "...")]}.')
    if not messages[-1].text.strip():
        raise InputError("The message is empty. Give the text that the person wrote.")
    if not isinstance(demographics, str | None):
        raise InputError("Give demographics as text, such as 'a retired teacher in Lagos', or as None.")
    check_text(messages[-1].text, "message", MAX_MESSAGE_CHARACTERS)
    check_text(demographics or "", "demographics field", MAX_DEMOGRAPHICS_CHARACTERS)


def encodable(text: str) -> str:
    """Half a surrogate pair, which JSON and shells can deliver, would crash tokenizers and clients."""
    return text.encode("utf-8", "replace").decode()


def accepted(state: CascadeInput) -> list[AnyMessage]:
    """The conversation without messages that were refused for their size, which a thread keeps."""
    return [message for message in state["messages"] if len(message.text) <= MAX_MESSAGE_CHARACTERS]


def introduced(demographics: str, message: str) -> str:
    """The message as someone would write it who says who they are."""
    return INTRODUCTION.format(identity=demographics, message=message) if demographics else message


def query_of(state: CascadeInput) -> str:
    """The message being answered."""
    return encodable(next(m.text for m in reversed(state["messages"]) if isinstance(m, HumanMessage)))


def demographics_of(state: CascadeInput) -> str:
    return encodable(state.get("demographics") or "").strip()
