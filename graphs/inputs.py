"""Refuse a turn that cannot be answered, before any call."""

from collections.abc import Iterable

from langchain_core.messages import HumanMessage

from ecn_core.errors import InputError, suggest
from graphs.state import MAX_DEMOGRAPHICS_CHARACTERS, MAX_MESSAGE_CHARACTERS, CascadeInput, TurnState
from providers.messages import attachments
from stages import Pipeline, Turn
from stages.placeholders import value_of

_OTHER_NAMES = {
    "messages": (
        "history",
        "chat_history",
        "conversation",
        "query",
        "input",
        "message",
        "question",
        "system",
    ),
    "demographics": ("persona", "identity"),
}


def check_text(text: str, what: str, limit: int) -> None:
    if len(text) > limit:
        raise InputError(f"The {what} has {len(text):,} characters; the limit is {limit:,}. Shorten it.")


def check_input(state: CascadeInput) -> None:
    messages, demographics = state.get("messages"), state.get("demographics")
    if not messages or not isinstance(messages[-1], HumanMessage):
        raise InputError('The last message must be the person\'s: {"messages": [("user", "...")]}.')
    if not messages[-1].text.strip() and not attachments(messages[-1]):
        raise InputError("The message is empty. Give the text that the person wrote.")
    if not isinstance(demographics, str | None):
        raise InputError("Give demographics as text, such as 'a retired teacher in Lagos', or as None.")
    check_text(messages[-1].text, "message", MAX_MESSAGE_CHARACTERS)
    check_text(demographics or "", "demographics field", MAX_DEMOGRAPHICS_CHARACTERS)


def check_keys(keys: Iterable[str]) -> None:
    """LangGraph would drop an unknown key without a word."""
    for key in keys:
        if key not in TurnState.__annotations__:
            meant = next(
                (f"Put it into '{own}'. " for own, others in _OTHER_NAMES.items() if key in others), ""
            )
            raise InputError(
                f"The graph takes no key '{key}'. {meant}{suggest(str(key), CascadeInput.__annotations__)} "
                "Your own values go into 'context'."
            )


def check_turn(
    pipeline: Pipeline, state: CascadeInput, *, for_stages: bool = True, embedded: bool = False
) -> None:
    """`embedded` in a parent graph, whose `draft` or `context` may be meant for another node."""
    check_input(state)
    if not for_stages:
        return
    draft, context = state.get("draft"), state.get("context") or {}
    slots = {slot for stage in pipeline.stages if not stage.when for slot in stage.slots}
    if "draft" in slots and not (isinstance(draft, str) and draft.strip()):
        raise InputError(f"'{pipeline.name}' improves a draft. Give its text as `draft`, or with --draft.")
    if not embedded:
        if draft and not pipeline.reads("draft"):
            raise InputError(f"'{pipeline.name}' would ignore the draft. Use the pipeline ecn-rewrite.")
        if not isinstance(context, dict):
            raise InputError('Give context as a dict, such as {"plan": "gold"}.')
    check_text(str(draft or ""), "draft", MAX_MESSAGE_CHARACTERS)
    known = Turn("", context=(pipeline.context or {}) | (context if isinstance(context, dict) else {}))
    for slot in sorted(slot for slot in slots if slot.startswith("context.")):
        value_of(slot, known)
    writers = (
        stage for at, stage in enumerate(pipeline.stages) if pipeline.may_write(at) and not stage.function
    )
    blind = next((stage.provider for stage in writers if not stage.provider.takes_images), None)
    if blind and attachments(state["messages"][-1]):
        raise InputError(
            f"{blind.label} reads only text. Leave out the image or file, or use a model that sees."
        )
