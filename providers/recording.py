"""A provider that replays a real model's replies from a file, or records them there."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from difflib import SequenceMatcher, unified_diff
from pathlib import Path
from typing import Any, Self

import yaml
from langchain_core.messages import AIMessageChunk, BaseMessage, convert_to_openai_messages
from pydantic import BaseModel, Field, PrivateAttr, ValidationError

from ecn_core.errors import InputError, check_format, explain
from ecn_core.files import decode, read_bytes, write_text
from ecn_core.runs.folder import digest
from providers.base import Chunks, Provider, last_chunk
from providers.calls import Call, complete_or_fail
from providers.errors import ProviderError
from providers.switch import permitting
from providers.testing import FakeProvider, RecordedCall

FORMAT = 1

# Whatever else is bound to a model may be a key or a header.
_SETTINGS = ("temperature", "top_p", "max_tokens", "stop", "seed", "response_format", "tools", "tool_choice")
_FINISHES = {"cut_off": "length", "filtered": "content_filter", "refused": "refusal"}
_GIVEN_UP = "given_up"
_HOW = "Run pytest with --ecn-record to ask the real model."


class Exchange(BaseModel):
    messages: list[dict[str, Any]]
    settings: dict[str, Any] = {}
    reply: str = ""
    tool_calls: list[dict[str, Any]] = []
    outcome: str = "ok"
    tokens: tuple[int, int] = (0, 0)

    def asked(self) -> str:
        return _written(self.model_dump(include={"messages", "settings"}))


class Tape(BaseModel):
    version: int
    model: str = ""
    baselines: dict[str, dict[str, str]] = {}
    """For each pipeline, by message: the replies that later ones must be no worse than."""
    calls: list[Exchange] = []


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        return self.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _written(data: Any) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def _read(path: Path) -> Tape:
    if not path.exists():
        return Tape(version=FORMAT)
    try:
        tape = Tape.model_validate(yaml.safe_load(decode(read_bytes(path), path)))
    except (yaml.YAMLError, ValidationError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else " ".join(str(error).split())
        raise InputError(f"{path} is damaged ({cause}). Restore it, or delete it and record again.") from None
    check_format(path, tape.version, FORMAT)
    return tape


def _question(messages: list[BaseMessage], settings: Mapping[str, Any]) -> Exchange:
    """An image is kept as a hash."""
    kept = {name: settings[name] for name in _SETTINGS if settings.get(name) is not None}
    text = json.dumps({"messages": convert_to_openai_messages(messages), "settings": kept})
    return Exchange.model_validate_json(re.sub(r"(?<=;base64,)[\w+/=]+", lambda data: digest(data[0]), text))


class Recording(FakeProvider):
    """Calls are found by their prompt and settings, so their order does not matter.

    Attributes:
        source: The real model. Without one nothing is sent.
        missed: For each call that the file lacks, a diff against the nearest that it has.
        has_passed: Only then does a new recording drop the calls that were not made again.
    """

    path: Path
    source: Provider | None = Field(default=None, repr=False)
    missed: list[str] = Field(default_factory=list, repr=False)
    has_passed: bool = False

    _tape: Tape = PrivateAttr()
    _new: list[Exchange] = PrivateAttr(default_factory=list)
    _asked: Counter[str] = PrivateAttr(default_factory=Counter)

    @classmethod
    @contextmanager
    def of(cls, path: Path, source: Provider | None) -> Iterator[Self]:
        """With a `source`, the file is written at the end."""
        timeout = source.timeout if source else 120
        recording = cls(model="recording", path=path, source=source, max_retries=0, timeout=timeout)
        recording._tape = _read(path)
        with permitting(source.label, source.model) if source else nullcontext():
            yield recording
        recording._save()

    def _save(self) -> None:
        if not (self.source and self._new):
            return
        again = {call.asked() for call in self._new}
        kept = [call for call in self._tape.calls if not (self.has_passed or call.asked() in again)]
        calls = sorted([*self._new, *kept], key=Exchange.asked)  # So that a diff shows only what changed.
        tape = self._tape.model_copy(update={"model": self.source.label, "calls": calls})
        write_text(self.path, _written(tape.model_dump(mode="json", exclude_defaults=True)))

    def baseline(self, pipeline: str, replies: Mapping[str, str]) -> dict[str, str]:
        """The first replies that were recorded for these messages, which may be `replies` themselves."""
        known = self._tape.baselines.setdefault(pipeline, {})
        for message, reply in replies.items():
            if message not in known and not self.source:
                raise InputError(f"{self.path} has no reply of '{pipeline}' to {message!r}. {_HOW}")
            known.setdefault(message, reply)
        return {message: known[message] for message in replies}

    def _replayed(self, question: Exchange) -> Exchange:
        asked = question.asked()
        if same := [
            c for c in self._tape.calls if (c.messages, c.settings) == (question.messages, question.settings)
        ]:
            self._asked[asked] += 1
            return same[(self._asked[asked] - 1) % len(same)]
        if recorded := [call.asked() for call in self._tape.calls]:
            nearest = max(
                recorded, key=lambda text: SequenceMatcher(None, text.split(), asked.split()).ratio()
            )
            lines = unified_diff(nearest.splitlines(), asked.splitlines(), "recorded", "asked", lineterm="")
            self.missed.append("\n".join([f"This prompt is not in {self.path}. {_HOW}", *lines]))
        else:
            self.missed.append(f"Nothing is recorded in {self.path}. {_HOW}")
        raise ProviderError(self.missed[-1])

    def _settings(self, defaults: Mapping[str, Any], bound: Mapping[str, Any], asked: Any) -> dict[str, Any]:
        return {"defaults": defaults, "own": super()._settings({}, bound, asked)}

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        both = {**settings["defaults"], **settings["own"]}
        self.calls.append(RecordedCall(messages, both))
        call = _question(messages, both)
        if self.source:
            if both.get("tools") and not self.source.takes_tools:
                raise ProviderError(f"{self.source.label} takes no tools. Set ECN_PROVIDER to one that does.")
            try:
                real = await complete_or_fail(
                    Call(self.source, messages, settings["defaults"], settings["own"])
                )
            except asyncio.CancelledError:
                self._new.append(call.model_copy(update={"outcome": _GIVEN_UP}))
                raise
            call.reply, call.tool_calls, call.outcome = real.text, list(real.tool_calls), real.outcome
            call.tokens = real.input_tokens or 0, real.output_tokens or 0
            self._new.append(call)
        elif (call := self._replayed(call)).outcome == _GIVEN_UP:
            await asyncio.Event().wait()  # Until the same deadline passes again.
        for piece in re.findall(r"\s*\S+|\s+", call.reply) if stream else [call.reply]:
            yield AIMessageChunk(content=piece)
        for at, tool in enumerate(call.tool_calls):
            made = {"name": tool["function"]["name"], "args": tool["function"]["arguments"], "id": tool["id"]}
            yield AIMessageChunk(content="", tool_call_chunks=[{**made, "index": at}])
        finish = "tool_calls" if call.tool_calls else _FINISHES.get(call.outcome, "stop")
        yield last_chunk(finish, {"model": self.model, **call.settings}, *call.tokens)
