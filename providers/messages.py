"""Messages as every server and chat template can take them."""

import json
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from ecn_core.text import encodable

TOOL_CALLS_AS_SENT = "tool_calls_as_sent"

_OPENING = "(The conversation begins.)"


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or part.get("type") == "text"


def text_of(message: BaseMessage) -> str:
    """LangChain's own `text` would glue the last word of one part to the first of the next."""
    parts = [message.content] if isinstance(message.content, str) else filter(_is_text, message.content)
    return encodable("\n".join(part if isinstance(part, str) else part.get("text", "") for part in parts))


def attachments(message: BaseMessage) -> list[Any]:
    """The parts that are not text, such as images."""
    return (
        [] if isinstance(message.content, str) else [part for part in message.content if not _is_text(part)]
    )


def tool_calls_of(message: AIMessage) -> list[dict[str, Any]]:
    """In OpenAI's form."""
    return message.additional_kwargs.get(TOOL_CALLS_AS_SENT) or [
        {
            "id": c["id"],
            "type": "function",
            "function": {"name": c["name"], "arguments": json.dumps(c["args"])},
        }
        for c in message.tool_calls
    ]


def with_attachments(text: str, parts: list[Any]) -> HumanMessage:
    return HumanMessage(
        [*([{"type": "text", "text": text}] if text.strip() else []), *parts] if parts else text
    )


def mended(message: BaseMessage) -> BaseMessage:
    """With its text in one piece, and no half emoji. Parts that carry more, such as a cache mark, stay."""
    if isinstance(message.content, str):
        whole = encodable(message.content)
        return message if whole is message.content else message.model_copy(update={"content": whole})
    if message.type != "human":
        return message
    return message.model_copy(
        update={"content": with_attachments(text_of(message), attachments(message)).content}
    )


def _only_speaks(message: BaseMessage) -> bool:
    return message.type in ("human", "ai") and not any(
        getattr(message, name, None) for name in ("tool_calls", "invalid_tool_calls")
    )


def sendable(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """No role twice in a row, as after a turn that failed: many templates demand that they alternate."""
    turns: list[BaseMessage] = []
    for message in map(mended, messages):
        if turns and turns[-1].type == message.type and _only_speaks(turns[-1]) and _only_speaks(message):
            both = (turns.pop(), message)
            joined = with_attachments(
                "\n\n".join(map(text_of, both)), [p for m in both for p in attachments(m)]
            )
            message = message.model_copy(update={"content": joined.content})
        turns.append(message)
    return turns


def user_first(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    """For a template that refuses a conversation which the bot has opened."""
    first = next((at for at, message in enumerate(messages) if message.type != "system"), 0)
    opening = [HumanMessage(_OPENING)] if messages[first].type == "ai" else []
    return [*messages[:first], *opening, *messages[first:]]
