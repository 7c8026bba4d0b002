"""Chat messages to token ids, for the providers that run in this process."""

import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from jinja2 import TemplateError
from langchain_core.messages import BaseMessage, convert_to_openai_messages

from providers.errors import CallError, ContextError
from providers.local.continuations import Continuations
from providers.messages import user_first
from providers.probabilities import Prompt

_MARKER = "a9f3-system-marker"
_LEAST_ROOM = 16
_WHOLE_REPLY = 1024  # Tokens. Left to itself, the default model often writes over 512.
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
_DAY = datetime(2025, 1, 1)


Turns = list[dict[str, str]]


class PromptEncoder(ABC):
    """Applies the model's chat template. Control tokens inside a message stay text."""

    def __init__(self, *, is_chat: bool) -> None:
        self.is_chat = is_chat
        self.stop = [] if self.is_chat else ["\nUser:"]
        """Where a base model starts to write the other side of the transcript."""
        self._takes_system = self.is_chat and self._keeps_system_text()
        self._continuations: dict[tuple[tuple[str, ...], bool], Continuations] = {}
        self._lock = threading.Lock()  # Encoding switches settings on a shared Rust tokenizer.

    @abstractmethod
    def _render(self, turns: Turns, *, asking: bool) -> str:
        """The template's text, which with `asking` ends where the reply begins."""

    @abstractmethod
    def _chat_tokens(self, turns: Turns) -> list[int]: ...

    @abstractmethod
    def _text_tokens(self, text: str, *, framed: bool) -> list[int]:
        """`framed` adds the start token, for a model that expects one."""

    @abstractmethod
    def _decode(self, tokens: list[int]) -> str: ...

    def _keeps_system_text(self) -> bool:
        turns = [{"role": "system", "content": _MARKER}, {"role": "user", "content": "Hello"}]
        try:
            return _MARKER in self._render(turns, asking=False)
        except TemplateError:
            return False

    def _turns(self, messages: Sequence[BaseMessage]) -> Turns:
        """Turns that strict templates accept: no role twice in a row, and a system role only if known."""
        turns: Turns = []
        for message, plain in zip(messages, convert_to_openai_messages(list(messages)), strict=True):
            role = "system" if plain["role"] == "developer" else plain["role"]
            if role == "system" and self.is_chat and not self._takes_system:
                role = "user"
            if turns and turns[-1]["role"] == role:
                turns[-1]["content"] += f"\n\n{message.text}"
            else:
                turns.append({"role": role, "content": str(message.text)})
        return turns

    def opening(self, prompt: list[int]) -> str:
        """`<think>` if the template has opened it, so that the reasoning that follows is known as such."""
        return "<think>" if self._decode(prompt[-12:]).rstrip().endswith("<think>") else ""

    @cached_property
    def _lead(self) -> str:
        """The space that stands between the end of a prompt and the first word of its reply, if any."""
        if not self.is_chat:
            return " "
        turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _MARKER}]
        asked = self._render(turns[:1], asking=True)
        answered = self._render(turns, asking=False)
        return " " if answered.startswith(f"{asked} {_MARKER}") else ""

    def continuation(self, text: str, *, of_reply: bool) -> list[int]:
        """Tokenised after a colon, since at the start of a text some tokenizers add a space."""
        with self._lock:
            encode = partial(self._text_tokens, framed=False)
            text, colon = self._lead + text if of_reply else text, encode(":")
            tokens = encode(f":{text}")
            return tokens[len(colon) :] if tokens[: len(colon)] == colon else encode(text)

    def continuations(self, texts: tuple[str, ...], *, of_reply: bool) -> Continuations:
        if (found := self._continuations.get((texts, of_reply))) is None:
            found = Continuations([self.continuation(text, of_reply=of_reply) for text in texts])
            self._continuations = {(texts, of_reply): found}
        return found

    def encode(self, prompt: Prompt) -> list[int]:
        """A base model continues a lone user message as it is, and gets anything longer as a transcript."""
        if isinstance(prompt, str):
            with self._lock:
                return self._text_tokens(prompt, framed=True)
        turns = self._turns(prompt)
        with self._lock:
            if not self.is_chat:
                return self._text_tokens(_transcript(turns), framed=True)
            try:
                return self._chat_tokens(turns)
            except (TemplateError, ValueError) as error:
                if user_first(prompt) == list(prompt):
                    raise CallError(f"The model's chat template rejects these messages: {error}.") from error
        return self.encode(user_first(prompt))

    def encode_all(self, prompts: Sequence[Prompt], context: int | None, model: str) -> list[list[int]]:
        """Prompts that leave room for a short continuation."""
        encoded = [self.encode(prompt) for prompt in prompts]
        for tokens in encoded:
            token_budget(len(tokens), _LEAST_ROOM, context, model)
        return encoded


def with_fixed_date(tokenizer: Any) -> Any:
    """So that a prompt is the same on every day, and in training as in serving."""
    if isinstance(tokenizer.chat_template, str):
        tokenizer.chat_template = _TODAY.sub(
            lambda call: repr(_DAY.strftime(call[2])), tokenizer.chat_template
        )
    return tokenizer


class TransformersEncoder(PromptEncoder):
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = with_fixed_date(tokenizer)
        super().__init__(is_chat=bool(tokenizer.chat_template))

    def _render(self, turns: Turns, *, asking: bool) -> str:
        return str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=asking))

    @cached_property
    def end_of_reply(self) -> list[int]:
        """The token with which a chat model ends its turn, which need not be its end of text."""
        if not self.is_chat:
            return []
        turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": _MARKER}]
        after = self._render(turns, asking=False).partition(_MARKER)[2].strip()
        return list(self.tokenizer(after, add_special_tokens=False).input_ids[:1])

    def _chat_tokens(self, turns: Turns) -> list[int]:
        encoded = self.tokenizer.apply_chat_template(
            turns,
            add_generation_prompt=True,
            sanitize_control_tokens=True,
            enable_thinking=False,
            tokenizer_kwargs={"verbose": False},
        )
        return list(encoded["input_ids"])

    def _text_tokens(self, text: str, *, framed: bool) -> list[int]:
        encoded = self.tokenizer(text, add_special_tokens=framed, split_special_tokens=True, verbose=False)
        return list(encoded.input_ids)

    def _decode(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, clean_up_tokenization_spaces=False))


def _transcript(turns: Turns) -> str:
    if [turn["role"] for turn in turns] == ["user"]:
        return turns[0]["content"]
    lines = [
        turn["content"] if turn["role"] == "system" else f"{turn['role'].title()}: {turn['content']}"
        for turn in turns
    ]
    return "\n".join([*lines, "Assistant:"])


def token_budget(prompt_tokens: int, asked: int | None, context: int | None, model: str) -> int:
    """`asked`, or what the context leaves of it. A prompt is never cut."""
    asked = _WHOLE_REPLY if asked is None else asked
    if not prompt_tokens:
        raise CallError(f"The prompt for {model} is empty. Give it some text.")
    room = context - prompt_tokens if context else asked
    if room < min(asked, _LEAST_ROOM):
        raise ContextError(
            f"The prompt has {prompt_tokens} tokens, which leaves no room to reply in the {context}-token "
            f"context of {model}. Shorten the message, lower --max-tokens, or use a longer context."
        )
    return min(asked, room)
