"""An OpenAI look-alike on loopback with a fixed latency, in a process of its own, for the benchmarks."""

import asyncio
import json
import multiprocessing
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn


def _serve(listener: socket.socket, latency: float) -> None:
    async def app(scope, receive, send) -> None:
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body", False)
        await asyncio.sleep(latency)
        # The reply names every user in the prompt, which would show a crossed conversation.
        words = [*sorted(set(re.findall(r"user\d+", body.decode()))), *["word"] * 20]
        if b"You screen" in body:
            words = ["No"]
        head = {"id": "mock", "created": 0, "model": "mock"}
        usage = {"prompt_tokens": len(body) // 4, "completion_tokens": len(words), "total_tokens": 0}
        if json.loads(body).get("stream"):
            choices = [{"index": 0, "delta": {"role": "assistant", "content": f"{word} "}} for word in words]
            choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
            chunks = [*({"choices": [choice]} for choice in choices), {"choices": [], "usage": usage}]
            kind, text = b"text/event-stream", "".join(f"data: {json.dumps(head | c)}\n\n" for c in chunks)
        else:
            choice = {
                "index": 0,
                "message": {"role": "assistant", "content": " ".join(words)},
                "finish_reason": "stop",
            }
            kind, text = b"application/json", json.dumps(head | {"choices": [choice], "usage": usage})
        await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
        await send({"type": "http.response.body", "body": text.encode()})

    uvicorn.Server(uvicorn.Config(app, log_level="error", lifespan="off", timeout_keep_alive=600)).run(
        [listener]
    )


@contextmanager
def mock_api(latency: float) -> Iterator[str]:
    """The base URL of a running mock."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = multiprocessing.Process(target=_serve, args=(listener, latency))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.kill()
