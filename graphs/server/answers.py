"""Run a turn, and give it as a chat completion or as a stream of chunks."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, cast
from uuid import uuid4

from fastapi.responses import JSONResponse, Response
from langchain_core.runnables import RunnableConfig
from starlette.types import Receive, Scope, Send

from graphs.compiled import Graph
from graphs.judging import score_reply
from graphs.server.protocol import FINISH_REASONS, ApiError, ChatRequest
from graphs.state import CascadeState
from graphs.turn import REPLY_SETTINGS
from judges import Judge
from stages import Pipeline

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Answer(Response):
    def __init__(self, graph: Graph, pipeline: Pipeline, judges: list[Judge], asked: ChatRequest) -> None:
        super().__init__()
        self._graph, self._judges, self._asked, self._turn = graph, judges, asked, asked.turn()
        # What a function has looked up is for the model, and need not be fit for a client.
        self._private = [
            stage.name
            for at, stage in enumerate(pipeline.stages)
            if stage.prompt and not pipeline.may_write(at)
        ]
        self._config = RunnableConfig(configurable={REPLY_SETTINGS: asked.reply_settings()})
        self._head = {"id": f"chatcmpl-{uuid4().hex}", "created": int(time.time()), "model": asked.model}

    def _usage(self, state: CascadeState) -> dict[str, int]:
        """Of every call in the turn, the hidden ones too."""
        usage = getattr(state["messages"][-1], "usage_metadata", None) or {}
        read, written = usage.get("input_tokens", 0), usage.get("output_tokens", 0)
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _notes(self, state: CascadeState) -> list[dict[str, str]]:
        """The outputs of the stages before the last. Prompts and rejected drafts stay on the server."""
        return [
            {"name": s["name"], "output": s["output"]} for s in state["stages"] if s["name"] in self._private
        ]

    async def _extension(self, state: CascadeState) -> dict[str, Any]:
        extension: dict[str, Any] = {
            "outcome": state["outcome"],
            "crisis": state["crisis"],
            "crisis_level": state["crisis_level"],
            "fallback": state["fallback"],
            **({"safeguards": state["safeguards"]} if state["safeguards"] else {}),
        }
        if self._asked.details:
            reply = str(state["messages"][-1].text)
            extension["stages"] = self._notes(state)
            extension["scores"] = {
                judge.name: (await score_reply(judge, state, reply, state["outcome"])).as_dict()
                for judge in self._judges
            }
        return extension

    async def _whole(self) -> dict[str, Any]:
        state = cast(CascadeState, await self._graph.ainvoke(self._turn, self._config))
        message = {"role": "assistant", "content": state["messages"][-1].text}
        choice = {
            "index": 0,
            "message": message,
            "finish_reason": FINISH_REASONS.get(state["outcome"] or "", "stop"),
        }
        usage, extension = self._usage(state), await self._extension(state)
        return {
            **self._head,
            "object": "chat.completion",
            "choices": [choice],
            "usage": usage,
            "ecn": extension,
        }

    def _chunk(self, delta: dict[str, str], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return _event({**self._head, "object": "chat.completion.chunk", "choices": choices, **more})

    async def _chunks(self) -> AsyncGenerator[str, None]:
        state, role = cast(CascadeState, self._turn), {"role": "assistant"}
        modes: Any = ["messages", "values", "custom"] if self._asked.details else ["messages", "values"]
        items = cast(
            AsyncGenerator[tuple[str, Any], None],
            self._graph.astream(self._turn, self._config, stream_mode=modes),
        )
        async with aclosing(items):
            async for mode, item in items:
                if mode == "values":
                    state = item
                    if self._asked.details and state.get("stages"):
                        yield self._chunk({}, ecn={"stages": self._notes(state)})
                elif mode == "custom":
                    yield self._chunk({}, ecn={"progress": item})
                elif text := item[0].text:
                    yield self._chunk({**role, "content": text})
                    role = {}
        yield self._chunk(
            {}, FINISH_REASONS.get(state["outcome"] or "", "stop"), ecn=await self._extension(state)
        )
        if self._asked.stream_options and self._asked.stream_options.include_usage:
            yield self._chunk({}, choices=[], usage=self._usage(state))

    async def _stream(self, send: Send) -> None:
        async def write(text: str, more: bool = True) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": more})

        async with aclosing(self._chunks()) as chunks:
            first = await anext(chunks)  # Before the headers, so that an early failure gets its own status.
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            try:
                await write(first)
                async for chunk in chunks:
                    await write(chunk)
            except Exception as error:
                await write(_event(ApiError.of(error).body), more=False)
            else:
                await write("data: [DONE]\n\n", more=False)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if self._asked.stream:
                return await self._stream(send)
            response = JSONResponse(await self._whole())
        except Exception as error:
            response = ApiError.of(error).response()
        return await response(scope, receive, send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # A hang-up cancels the turn once. StreamingResponse would keep cancelling, which stops LangGraph's
        # clean-up and so leaves its calls running.
        turn, hang_up = (
            asyncio.create_task(self._respond(scope, receive, send)),
            asyncio.ensure_future(receive()),
        )
        try:
            await asyncio.wait([turn, hang_up], return_when=asyncio.FIRST_COMPLETED)
        finally:
            turn.cancel()
            hang_up.cancel()
            await asyncio.gather(turn, hang_up, return_exceptions=True)


def _event(data: dict[str, Any]) -> str:
    return f"data: {json.dumps(data)}\n\n"
