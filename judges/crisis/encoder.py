"""A small BERT in NumPy. The person waits for the crisis screen, and torch takes seconds to import."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from numpy.typing import NDArray
from safetensors import safe_open
from tokenizers import Tokenizer

from providers.local.hub import downloading

States = NDArray[np.float32]

_WORDS = "embeddings.word_embeddings.weight"
_MOST_TOKENS = 128  # It was trained on no more.


def _file(model: str, name: str) -> str:
    cached = try_to_load_from_cache(model, name)
    return cached if isinstance(cached, str) else hf_hub_download(model, name)


def _gelu(states: States) -> States:
    return np.asarray(states / 2 * (1 + np.tanh(0.7978846 * states * (1 + 0.044715 * states * states))))


class QuickEncoder:
    def __init__(self, model: str) -> None:
        with downloading(model):
            self._config = json.loads(Path(_file(model, "config.json")).read_bytes())
            file: Any = safe_open(_file(model, "model.safetensors"), "numpy")
            self._tokenizer = Tokenizer.from_file(_file(model, "tokenizer.json"))
        self._words = file.get_slice(_WORDS)  # Four fifths of the model, of which few rows are ever read.
        self._weights = {name: file.get_tensor(name) for name in set(file.keys()) - {_WORDS}}
        self._tokenizer.enable_truncation(_MOST_TOKENS)
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # One that a text spells out stays text.

    def _linear(self, name: str, states: States) -> States:
        return np.asarray(states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"])

    def _normalised(self, name: str, states: States) -> States:
        spread = np.sqrt(states.var(-1, keepdims=True) + self._config["layer_norm_eps"])
        scale, shift = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return np.asarray((states - states.mean(-1, keepdims=True)) / spread * scale + shift)

    def _attention(self, *parts: States) -> States:
        by_head = len(parts[0]), self._config["num_attention_heads"], -1
        query, key, value = (part.reshape(by_head).swapaxes(0, 1) for part in parts)
        scores = query @ key.mT / key.shape[-1] ** 0.5
        odds = np.exp(scores - scores.max(-1, keepdims=True))
        return np.asarray(odds / odds.sum(-1, keepdims=True) @ value).swapaxes(0, 1).reshape(parts[0].shape)

    def _layer(self, name: str, states: States, starts: NDArray[np.int_]) -> States:
        parts = (self._linear(f"{name}.attention.self.{part}", states) for part in ("query", "key", "value"))
        heard = np.concatenate(list(map(self._attention, *(np.split(part, starts) for part in parts))))
        heard = self._linear(f"{name}.attention.output.dense", heard)
        states = self._normalised(f"{name}.attention.output", states + heard)
        added = self._linear(
            f"{name}.output.dense", _gelu(self._linear(f"{name}.intermediate.dense", states))
        )
        return self._normalised(f"{name}.output", states + added)

    def _inputs(self, text: str) -> States:
        words = np.concatenate([self._words[token : token + 1] for token in self._tokenizer.encode(text).ids])
        places, kinds = (
            self._weights[f"embeddings.{n}_embeddings.weight"] for n in ("position", "token_type")
        )
        return np.asarray(words + places[: len(words)] + kinds[0])

    def embed(self, texts: Sequence[str]) -> States:
        """A unit vector for each text: the mean of its tokens. The texts are read end to end, unpadded."""
        inputs = list(map(self._inputs, texts))
        starts = np.cumsum([len(own) for own in inputs])[:-1]
        states = self._normalised("embeddings", np.concatenate(inputs))
        for layer in range(self._config["num_hidden_layers"]):
            states = self._layer(f"encoder.layer.{layer}", states, starts)
        sums = np.add.reduceat(states, [0, *starts])
        return np.asarray(sums / np.linalg.norm(sums, axis=-1, keepdims=True))


load_encoder = cache(QuickEncoder)
