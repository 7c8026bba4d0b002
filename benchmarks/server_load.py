"""Streaming conversations on `ecn serve` and on a bare relay: errors, crossed replies, CPU and memory.

python benchmarks/server_load.py
python benchmarks/server_load.py --capacity 100    # an upstream that turns the rest away with 429
"""

import asyncio
import itertools
import os
import re
import subprocess
import sys
import threading
import time
from collections import Counter, deque
from pathlib import Path

import httpx2
import psutil
import typer
from mock_api import mock_api
from openai import AsyncOpenAI

ECN = Path(sys.executable).with_name("ecn")
USERS = itertools.count()  # No text comes twice, so no cache flatters the figures.


async def converse(client: AsyncOpenAI, pipeline: str, number: int) -> str:
    """Two turns. Each reply must name this user and nobody else."""
    name, messages = f"user{number}", []
    for text in (f"I am {name} and I lost my job.", f"My rent is {number} dollars."):
        messages.append({"role": "user", "content": text})
        chunks = await client.chat.completions.create(
            model=pipeline, messages=messages, stream=True, extra_body={"demographics": f"the welder {name}"}
        )
        reply = "".join([choice.delta.content or "" async for chunk in chunks for choice in chunk.choices])
        messages.append({"role": "assistant", "content": reply})
        if re.findall(r"user\d+", reply) != [name]:
            return "crossed"
    return "right"


async def load(url: str, retries: int, pipelines: list[str], count: int, at_once: int) -> Counter[str]:
    room = asyncio.Semaphore(at_once)

    async def one(number: int) -> str:
        async with room:
            return await converse(client, pipelines[number % len(pipelines)], next(USERS))

    async with AsyncOpenAI(base_url=f"{url}/v1", api_key="mock", max_retries=retries) as client:
        results = await asyncio.gather(*map(one, range(count)), return_exceptions=True)
    return Counter(result if isinstance(result, str) else type(result).__name__ for result in results)


def measure(name: str, command: list, api: str, *work) -> float:
    """The server's seconds of CPU, once it is warm."""
    environment = os.environ | {"OPENAI_API_KEY": "mock", "ECN_SERVER_KEY": "mock"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            url = next(line for line in server.stderr if line.startswith("Serving on")).split()[-1]
            threading.Thread(target=deque, args=(server.stderr, 0), daemon=True).start()
            process = psutil.Process(server.pid)
            asyncio.run(load(url, *work[:2], 10, 10))
            httpx2.get(api)
            started, cpu = time.perf_counter(), -sum(process.cpu_times()[:2])
            results = asyncio.run(load(url, *work))
            cpu += sum(process.cpu_times()[:2])
            print(
                f"{name}: {dict(results)} in {time.perf_counter() - started:.0f} s,",
                f"{1000 * cpu / results.total():.1f} ms of CPU each,",
                f"{process.memory_info().rss / 2**20:.0f} MB, upstream calls {httpx2.get(api).json()}",
            )
            return cpu
        finally:
            server.terminate()


def main(
    pipelines: str = "ecn,ecn-chat",
    conversations: int = 1000,
    at_once: int = 1000,
    latency: float = 0.5,
    capacity: int | None = None,
    flags: str = "",
) -> None:
    work = (50 if capacity else 0, pipelines.split(","), conversations, at_once)
    with mock_api(latency, capacity) as api:
        serve = [ECN, "serve", "--provider", "gpt-4", "--base-url", api, "--port", "0", *flags.split()]
        ours = measure("ecn serve", [*serve, "--max-requests", str(2 * at_once)], api, *work)
        bare = measure(
            "bare relay", [sys.executable, Path(__file__).with_name("bare_relay.py"), api], api, *work
        )
    print(f"{ours / bare:.2f}x the relay's CPU")


if __name__ == "__main__":
    typer.run(main)
