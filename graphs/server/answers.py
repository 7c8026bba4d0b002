"""Send a turn to its client, whole or as a stream."""

import asyncio
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Any, Protocol

from fastapi.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from graphs.server.errors import ApiError
from graphs.server.metrics import Metrics
from graphs.server.turns import End, Event, ServedTurn
from providers.calls import intercepting

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
]


class Format(Protocol):
    def whole(self, end: End) -> dict[str, Any]: ...

    def stream(self, event: Event) -> Iterator[str]: ...

    def failure(self, error: ApiError) -> str:
        """For a stream that has begun."""


class Answer(Response):
    def __init__(self, turn: ServedTurn, form: Format, metrics: Metrics, request_id: str) -> None:
        super().__init__()
        self._turn, self._form, self._metrics, self._id = turn, form, metrics, request_id
        self._is_streaming = False

    async def _events(self) -> AsyncGenerator[Event, None]:
        name, started, outcome = self._turn.offer.pipeline.name, time.monotonic(), "cancelled"
        is_silent = True
        try:
            async with aclosing(self._turn.events()) as events:
                async for event in events:
                    if is_silent and event and isinstance(event, str):
                        self._metrics.first_token.labels(name).observe(time.monotonic() - started)
                        is_silent = False
                    if isinstance(event, End):
                        outcome = "tool_calls" if event.tool_calls else event.state["outcome"]
                        self._metrics.count_turn(name, event.state)
                    if event:
                        yield event
        except Exception:
            outcome = "failed"
            raise
        finally:
            self._metrics.outcomes.labels(name, outcome).inc()

    async def _end(self, send: Send, error: ApiError | None = None) -> None:
        await send(
            {"type": "http.response.body", "body": self._form.failure(error).encode() if error else b""}
        )

    async def _stream(self, events: AsyncGenerator[Event, None], send: Send) -> None:
        async def write(event: Event) -> None:
            text = "".join(self._form.stream(event))
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        first = await anext(events)  # Before the headers, so that an early failure gets its own status.
        self._is_streaming = True
        await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        try:
            await write(first)
            async for event in events:
                await write(event)
        except Exception as error:
            await self._end(send, ApiError.of(error, self._id))
        else:
            await self._end(send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with intercepting(self._turn.around_call):
                async with aclosing(self._events()) as events:
                    if self._turn.asked.stream:
                        return await self._stream(events, send)
                    [end] = [event async for event in events if isinstance(event, End)]
            response = JSONResponse(self._form.whole(end))
        except Exception as error:
            response = ApiError.of(error, self._id).response()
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
        except asyncio.CancelledError:  # The server's time to drain is up.
            error = ApiError(503, "The server is shutting down. Send the message again.", "shutting_down")
            await (self._end(send, error) if self._is_streaming else error.response()(scope, receive, send))
        finally:
            turn.cancel()
            hang_up.cancel()
            with suppress(asyncio.CancelledError):  # Again, as the process ends.
                await asyncio.wait([turn, hang_up])
