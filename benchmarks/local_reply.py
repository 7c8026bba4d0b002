"""The default model on `local:` against llama.cpp built for this CPU, and against plain transformers.

python benchmarks/local_reply.py PATH/TO/llama-batched-bench

Build that program in llama.cpp's source with `cmake -B build && cmake --build build -t llama-batched-bench`.
"""

import asyncio
import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import psutil
import typer

from providers import get_provider
from providers.specs import DEFAULT_PROVIDER

THREADS = psutil.cpu_count(logical=False)
TOKENS, BATCH, BATCH_TOKENS = 64, 8, 32
REQUEST = "Write a very long story about a lighthouse."


def native(program: Path, file: Path, prompt: int, tokens: int, batch: int) -> dict[str, float]:
    sizes = ["-npp", prompt, "-ntg", tokens, "-npl", batch, "-t", THREADS, "-c", 4096]
    command = [program, "-m", file, *sizes, "--output-format", "jsonl"]
    lines = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    return json.loads(lines.strip().splitlines()[-1])


async def stream(model, prompt: str, tokens: int) -> tuple[list[float], dict]:
    """When each token arrived, and the usage."""
    times, usage = [], {}
    async for chunk in model.astream(prompt, max_tokens=tokens, temperature=0.4, top_p=0.9):
        times += [time.perf_counter()] * bool(chunk.text)
        usage = chunk.usage_metadata or usage
    return times, usage


async def decode(model, batch: int, tokens: int) -> float:
    """Tokens a second from the moment when every call has begun to write."""
    calls = await asyncio.gather(*(stream(model, f"{number}. {REQUEST}", tokens) for number in range(batch)))
    began = max(times[0] for times, _ in calls)
    later = [moment for times, _ in calls for moment in times if moment > began + 0.02]
    return len(later) / (max(later) - began)


async def prefill(model) -> tuple[float, int]:
    started = time.perf_counter()
    times, usage = await stream(model, REQUEST * 24, 1)
    read = usage["input_tokens"] - usage["input_token_details"]["cache_read"]
    return read / (times[0] - started), read


def bandwidth() -> float:
    """Bytes a second that the cores can read from memory."""
    parts, best = [np.ones(2**26 // THREADS, dtype=np.int64) for _ in range(THREADS)], 0.0
    with ThreadPoolExecutor(THREADS) as threads:
        for _ in range(10):
            started = time.perf_counter()
            list(threads.map(np.bitwise_or.reduce, parts))
            best = max(best, sum(part.nbytes for part in parts) / (time.perf_counter() - started))
    return best


def plain_transformers(name: str, tokens: int = 12) -> tuple[float, float]:
    """Decoding and prefill. It is slow, so it gets few tokens."""
    import torch
    from transformers import AutoModelForCausalLM

    network = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)

    def seconds(prompt: int, count: int) -> float:
        started = time.perf_counter()
        network.generate(torch.arange(1000, 1000 + prompt)[None], min_new_tokens=count, max_new_tokens=count)
        return time.perf_counter() - started

    seconds(1, 1)
    return tokens / seconds(1, tokens), 32 / seconds(32, 1)


def main(batched_bench: Path, repeats: int = 3) -> None:
    model = get_provider(DEFAULT_PROVIDER)
    model.load()
    file = model._file

    def report(what: str, ours: float, theirs: float) -> None:
        print(f"{what}: {ours:.1f} tokens/s, {ours / theirs:.2f}x llama.cpp's {theirs:.1f}", flush=True)

    pairs = [
        (asyncio.run(decode(model, 1, TOKENS)), native(batched_bench, file, 20, TOKENS, 1)["speed_tg"])
        for _ in range(repeats)
    ]
    one, theirs = map(median, zip(*pairs, strict=True))
    report("One reply", one, theirs)
    reading, read = asyncio.run(prefill(model))
    report("Prefill", reading, native(batched_bench, file, read, 1, 1)["speed_pp"])
    together = asyncio.run(decode(model, BATCH, BATCH_TOKENS))
    report(f"A batch of {BATCH}", together, native(batched_bench, file, 20, BATCH_TOKENS, BATCH)["speed_tg"])
    limit = bandwidth() / file.stat().st_size
    print(f"Memory bandwidth allows {limit:.1f} tokens/s, of which one reply reaches {one / limit:.0%}")
    writes, reads = plain_transformers(model.model)
    print(f"transformers in bfloat16 writes {writes:.2f} tokens/s and reads {reads:.1f}")
    print(f"local: is {one / writes:.1f}x and {reading / reads:.1f}x that")


if __name__ == "__main__":
    typer.run(main)
