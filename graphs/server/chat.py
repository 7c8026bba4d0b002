"""A turn in the words of OpenAI's Chat Completions."""

import json
import time
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from graphs.server.errors import ApiError
from graphs.server.markup import Rendering
from graphs.server.request import ChatRequest
from graphs.server.turns import End, Event, Note

_FINISH_REASONS = {"cut_off": "length", "filtered": "content_filter"}


def _finish(end: End) -> str:
    return "tool_calls" if end.tool_calls else _FINISH_REASONS.get(end.state["outcome"], "stop")


def _usage(end: End) -> dict[str, int]:
    return {
        "prompt_tokens": end.tokens[0],
        "completion_tokens": end.tokens[1],
        "total_tokens": sum(end.tokens),
    }


class ChatFormat:
    def __init__(self, asked: ChatRequest) -> None:
        self._head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": asked.model}
        self._with_usage = asked.stream_options and asked.stream_options.include_usage
        self._rendering, self._role = Rendering() if asked.html else None, {"role": "assistant"}

    def whole(self, end: End) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": end.text}
        message |= {"content": end.text or None, "tool_calls": end.tool_calls} if end.tool_calls else {}
        choice = {"index": 0, "message": message, "finish_reason": _finish(end)}
        body = {"object": "chat.completion", "choices": [choice], "usage": _usage(end), "ecn": end.extension}
        return self._head | body

    def _chunk(self, delta: dict[str, Any], finish: str | None = None, **more: Any) -> str:
        if delta:
            delta, self._role = self._role | delta, {}
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        chunk = {**self._head, "object": "chat.completion.chunk", "choices": choices, **more}
        return f"data: {json.dumps(chunk)}\n\n"

    def stream(self, event: Event) -> Iterator[str]:
        shown = self._rendering.after(event) if self._rendering else {}
        if isinstance(event, str):
            yield self._chunk({"content": event}, None, **{"ecn": shown} if shown else {})
        elif isinstance(event, Note):
            yield self._chunk({}, ecn=event.data)
        else:
            if event.tool_calls:
                yield self._chunk(
                    {"tool_calls": [{"index": at, **c} for at, c in enumerate(event.tool_calls)]}
                )
            yield self._chunk({}, _finish(event), ecn=event.extension | shown)
            if self._with_usage:
                yield self._chunk({}, choices=[], usage=_usage(event))
            yield "data: [DONE]\n\n"

    def failure(self, error: ApiError) -> str:
        return f"data: {json.dumps(error.body)}\n\n"
