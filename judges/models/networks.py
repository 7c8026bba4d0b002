"""The models behind the local judges: loaded once, shared, and run in batches. Importing it loads torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence

from judges.models.windows import windows
from providers.local.hardware import load_exact
from providers.local.hub import context_length, from_pretrained

Floats = NDArray[np.float64]
Reader = Callable[[Any, torch.Tensor, torch.Tensor], Any]

_loaded: dict[tuple[str, str], "Network"] = {}
_loading = threading.Lock()


class Network:
    def __init__(self, auto_class: str, name: str) -> None:
        self.tokenizer = from_pretrained("AutoTokenizer", name)
        self.model = load_exact(auto_class, name)
        self.limit = context_length(self.model.config) or 512
        self._tokenizing = threading.Lock()
        # Where the tokenizer puts its special tokens round one text and round two.
        text = self.tokens(["a"])[0]
        self._single = self._frame(self.tokenizer("a").input_ids, text)
        self._pair = self._frame(self.tokenizer("a", "a").input_ids, text)

    @staticmethod
    def _frame(framed: list[int], text: list[int]) -> list[list[int]]:
        frame: list[list[int]] = [[]]
        while framed:
            if framed[: len(text)] == text:
                frame, framed = [*frame, []], framed[len(text) :]
            else:
                frame[-1].append(framed.pop(0))
        return frame

    def tokens(self, texts: Sequence[str]) -> list[list[int]]:
        """Ids without special tokens. One that is spelled out in a text, such as `</s>`, stays text."""
        with self._tokenizing:
            encoded = self.tokenizer(
                list(texts), add_special_tokens=False, split_special_tokens=True, verbose=False
            )
        return list(encoded.input_ids)

    def framed(self, first: list[int], second: list[int] | None = None) -> list[int]:
        """One text or a pair, with the special tokens that the model expects."""
        if second is None:
            return [*self._single[0], *first, *self._single[1]]
        return [*self._pair[0], *first, *self._pair[1], *second, *self._pair[2]]

    def _batches(self, rows: Sequence[list[int]]) -> Iterator[list[int]]:
        """Indices of rows of like length, so that little work goes into padding."""
        budget = 1024 if self.model.device.type == "cpu" else 8192
        batch: list[int] = []
        for index in sorted(range(len(rows)), key=lambda index: len(rows[index])):
            size = len(rows[index])
            if batch and (size * (len(batch) + 1) > budget or size > 1.15 * len(rows[batch[0]]) + 2):
                yield batch
                batch = []
            batch.append(index)
        yield batch

    @torch.no_grad()
    def run_for_tensors(self, rows: Sequence[list[int]], read: Reader, **options: bool) -> list[torch.Tensor]:
        """`read(output, ids, mask)[i]` for each row. Padding is on the right, so it moves no position."""
        results: dict[int, torch.Tensor] = {}
        padding, device = self.tokenizer.pad_token_id or 0, self.model.device
        options |= {"use_cache": False} if hasattr(self.model.config, "use_cache") else {}
        for batch in self._batches(rows) if rows else ():
            tensors = [torch.tensor(rows[index]) for index in batch]
            ids = pad_sequence(tensors, batch_first=True, padding_value=padding).to(device)
            mask = pad_sequence([torch.ones_like(t) for t in tensors], batch_first=True).to(device)
            values = read(self.model(input_ids=ids, attention_mask=mask, **options), ids, mask)
            results.update(zip(batch, values.cpu(), strict=True))
        return [results[index] for index in range(len(rows))]

    def run(self, rows: Sequence[list[int]], read: Reader) -> list[Floats]:
        return [result.double().numpy() for result in self.run_for_tensors(rows, read)]

    def classify(self, texts: Sequence[str], hypotheses: Sequence[str] = ()) -> list[tuple[Floats, Floats]]:
        """For each text, its windows' logits (window, hypothesis, label) and their shares of its tokens."""
        seconds: Sequence[list[int] | None] = self.tokens(hypotheses) if hypotheses else [None]
        room = self.limit - max(len(self.framed([], second)) for second in seconds)
        pieces = [windows(tokens, room) for tokens in self.tokens(texts)]
        rows = [self.framed(piece, second) for text in pieces for piece in text for second in seconds]
        logits = iter(self.run(rows, lambda output, *_: output.logits))
        results = []
        for text in pieces:
            sizes = np.array([max(1, len(piece)) for piece in text])
            results.append((np.array([[next(logits) for _ in seconds] for _ in text]), sizes / sizes.sum()))
        return results


def load_network(auto_class: str, name: str) -> Network:
    with _loading:
        if (auto_class, name) not in _loaded:
            _loaded[auto_class, name] = Network(auto_class, name)
        return _loaded[auto_class, name]
