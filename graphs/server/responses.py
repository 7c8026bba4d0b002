"""OpenAI's Responses protocol, with nothing stored."""

import json
import time
from collections.abc import Iterator
from itertools import count
from typing import Any
from uuid import uuid4

from pydantic import BaseModel, ConfigDict, Field

from graphs.server.errors import ApiError
from graphs.server.request import ChatRequest, Common, Part
from graphs.server.turns import End, Event
from stages.stage import Tokens

_INCOMPLETE = {"cut_off": "max_output_tokens", "filtered": "content_filter"}


def _part(part: Part) -> dict[str, Any]:
    given = part.model_dump()
    if part.type in ("input_text", "output_text", "text", "refusal"):
        return {"type": "text", "text": given.get("refusal") or part.text}
    if part.type == "input_image" and given.get("image_url"):
        return {"type": "image_url", "image_url": {"url": given["image_url"]}}
    raise ApiError(400, "A message can hold text, and images by their URL.", "unsupported_parameter")


class Item(BaseModel):
    model_config = ConfigDict(extra="ignore")

    type: str = "message"
    role: str = "user"
    content: str | list[Part] | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = "{}"
    output: str | list[Part] = ""

    def add_to(self, messages: list[dict[str, Any]]) -> None:
        given = self.content if self.type == "message" else self.output
        content = list(map(_part, given)) if isinstance(given, list) else given
        if self.type == "message":
            messages.append({"role": self.role, "content": content})
        elif self.type == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": self.call_id, "content": content})
        elif self.type == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant"})
            call = {"id": self.call_id, "function": {"name": self.name, "arguments": self.arguments}}
            messages[-1].setdefault("tool_calls", []).append(call)
        elif self.type != "reasoning":
            raise ApiError(
                400, "This server stores nothing. Send the conversation's messages and function calls."
            )


def _nested(flat: dict[str, Any], kind: str) -> dict[str, Any]:
    """Chat Completions has the fields of a function or a schema under its type."""
    own = {key: value for key, value in flat.items() if key != "type"}
    return {"type": kind, kind: own} if flat.get("type") == kind else flat


class TextOptions(BaseModel):
    format: dict[str, Any] | None = None


class ResponsesRequest(Common):
    input: str | list[Item] = Field(min_length=1)
    instructions: str | None = None
    max_output_tokens: Tokens | None = None
    text: TextOptions | None = None
    previous_response_id: Any = None
    conversation: Any = None
    background: bool | None = None

    def as_chat(self) -> ChatRequest:
        if self.previous_response_id or self.conversation or self.background:
            advice = (
                "Leave out previous_response_id, conversation and background, and send the history as input."
            )
            raise ApiError(400, f"This server stores nothing. {advice}", "unsupported_parameter")
        if any(tool.get("type") != "function" for tool in self.tools or ()):
            raise ApiError(400, "Only tools of the type function can be passed on.", "unsupported_parameter")
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] * bool(
            self.instructions
        )
        for item in [Item(content=self.input)] if isinstance(self.input, str) else self.input:
            item.add_to(messages)
        choice, form = self.tool_choice, self.text and self.text.format
        return ChatRequest.model_validate(
            self.model_dump(include=set(Common.model_fields))
            | {
                "messages": messages,
                "max_tokens": self.max_output_tokens,
                "tools": [_nested(tool, "function") for tool in self.tools] if self.tools else None,
                "tool_choice": _nested(choice, "function") if isinstance(choice, dict) else choice,
                "response_format": _nested(form, "json_schema") if form else None,
            }
        )


class ResponsesFormat:
    def __init__(self, asked: ResponsesRequest) -> None:
        echoed = asked.model_dump(
            include={"model", "instructions", "temperature", "top_p", "max_output_tokens"}
        )
        self._head = {
            **{"id": f"resp_{uuid4().hex}", "object": "response", "created_at": int(time.time()), **echoed},
            **{"tools": asked.tools or [], "tool_choice": asked.tool_choice or "auto", "store": False},
            **{"parallel_tool_calls": asked.parallel_tool_calls is not False, "error": None},
            **{"status": "in_progress", "incomplete_details": None, "output": []},
        }
        self._place = {"item_id": f"msg_{uuid4().hex}", "output_index": 0, "content_index": 0}
        self._numbers, self._has_begun, self._has_text = count(), False, False

    def _message(self, text: str | None) -> dict[str, Any]:
        content = [] if text is None else [{"type": "output_text", "text": text, "annotations": []}]
        status = "in_progress" if text is None else "completed"
        return {
            "id": self._place["item_id"],
            "type": "message",
            "role": "assistant",
            "status": status,
            "content": content,
        }

    def whole(self, end: End) -> dict[str, Any]:
        calls = [
            {"id": f"fc_{call['id']}", "type": "function_call", "status": "completed", "call_id": call["id"]}
            | call["function"]
            for call in end.tool_calls
        ]
        reason, (read, written) = _INCOMPLETE.get(end.state["outcome"]), end.tokens
        usage = {"input_tokens": read, "output_tokens": written, "total_tokens": read + written}
        parts = {
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        return self._head | {
            "status": "incomplete" if reason else "completed",
            "incomplete_details": reason and {"reason": reason},
            "output": [self._message(end.text)] * bool(end.text) + calls,
            "usage": usage | parts,
            "ecn": end.extension,
        }

    def _event(self, kind: str, **fields: Any) -> str:
        data = {"type": kind, "sequence_number": next(self._numbers), **fields}
        return f"event: {kind}\ndata: {json.dumps(data)}\n\n"

    def _closing(self, response: dict[str, Any]) -> Iterator[str]:
        for at, item in enumerate(response["output"]):
            if item["type"] == "message":
                [part] = item["content"]
                yield self._event("response.output_text.done", **self._place, text=part["text"], logprobs=[])
                yield self._event("response.content_part.done", **self._place, part=part)
            else:
                place, opened = (
                    {"item_id": item["id"], "output_index": at},
                    item | {"arguments": "", "status": "in_progress"},
                )
                yield self._event("response.output_item.added", output_index=at, item=opened)
                yield self._event("response.function_call_arguments.delta", **place, delta=item["arguments"])
                whole = {"name": item["name"], "arguments": item["arguments"]}
                yield self._event("response.function_call_arguments.done", **place, **whole)
            yield self._event("response.output_item.done", output_index=at, item=item)
        yield self._event(f"response.{response['status']}", response=response)

    def stream(self, event: Event) -> Iterator[str]:
        if not self._has_begun:
            self._has_begun = True
            yield from (
                self._event(f"response.{kind}", response=self._head) for kind in ("created", "in_progress")
            )
        if isinstance(event, str):
            if not self._has_text:
                self._has_text, [empty] = True, self._message("")["content"]
                yield self._event("response.output_item.added", output_index=0, item=self._message(None))
                yield self._event("response.content_part.added", **self._place, part=empty)
            yield self._event("response.output_text.delta", **self._place, delta=event, logprobs=[])
        elif isinstance(event, End):
            yield from self._closing(self.whole(event))

    def failure(self, error: ApiError) -> str:
        """With `error` too, which makes OpenAI's client raise."""
        failed = self._head | {"status": "failed", "error": {"code": "server_error", "message": str(error)}}
        return self._event("response.failed", response=failed, **error.body)
