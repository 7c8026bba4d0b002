"""Keep a model's thought from the person: `<think>` blocks, and the channels of gpt-oss."""

import re

from ecn_core.text import encodable

OPEN, _CLOSE = "<think>", "</think>"
_THOUGHT = re.compile(rf"{OPEN}.*?(?:{_CLOSE}|\Z)", re.DOTALL)
# A server that drops control tokens leaves `analysisThey are sad.assistantfinalI am sorry.`
_CHANNELS = re.compile(
    r"\s*(?:<\|channel\|>|<\|start\|>assistant|(?:assistant)?analysis(?=[A-Z])|assistantfinal)"
)
_FINAL = re.compile(r"<\|channel\|>final<\|message\|>|assistantfinal")
_TAGS = (OPEN, _CLOSE, "<|channel|>", "<|start|>assistant", "<|return|>", "<|end|>")
_OPENINGS = ("analysis", "assistantanalysis", "assistantfinal")
_LONGEST_MARK = 40


def was_opened_before(text: str) -> bool:
    """Whether the text closes a `<think>` block that a chat template opened."""
    return _CLOSE in text and OPEN not in text


def visible(text: str) -> str:
    """Without thought, also that which is unclosed or which the chat template opened."""
    if _CHANNELS.match(text):
        _, *finals = _FINAL.split(text)
        text = re.split(r"<\|(?:return|end)\|>", finals[-1])[0] if finals else ""
    return encodable(_THOUGHT.sub("", text).rpartition(_CLOSE)[2].strip())


class VisibleStream:
    """`visible` for text that arrives in pieces. It reads all the text again only at a tag."""

    def __init__(self) -> None:
        self._text, self._waiting, self._hidden = "", "", False
        self.shown = ""

    def feed(self, piece: str) -> bool:
        """Whether `shown` has changed. Space, half an emoji, and what may start a tag have to wait."""
        self._text += piece
        before, recent = self.shown, self._text[-len(piece) - _LONGEST_MARK :]
        _, bracket, tail = recent.rpartition("<")
        undecided = (
            len(bracket + tail)
            if bracket and any(tag.startswith(f"<{tail}") and tag != f"<{tail}" for tag in _TAGS)
            else 0
        )
        undecided = undecided or int("\ud800" <= recent[-1:] <= "\udbff")
        if len(self._text) < _LONGEST_MARK and any(word.startswith(self._text.strip()) for word in _OPENINGS):
            return False
        if self._hidden and not (_CLOSE in recent or _FINAL.search(recent)):
            return False
        if self.shown and not (undecided or self._hidden or "<" in recent or encodable(recent) is not recent):
            text = self._waiting + piece
            self.shown += text.rstrip()
        else:
            text = self._text[: len(self._text) - undecided]
            self.shown = visible(text)
            self._hidden = text.rfind(OPEN) > text.rfind(_CLOSE) or bool(
                _CHANNELS.match(text) and not _FINAL.search(text)
            )
        self._waiting = text[len(text.rstrip()) :]
        return self.shown != before
