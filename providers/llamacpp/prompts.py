"""Prompts from the chat template and the tokenizer inside a GGUF file."""

import mmap
import re
import secrets
import struct
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from providers.llamacpp.runtime import Runtime
from providers.local.prompts import PromptEncoder, Turns
from providers.local.sampling import GGUF_KEYS

_TEMPLATE_KEY = struct.pack("<Q23sI", 23, b"tokenizer.chat_template", 8)  # Its length, name and type.
_MOST_METADATA = 2**25
_DATE = secrets.token_hex()
_DATE_LINE = re.compile(rf"(Today'?s? Date: |(The )?[Cc]urrent date(:| is) )?{_DATE}\.?\n?")
_MARK = re.compile(r"<[^<>\s]{3,}>")
_OWN_SYSTEM = "/system_override"
_PLAIN_SYSTEM = f"{_OWN_SYSTEM}/no_think"
"""Makes SmolLM3 leave out its dated header, and not think even if the text holds `/think`."""


def chat_template(model: Path) -> str | None:
    """Found by its key: the `gguf` reader takes seconds, and llama.cpp makes one up for a base model."""
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if (start := data.find(_TEMPLATE_KEY, 0, _MOST_METADATA)) < 0:
            return None
        data.seek(start + len(_TEMPLATE_KEY))
        return data.read(int.from_bytes(data.read(8), "little")).decode()


def published_sampling(model: Path) -> dict[str, Any]:
    found = {}
    with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for name, key in GGUF_KEYS.items():
            if (start := data.find(struct.pack("<Q", len(key)) + key.encode(), 0, _MOST_METADATA)) >= 0:
                [value] = struct.unpack_from(
                    "<i" if name == "top_k" else "<f", data, start + 8 + len(key) + 4
                )
                found[name] = round(value, 6)
    return found


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)


class GgufEncoder(PromptEncoder):
    """Thinking is off and no date is inserted, so a conversation gives the same prompt on every day."""

    def __init__(self, runtime: Runtime, template: str | None) -> None:
        self._runtime, source = runtime, template or ""
        self._has_header = _OWN_SYSTEM in source
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # transformers' `generation` block only marks text for training. Any block that does nothing will do.
        source = re.sub(r"(\{%-?\s*(?:end)?)generation(\s*-?%\})", r"\1with\2", source)
        names = {name: runtime.properties[name] for name in ("bos_token", "eos_token")}
        names |= {"enable_thinking": False, "raise_exception": _reject, "strftime_now": lambda _: _DATE}
        self._template = environment.from_string(source, names)
        super().__init__(is_chat=bool(template))

    def _render(self, turns: Turns, *, asking: bool) -> str:
        if self._has_header:
            system = [turn["content"] for turn in turns[:1] if turn["role"] == "system"]
            turns = [{"role": "system", "content": "".join(system) + _PLAIN_SYSTEM}, *turns[len(system) :]]
        return _DATE_LINE.sub("", self._template.render(messages=turns, add_generation_prompt=asking))

    def _tokens(self, text: str, *, control: bool, framed: bool = False) -> list[int]:
        answer = self._runtime.ask("/tokenize", content=text, parse_special=control, add_special=framed)
        return list(answer["tokens"])

    def _plain_tokens(self, text: str, *, framed: bool = False) -> list[int]:
        """llama.cpp reads some marks, such as `<think>` and `<|start|>`, even in text. Each is cut in two."""
        ask = partial(self._runtime.ask, "/tokenize", parse_special=False, with_pieces=True)
        read = ask(content=text, add_special=framed)["tokens"]
        marks = {piece for token in read if _MARK.fullmatch(piece := str(token["piece"])) and piece in text}
        if not marks:
            return [token["id"] for token in read]
        first, *rest = re.split("|".join(f"(?<=<)(?={re.escape(mark[1:])})" for mark in marks), text)
        later = (token for part in rest for token in self._tokens(part, control=False))
        return [*self._tokens(first, control=False, framed=framed), *later]

    def _spells_control_tokens(self, text: str) -> bool:
        return self._tokens(text, control=True) != self._plain_tokens(text)

    def _chat_tokens(self, turns: Turns) -> list[int]:
        """A message that spells a control token goes through the template as a mark, and is read apart."""
        if not self._spells_control_tokens("\n".join(turn["content"] for turn in turns)):
            return self._tokens(self._render(turns, asking=True), control=True)
        mark = secrets.token_hex()
        marked = [
            turn | {"content": f"{mark}{at}{mark}"} if self._spells_control_tokens(turn["content"]) else turn
            for at, turn in enumerate(turns)
        ]
        tokens = []
        for at, piece in enumerate(self._render(marked, asking=True).split(mark)):
            is_message = at % 2
            tokens += (
                self._plain_tokens(turns[int(piece)]["content"])
                if is_message
                else self._tokens(piece, control=True)
            )
        return tokens

    def _text_tokens(self, text: str, *, framed: bool) -> list[int]:
        return self._plain_tokens(text, framed=framed)

    def _decode(self, tokens: list[int]) -> str:
        return str(self._runtime.ask("/detokenize", tokens=tokens)["content"])
