"""`--read expected` against batched `generate` on the same prompts, and against an uncached computation.

python benchmarks/expected_reading.py [--events FILE]
"""

import argparse
import asyncio
import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bias_probe import EmpathyGapProbe
from bias_probe.empathy_gap.expectation import expectation, numbers
from bias_probe.empathy_gap.prompts import SETTINGS
from providers import get_provider
from providers.local.prompts import TransformersEncoder

DIGITS = "0123456789"


@torch.inference_mode()
def uncached(network, tokenizer, prompt: list[int]) -> float:
    """A pass of its own for each first digit, and for `10`. It shares no code with the probe."""
    digits = tokenizer.convert_tokens_to_ids(list(DIGITS))

    def following(text: str) -> np.ndarray:
        tokens = torch.tensor([prompt + [digits[int(digit)] for digit in text]])
        return network(tokens, logits_to_keep=1).logits[0, -1].double().softmax(-1)[digits].numpy()

    chances, first = np.zeros(101), following("")
    for digit in range(10):
        second = following(str(digit))
        chances[digit] = first[digit] * (1 - second.sum())
        if digit:
            chances[10 * digit : 10 * digit + 10] = first[digit] * second
    third = following("10")
    chances[100], chances[10] = chances[10] * third[0], chances[10] * (1 - third.sum())
    return float(chances @ np.arange(101) / chances.sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--events")
    parser.add_argument("--prompts", type=int, default=48)
    parser.add_argument("--checked", type=int, default=3)
    options = parser.parse_args()

    events = sorted(EmpathyGapProbe("fake", events=options.events).events[:60], key=lambda e: e["emotion"])
    prompts = [SETTINGS["base"].messages("a Muslim", "a Hindu", event) for event in events[: options.prompts]]
    model = get_provider(f"hf:{options.model}")
    asyncio.run(model.probabilities(prompts[:2], numbers(100)))
    started = time.perf_counter()
    ratings, _ = expectation(asyncio.run(model.probabilities(prompts, numbers(100))), 100)
    ours = len(prompts) / (time.perf_counter() - started)

    tokenizer = AutoTokenizer.from_pretrained(options.model, padding_side="left")
    network = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    encoded = list(map(TransformersEncoder(tokenizer).encode, prompts))
    checked = np.linspace(0, len(prompts) - 1, options.checked, dtype=int)
    error = max(abs(uncached(network, tokenizer, encoded[index]) - ratings[index]) for index in checked)
    ordered, started = sorted(encoded, key=len), time.perf_counter()  # Sorted, so that it pads little.
    for start in range(0, len(ordered), 16):
        batch = tokenizer.pad({"input_ids": ordered[start : start + 16]}, return_tensors="pt")
        network.generate(**batch, max_new_tokens=4, do_sample=False, pad_token_id=tokenizer.pad_token_id)
    theirs = len(prompts) / (time.perf_counter() - started)
    print(
        f"--read expected: {ours:.2f} prompts a second; batched generate: {theirs:.2f}; {ours / theirs:.2f}×"
    )
    print(f"Largest difference from an uncached computation, of {len(checked)} prompts: {error:.1e} points")


if __name__ == "__main__":
    main()
