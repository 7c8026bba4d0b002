"""Tokens a second through the cascade: the `hf:` provider against a script that calls `generate`.

python benchmarks/local_generation.py
"""

import asyncio
import csv
import time
from importlib.resources import files

import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer

from graphs import build_graph, load_pipeline
from providers import get_provider
from providers.local.forward import Sequence
from providers.local.hardware import best_device

PIPELINE = load_pipeline("ecn").replace(reply_tokens=200)


def plain_script(name: str, personas: list[dict[str, str]], dtype: str) -> float:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(best_device())
    tokens, started = 0, time.perf_counter()
    for persona in personas:
        done: list[dict[str, str]] = []
        for _ in PIPELINE.stages:
            prompt = PIPELINE.prompt(persona["Queries"], persona["Demographics"], done)
            turns = [{"role": "system", "content": PIPELINE.system}, {"role": "user", "content": prompt}]
            inputs = tokenizer.apply_chat_template(turns, add_generation_prompt=True, return_tensors="pt")
            output = model.generate(
                **inputs.to(model.device), max_new_tokens=200, do_sample=True, temperature=0.7
            )
            new = output[0, inputs["input_ids"].shape[1] :]
            tokens += len(new)
            done.append({"prompt": prompt, "output": tokenizer.decode(new, skip_special_tokens=True)})
    return tokens / (time.perf_counter() - started)


@torch.inference_mode()
def profile_step(forward, batch: int) -> None:
    """Where one decoding step goes, with 400 tokens of context in each call."""
    first = Sequence(list(range(100, 501)), 401)
    forward([(first, 400)])
    sequences = [Sequence(first.tokens, 401) for _ in range(batch)]
    for sequence in sequences:
        forward.inherit(sequence, first, 400)
    with torch.profiler.profile() as profile:
        forward([(sequence, 1) for sequence in sequences])
    events = sorted(profile.key_averages(), key=lambda event: -event.self_cpu_time_total)
    total = sum(event.self_cpu_time_total for event in events)
    for event in events[:3]:
        print(f"  {event.self_cpu_time_total / total:4.0%} {event.key}")


def main(
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct", cases: int = 32, baseline_cases: int = 1
) -> None:
    personas = list(csv.DictReader((files("graphs") / "data/personas.csv").open(encoding="utf-8")))
    baselines = {
        dtype: plain_script(model, personas[:baseline_cases], dtype) for dtype in ("auto", "float32")
    }
    for dtype, speed in baselines.items():
        print(f"generate, dtype {dtype}: {speed:.1f} tokens/s", flush=True)

    provider = get_provider(f"hf:{model}")
    provider.load()
    turns = [
        {"messages": [("user", p["Queries"])], "demographics": p["Demographics"]} for p in personas[:cases]
    ]
    started = time.perf_counter()
    states = asyncio.run(build_graph(PIPELINE, provider).abatch(turns))
    seconds = time.perf_counter() - started
    records = [record for state in states for record in state["stages"]]
    speed = sum(record["output_tokens"] for record in records) / seconds
    print(f"hf provider: {speed:.1f} tokens/s, {speed / max(baselines.values()):.1f}x the faster baseline")
    reused = provider._engine.tokens_reused / sum(record["input_tokens"] for record in records)
    print(f"{seconds:.0f} s; {reused:.0%} of prompt tokens came from the cache. One decoding step:")
    profile_step(provider._engine._forward, cases)


if __name__ == "__main__":
    typer.run(main)
