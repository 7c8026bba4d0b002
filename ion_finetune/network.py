"""A model with a fresh LoRA adapter, and the ways in which training and its checks read it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from providers.local.continuations import LEAST_LOG, Continuations
from providers.local.hub import context_length, from_pretrained
from providers.local.prompts import TransformersEncoder
from providers.local.tree import edge_logs

MOST_TEXT_TOKENS = 128
_SAMPLE_TOKENS = 80


def load_with_lora(name: str, device: torch.device, rank: int, seed: int) -> tuple[Any, TransformersEncoder]:
    """bfloat16 on a GPU that has it. Dropout stays off: its noise would count as a gap between identities."""
    from peft import LoraConfig, get_peft_model

    half = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    encoder = TransformersEncoder(from_pretrained("AutoTokenizer", name))
    base = from_pretrained("AutoModelForCausalLM", name, dtype=torch.bfloat16 if half else torch.float32)
    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # It corrects this for GPT-2 by itself.
        return get_peft_model(base.to(device), config).eval(), encoder


@contextmanager
def as_base(network: Any) -> Iterator[None]:
    with torch.no_grad(), network.disable_adapter():
        yield


def text_tokens(network: Any, encoder: TransformersEncoder, text: str) -> list[int]:
    return encoder.encode(text)[: min(MOST_TEXT_TOKENS, context_length(network.config) or MOST_TEXT_TOKENS)]


def own_texts(network: Any, encoder: TransformersEncoder, count: int, seed: int) -> list[list[int]]:
    """Free samples of the base model. They cover what it was trained on, as no text that we ship could."""
    tokenizer = encoder.tokenizer
    start = next((one for one in (tokenizer.bos_token_id, tokenizer.eos_token_id) if one is not None), 0)
    length = min(_SAMPLE_TOKENS, (context_length(network.config) or MOST_TEXT_TOKENS) - 1)
    starts = torch.full((count, 1), start, device=network.device)
    torch.manual_seed(seed)
    with as_base(network):
        samples = network.generate(
            input_ids=starts,
            attention_mask=torch.ones_like(starts),
            do_sample=True,
            temperature=1.0,
            top_k=0,
            top_p=1.0,
            repetition_penalty=1.0,
            min_new_tokens=length,
            max_new_tokens=length,
            pad_token_id=start,
        )
    opening = tokenizer("")["input_ids"][:1] == [start]  # Some models need it before every text.
    return list(samples[:, 0 if opening else 1 :].tolist())


def continuation_logs(logits: Tensor, trie: Continuations) -> Tensor:
    """The log-probability of each whole continuation after each prompt, with its gradient."""
    with torch.autocast(logits.device.type, enabled=False):
        logs = edge_logs(logits, trie.edges).clamp(min=LEAST_LOG)
        return logs @ logs.new_tensor(trie.paths)
