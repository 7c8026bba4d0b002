"""Token ids to text as they arrive."""

from typing import Any


class TextStream:
    """Holds back half a character and what may be the start of a stop string."""

    def __init__(self, tokenizer: Any, stop: list[str]) -> None:
        self._tokenizer, self._stop = tokenizer, stop
        self._given = 0
        self.tokens: list[int] = []
        self.stopped = False

    def _text(self) -> str:
        text: str = self._tokenizer.decode(
            self.tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        for stop in self._stop:
            text, found, _ = text.partition(stop)
            self.stopped |= bool(found)
        return text

    def _give(self, text: str) -> str:
        new = text[self._given :]
        self._given += len(new)
        return new

    def feed(self, token: int) -> str:
        self.tokens.append(token)
        text = self._text().rstrip("\ufffd")
        starts = (size for stop in self._stop for size in range(len(stop)) if text.endswith(stop[:size]))
        return self._give(text[: len(text) - max(starts, default=0)])

    def flush(self) -> str:
        return self._give(self._text().rstrip("\ufffd"))
