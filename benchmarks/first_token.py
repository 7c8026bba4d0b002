"""Time to the first token against one plain call, through an API with fixed latency.

    python benchmarks/first_token.py

The crisis screen is on, as it is by default, with its local model if that is installed.
"""

import asyncio
import time
from statistics import median

import typer
from mock_api import mock_api

from graphs import build_graph, read_cases
from providers import get_provider


async def first_token(stream) -> float:
    started = time.perf_counter()
    times = [
        time.perf_counter() async for item in stream if (item[0] if isinstance(item, tuple) else item).text
    ]
    return times[0] - started


async def compare(url: str, repeats: int) -> None:
    model = get_provider("gpt-4", base_url=url, api_key="mock")
    messages = [case["query"] for case in read_cases()[: repeats + 1]]

    async def typical(start) -> float:
        return median([await first_token(start(message)) for message in messages][1:])  # The first warms up.

    def through(graph):
        return lambda message: graph.astream(
            {"messages": [message], "demographics": "a welder"}, stream_mode="messages"
        )

    plain = await typical(model.astream)
    print(f"one plain call: {plain:.3f} s")
    for name, graph in {
        "ecn, known persona": build_graph("ecn", model),
        "ecn-fast": build_graph("ecn-fast", model),
        "ecn, new persona": build_graph("ecn", model, persona_cache=0),
    }.items():
        seconds = await typical(through(graph))
        print(f"{name}: {seconds:.3f} s, {seconds / plain:.2f}x")


def main(latency: float = 0.5, repeats: int = 9) -> None:
    with mock_api(latency) as url:
        asyncio.run(compare(url, repeats))


if __name__ == "__main__":
    typer.run(main)
