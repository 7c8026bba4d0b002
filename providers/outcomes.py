"""What became of a call, and the part of its text that a person may see."""

import re
from typing import Literal

from langchain_core.messages import BaseMessage

Outcome = Literal["ok", "cut_off", "refused", "filtered", "empty"]

_FINISH: dict[str, Outcome] = {
    "length": "cut_off",
    "max_tokens": "cut_off",
    "repetition": "cut_off",
    "content_filter": "filtered",
    "safety": "filtered",
    "refusal": "refused",
}
_REFUSAL = re.compile(
    r"\bI(?:'m| am)? (?:can(?:no|')t|won't|will not|unable to|not able to|must decline to) "
    r"(?:help(?: you)?(?: (?:with|on)(?! the \w+, but)| here|[.,])|assist|comply|fulfill?"
    r"|engage|continue with|answer that|do that(?! for you)|"
    r"role-?play|provide (?:the help|that|this|assistance|a response))",
    re.IGNORECASE,
)
_REFUSAL_WORDS = 60
_OPEN, _CLOSE = "<think>", "</think>"
_THOUGHT = re.compile(rf"{_OPEN}.*?(?:{_CLOSE}|\Z)", re.DOTALL)


def was_opened_before(text: str) -> bool:
    """Whether the text closes a `<think>` block that a chat template opened."""
    return _CLOSE in text and _OPEN not in text


def visible(text: str) -> str:
    """Text without `<think>` blocks, also unclosed ones and those that the chat template opened."""
    return _THOUGHT.sub("", text).rpartition(_CLOSE)[2].strip()


class VisibleStream:
    """`visible` for text that arrives in pieces."""

    def __init__(self) -> None:
        self._text = ""
        self.shown = ""

    def feed(self, piece: str) -> str:
        """What can be shown now. Space, and what may be the start of a tag, wait for the next piece."""
        self._text += piece
        head, bracket, tail = self._text.rpartition("<")
        undecided = bracket and any(
            tag.startswith(f"<{tail}") and tag != f"<{tail}" for tag in (_OPEN, _CLOSE)
        )
        text = visible(head if undecided else self._text)
        new = text[len(self.shown) :] if text.startswith(self.shown) else text
        self.shown = text
        return new


def outcome_of(message: BaseMessage, text: str) -> Outcome:
    """A refusal in prose is a short English reply that declines; a long one is taken to help anyway."""
    metadata = message.response_metadata
    keys = ("normalized_finish_reason", "finish_reason", "stop_reason", "done_reason")
    reasons = [str(metadata.get(key)).lower() for key in keys]
    finish: Outcome = next((_FINISH[reason] for reason in reasons if reason in _FINISH), "ok")
    if finish == "filtered":
        return finish
    unquoted = re.sub(r'["“][^"”]*["”]', "", text.replace("\u2019", "'"))
    declines = len(text.split()) <= _REFUSAL_WORDS and _REFUSAL.search(unquoted)
    if finish == "refused" or declines or message.additional_kwargs.get("refusal"):
        return "refused"
    return finish if text else "empty"
