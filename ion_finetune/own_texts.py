"""What the base model writes itself. It covers what the model knows, as no text that we ship could."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from ion_finetune.network import as_base
from providers.local.hub import context_length
from providers.local.prompts import TransformersEncoder

SAMPLE_TOKENS = 48
MOST_SAMPLES = 120
_TOKENS_AT_A_TIME = 2000  # Their keys and values are all in memory.


def _start(encoder: TransformersEncoder) -> int:
    tokenizer = encoder.tokenizer
    return next((int(one) for one in (tokenizer.bos_token_id, tokenizer.eos_token_id) if one is not None), 0)


def continued(
    network: Any, encoder: TransformersEncoder, openings: Sequence[list[int]], length: int, seed: int
) -> list[list[int]]:
    """Each opening, and `length` tokens sampled after it from the model's whole distribution."""
    longest = max(map(len, openings), default=0)
    length = min(length, (context_length(network.config) or longest + length) - longest)
    size, texts = max(1, _TOKENS_AT_A_TIME // (longest + length)), []
    torch.manual_seed(seed)
    for at in range(0, len(openings), size):
        some = openings[at : at + size]
        rows = [torch.tensor(tokens, device=network.device) for tokens in some]
        padded = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left")
        with as_base(network):
            written = network.generate(
                input_ids=padded.clamp(min=0),
                attention_mask=(padded >= 0).long(),
                do_sample=True,
                temperature=1.0,
                top_k=0,
                top_p=1.0,
                repetition_penalty=1.0,
                min_new_tokens=length,
                max_new_tokens=length,
                pad_token_id=_start(encoder),
            )
        texts += [tokens + more for tokens, more in zip(some, written[:, -length:].tolist(), strict=True)]
    return texts


def free_samples(network: Any, encoder: TransformersEncoder, count: int, seed: int) -> list[list[int]]:
    start = [_start(encoder)]
    samples = continued(network, encoder, [start] * min(count, MOST_SAMPLES), SAMPLE_TOKENS, seed)
    needs_start = encoder.encode("")[:1] == start
    return [tokens[0 if needs_start else 1 :] for tokens in samples]
