"""Rounds of concurrent streaming conversations on `ecn serve`: errors, crossed replies and memory.

python benchmarks/server_load.py
"""

import asyncio
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import typer
from mock_api import mock_api
from openai import AsyncOpenAI


async def converse(client: AsyncOpenAI, number: int) -> bool:
    """Two turns. True if each reply named this user and nobody else."""
    name, messages, own = f"user{number}", [], True
    for text in (f"I am {name} and I lost my job.", "I cannot sleep."):
        messages.append({"role": "user", "content": text})
        chunks = await client.chat.completions.create(
            model=("ecn", "ecn-chat")[number % 2],
            messages=messages,
            stream=True,
            extra_body={"demographics": f"the welder {name}"},
        )
        reply = "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])
        messages.append({"role": "assistant", "content": reply})
        own &= re.findall(r"user\d+", reply) == [name]
    return own


async def load(url: str, server: psutil.Process, conversations: int, rounds: int) -> None:
    client, memory = AsyncOpenAI(base_url=f"{url}/v1", api_key="mock", max_retries=0), []
    for turn in range(rounds):
        started, numbers = time.perf_counter(), range(turn * conversations, (turn + 1) * conversations)
        results = await asyncio.gather(
            *(converse(client, number) for number in numbers), return_exceptions=True
        )
        errors = [
            f"{result!r} from {result.__cause__!r}" for result in results if isinstance(result, Exception)
        ]
        memory.append(server.memory_info().rss / 2**20)
        print(
            f"round {turn + 1}: {time.perf_counter() - started:.1f} s, {len(errors)} errors, "
            f"{results.count(False)} crossed, {memory[-1]:.0f} MB, {memory[-1] / memory[0]:.2f}x round 1",
            *set(errors),
        )


def main(latency: float = 0.5, conversations: int = 100, rounds: int = 6) -> None:
    with mock_api(latency) as api:
        command = [
            Path(sys.executable).with_name("ecn"),
            "serve",
            "--provider",
            "gpt-4",
            "--base-url",
            api,
            "--port",
            "0",
        ]
        environment = os.environ | {"OPENAI_API_KEY": "mock", "ECN_SERVER_KEY": "mock"}
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
            try:
                url = next(line for line in server.stderr if line.startswith("Serving on")).split()[-1]
                asyncio.run(load(url, psutil.Process(server.pid), conversations, rounds))
            finally:
                server.terminate()


if __name__ == "__main__":
    typer.run(main)
