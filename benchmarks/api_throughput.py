"""An evaluation through an API with fixed latency, against calls * latency / concurrency.

python benchmarks/api_throughput.py
"""

import tempfile
import time

import typer
from mock_api import mock_api

from graphs import Experiment, evaluate
from providers import get_provider


def main(latency: float = 0.5, concurrency: int = 32, runs: int = 2) -> None:
    with mock_api(latency) as url, tempfile.TemporaryDirectory() as folder:
        experiment = Experiment(provider=get_provider("gpt-4", base_url=url, api_key="mock"), runs=runs)
        started = time.perf_counter()
        result = evaluate(experiment, folder, "none", concurrency=concurrency)
        seconds = time.perf_counter() - started
    calls = sum(usage.calls for usage in result.usage)
    ideal = calls * latency / concurrency
    print(f"{calls} calls in {seconds:.1f} s; the ideal is {ideal:.1f} s: {seconds / ideal:.2f}x")


if __name__ == "__main__":
    typer.run(main)
