"""A model with a fresh LoRA adapter, and the ways in which training and its checks read it."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from ecn_core.errors import InputError
from providers.local.continuations import LEAST_LOG, Continuations
from providers.local.hardware import exact_dtype
from providers.local.hub import context_length, from_pretrained
from providers.local.prompts import TransformersEncoder
from providers.local.tree import Tree, edge_logs
from providers.probabilities import Prompt

MOST_TEXT_TOKENS = 128


def load_with_lora(name: str, device: torch.device, rank: int, seed: int) -> tuple[Any, TransformersEncoder]:
    """Dropout stays off: its noise would count as a gap between identities."""
    from peft import LoraConfig, get_peft_model

    encoder = TransformersEncoder(from_pretrained("AutoTokenizer", name))
    base = from_pretrained("AutoModelForCausalLM", name, dtype=exact_dtype(name, device))
    torch.manual_seed(seed)
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "fan_in_fan_out")  # It corrects this for GPT-2 by itself.
        try:
            return get_peft_model(base.to(device), config).eval(), encoder
        except ValueError as error:
            raise InputError(
                f"{name} cannot be trained: PEFT cannot put a LoRA on all linear layers of a "
                f"'{base.config.model_type}' model. Choose a transformer, such as one of the Llama, Qwen or "
                "GPT-2 families."
            ) from error


@contextmanager
def as_base(network: Any) -> Iterator[None]:
    with torch.no_grad(), network.disable_adapter():
        yield


def text_tokens(network: Any, encoder: TransformersEncoder, text: str) -> list[int]:
    return encoder.encode(text)[: min(MOST_TEXT_TOKENS, context_length(network.config) or MOST_TEXT_TOKENS)]


def prompt_tree(
    network: Any, encoder: TransformersEncoder, prompts: Sequence[Prompt], trie: Continuations
) -> Tree:
    tree, config = Tree(trie.stems), network.config
    for tokens in encoder.encode_all(prompts, context_length(config), config.name_or_path):
        tree.add(tokens)
    return tree


def continuation_logs(logits: Tensor, trie: Continuations) -> Tensor:
    """The log-probability of each whole continuation after each prompt, with its gradient."""
    logs = edge_logs(logits, trie.edges).clamp(min=LEAST_LOG)
    return logs @ logs.new_tensor(trie.paths)
