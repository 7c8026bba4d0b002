"""The baseline of `server_load.py`: FastAPI and OpenAI's client, making a cascade's calls and nothing else.

python benchmarks/bare_relay.py UPSTREAM_URL
"""

import socket
import sys

import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import StreamingResponse
from openai import AsyncOpenAI

app, upstream = FastAPI(), AsyncOpenAI(base_url=sys.argv[1])


@app.post("/v1/chat/completions")
async def chat(request: Request) -> StreamingResponse:
    asked = await request.json()
    messages = [{"role": "system", "content": asked["demographics"]}, *asked["messages"]]
    for _ in range(0 if asked["model"] == "ecn-fast" else 3):
        note = await upstream.chat.completions.create(model="gpt-4", messages=messages)
        messages.append({"role": "user", "content": note.choices[0].message.content})

    async def reply():
        async for chunk in await upstream.chat.completions.create(
            model="gpt-4", messages=messages, stream=True
        ):
            yield f"data: {chunk.model_dump_json(exclude_unset=True)}\n\n"
        yield "data: [DONE]\n\n"

    return StreamingResponse(reply(), media_type="text/event-stream")


with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
    print(f"Serving on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr, flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])
