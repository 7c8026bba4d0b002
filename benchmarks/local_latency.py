"""How long a person waits on the default model, and how much memory it takes. Run `make demo` once first.

python benchmarks/local_latency.py start|conversation
"""

import json
import os
import subprocess
import sys
import time
from statistics import median

import typer
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langchain_core.messages import HumanMessage, SystemMessage

from graphs import build_graph, load_pipeline
from providers import get_provider
from providers.llamacpp.runtime import threads
from stages import Turn

app = typer.Typer()

TURNS = [
    "My sister and I had a huge argument on Sunday.",
    "It was about who looks after Mum. I do nearly all of it.",
    "I said she only turns up for the photos.",
    "She cried and left, and she hasn't answered since.",
    "I suppose I'm just a bitter person now.",
    "Mum asked where she was today and I made something up.",
    "What could I write to her?",
    "I sent it. My hands were shaking.",
    "She rang! She's taking Mum for the whole weekend.",
    "I don't even know what to do with two free days.",
]
BARE = """
import json, os, sys, xllamacpp
file, threads, prompt = sys.argv[1:]
params = xllamacpp.CommonParams()
params.model.path, params.n_ctx, params.verbosity = file, 8192, -1
params.warmup = params.fit_params = False
params.cpuparams.n_threads = params.cpuparams_batch.n_threads = int(threads)
server = xllamacpp.Server(params)
print(server.handle_completions({"prompt": json.loads(prompt), "max_tokens": 1}), flush=True)
"""


def first_output(*command: object) -> tuple[float, float]:
    """Seconds to the first byte on standard output, and peak gigabytes."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    process.stdout.read(1)
    seconds = time.perf_counter() - started
    process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("The command failed.")
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@app.command()
def start(repeats: int = 3) -> None:
    """From a new process to `ecn-fast`'s first token, against the binding alone on the same tokens."""
    model, fast = get_provider(), load_pipeline("ecn-fast")
    model.load()
    prompt = model._encoder.encode(
        [SystemMessage(fast.system), HumanMessage(fast.stages[0].question(Turn(TURNS[0])))]
    )
    bare = [sys.executable, "-c", BARE, model._file, threads(), json.dumps(prompt)]
    del model  # A child's peak memory starts from its parent's.
    ours = [sys.executable, "-m", "graphs.ecn", TURNS[0], "--pipeline", "ecn-fast", "--judges", "none"]
    runs = [(first_output(*bare)[0], *first_output(*ours)) for _ in range(repeats)]
    alone, seconds, memory = map(median, zip(*runs, strict=True))
    print(f"First token: {seconds:.1f} s, {seconds / alone:.2f}x the bare runtime's {alone:.1f} s")
    print(f"Peak memory with --judges none: {memory:.2f} GB")


@app.command()
def conversation(pipelines: str = "ecn-fast,ecn-chat") -> None:
    """Ten turns on each pipeline, with the crisis screen on: the replies, their time and the tokens read."""
    totals = {}
    for name in pipelines.split(","):
        model = get_provider()
        model.load()
        graph, messages, times = build_graph(name, model), [], []
        for number, text in enumerate(TURNS, 1):
            counter, started = UsageMetadataCallbackHandler(), time.perf_counter()
            messages = graph.invoke({"messages": [*messages, text]}, {"callbacks": [counter]})["messages"]
            times.append(time.perf_counter() - started)
            [usage] = counter.usage_metadata.values()
            read = usage["input_tokens"] - usage["input_token_details"]["cache_read"]
            print(f"{name}, turn {number}: {times[-1]:.1f} s, read {read} of {usage['input_tokens']} tokens")
            print(f"> {text}\n{messages[-1].text}\n", flush=True)
        totals[name] = sum(times)
    for name, total in totals.items():
        print(f"{name}: {total / len(TURNS):.1f} s a turn, {total / min(totals.values()):.2f}x the faster")


if __name__ == "__main__":
    app()
