"""An OpenAI look-alike on loopback with a fixed latency, in a process of its own, for the benchmarks.

A GET gives the number of calls, by status, since the last one.
"""

import asyncio
import json
import multiprocessing
import re
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.responses import JSONResponse, Response


def _serve(listener: socket.socket, latency: float, capacity: int | None) -> None:
    calls, room = Counter(), asyncio.Semaphore(capacity or 10**9)

    async def app(scope, receive, send) -> None:
        if scope["method"] == "GET":
            await JSONResponse(calls)(scope, receive, send)
            return calls.clear()
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body", False)
        calls[429 if room.locked() else 200] += 1
        if room.locked():
            return await JSONResponse({"error": {"message": "Too many"}}, 429)(scope, receive, send)
        async with room:
            await asyncio.sleep(latency)
        # The reply names every user in the prompt, which would show a crossed conversation.
        words = [*sorted(set(re.findall(r"user\d+", body.decode()))), *["I", "hear", "you."] * 7]
        if b"You screen" in body:
            words = ["No"]
        head = {"id": "mock", "created": 0, "model": "mock"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(words), "total_tokens": 0}
        if json.loads(body).get("stream"):
            choices = [{"index": 0, "delta": {"role": "assistant", "content": f"{word} "}} for word in words]
            choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
            chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
            kind, text = "text/event-stream", "".join(f"data: {json.dumps(head | c)}\n\n" for c in chunks)
        else:
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": " ".join(words)},
                "finish_reason": "stop",
            }
            kind, text = "application/json", json.dumps(head | {"choices": [choice], "usage": usage})
        return await Response(text, media_type=kind)(scope, receive, send)

    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", timeout_keep_alive=600)).run(
        [listener]
    )


@contextmanager
def mock_api(latency: float, capacity: int | None = None) -> Iterator[str]:
    """The base URL of a running mock."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.Process(target=_serve, args=(listener, latency, capacity))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
