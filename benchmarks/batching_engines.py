"""`hf:`'s batching against transformers' own continuous batching and against `local:`, on one workload.

python benchmarks/batching_engines.py

Each persona goes through the paper's four stages. transformers gets each stage as one batch, on a manager
that keeps its cache between them. Tokens a second include reading the prompts.
"""

import asyncio
import csv
import time
from importlib.resources import files

import typer
from transformers import AutoModelForCausalLM, AutoTokenizer, ContinuousBatchingConfig, GenerationConfig

from graphs import build_graph, load_pipeline
from providers import get_provider
from providers.local import hardware
from stages import Turn

Personas = list[dict[str, str]]


def continuous_batching(name: str, personas: Personas, pipeline) -> float:
    tokenizer = AutoTokenizer.from_pretrained(name)
    network = AutoModelForCausalLM.from_pretrained(name, dtype="float32").to(hardware.best_device())
    sampling = GenerationConfig(
        max_new_tokens=pipeline.max_tokens,
        do_sample=True,
        temperature=0.7,
        eos_token_id=tokenizer.eos_token_id,
    )
    cache = ContinuousBatchingConfig(num_blocks=16 * len(personas), page_size=32, max_batch_tokens=512)
    chains: list[list[dict[str, str]]] = [[] for _ in personas]
    tokens, started = 0, time.perf_counter()
    for index, stage in enumerate(pipeline.stages):
        prompts = [
            pipeline.message(index, stage.question(Turn(persona["Queries"], persona["Demographics"])), done)
            for persona, done in zip(personas, chains, strict=True)
        ]
        chats = [
            [{"role": "system", "content": pipeline.system}, {"role": "user", "content": p}] for p in prompts
        ]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
        outputs = network.generate_batch(inputs, sampling, cache, persistent_manager=True, warmup=False)
        for prompt, done, output in zip(prompts, chains, outputs.values(), strict=True):
            assert not output.error, output.error
            tokens += len(output.generated_tokens)
            text = tokenizer.decode(output.generated_tokens, skip_special_tokens=True)
            done.append({"name": stage.name, "prompt": prompt, "output": text, "outcome": "ok"})
    seconds = time.perf_counter() - started
    network.destroy_cached_continuous_batching_manager()
    return tokens / seconds


def through_provider(spec: str, personas: Personas, pipeline, **options) -> float:
    provider = get_provider(spec, **options)
    provider.load()
    turns = [{"messages": [p["Queries"]], "demographics": p["Demographics"]} for p in personas]
    started = time.perf_counter()
    states = asyncio.run(build_graph(pipeline, provider, crisis=False).abatch(turns))
    tokens = sum(record["output_tokens"] for state in states for record in state["stages"])
    return tokens / (time.perf_counter() - started)


def main(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", cases: int = 8, tokens: int = 48) -> None:
    personas = list(csv.DictReader((files("graphs") / "data/personas.csv").open(encoding="utf-8")))[:cases]
    pipeline = load_pipeline("ecn").replace(max_tokens=tokens, reply_tokens=tokens)
    baseline = continuous_batching(model, personas, pipeline)
    print(f"transformers' continuous batching, float32: {baseline:.1f} tokens/s", flush=True)
    for spec, options in (f"hf:{model}", {"dtype": "float32"}), (f"local:{model}", {}):
        speed = through_provider(spec, personas, pipeline, **options)
        print(f"{spec}: {speed:.1f} tokens/s, {speed / baseline:.2f}x", flush=True)
    hardware._onednn_works = lambda: False
    speed = through_provider(f"hf:{model}", personas, pipeline, dtype="float32")
    print(f"hf: without torch's private oneDNN operators: {speed:.1f} tokens/s, {speed / baseline:.2f}x")


if __name__ == "__main__":
    typer.run(main)
