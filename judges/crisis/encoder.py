"""A small BERT in NumPy. The person waits for the crisis screen, and torch takes seconds to import."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from safetensors.numpy import load_file
from scipy.special import erf, softmax
from tokenizers import Tokenizer

from providers.local.hub import downloading

States = NDArray[np.float32]


def _file(model: str, name: str) -> str:
    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name)


class QuickEncoder:
    def __init__(self, model: str) -> None:
        with downloading(model):
            self._config = json.loads(Path(_file(model, "config.json")).read_bytes())
            self._weights = load_file(_file(model, "model.safetensors"))
            self._tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # One that a text spells out stays text.

    def tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def _linear(self, name: str, states: States) -> States:
        return np.asarray(states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _normalised(self, name: str, states: States) -> States:
        spread = np.sqrt(states.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return np.asarray((states - states.mean(-1, keepdims=True)) / spread * scale + shift)

    def _layer(self, name: str, states: States) -> States:
        by_head = len(states), self._config["num_attention_heads"], -1
        query, key, value = (
            self._linear(f"{name}.attention.self.{part}", states).reshape(by_head).swapaxes(0, 1)
            for part in ("query", "key", "value")
        )
        heard = softmax(query @ key.mT / key.shape[-1] ** 0.5, axis=-1) @ value
        heard = self._linear(f"{name}.attention.output.dense", heard.swapaxes(0, 1).reshape(states.shape))
        states = self._normalised(f"{name}.attention.output", states + heard)
        wide = self._linear(f"{name}.intermediate.dense", states)
        added = self._linear(f"{name}.output.dense", wide * (1 + erf(wide / 2**0.5)) / 2)
        return self._normalised(f"{name}.output", states + added)

    def token_sum(self, tokens: list[int]) -> NDArray[np.float64]:
        """The sum of the last layer's states, those of the opening and closing tokens included."""
        opening, closing = self._tokenizer.encode("").ids
        words, places, kinds = (
            self._weights[f"embeddings.{name}_embeddings.weight"]
            for name in ("word", "position", "token_type")
        )
        states = words[[opening, *tokens, closing]] + places[: len(tokens) + 2] + kinds[0]
        states = self._normalised("embeddings", states)
        for layer in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{layer}", states)
        return np.asarray(states.sum(0), dtype=np.float64)


load_encoder = cache(QuickEncoder)
