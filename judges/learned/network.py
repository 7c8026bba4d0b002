"""The `empathy` judge's own network, on top of a frozen encoder. Importing it loads torch.

Two convolutions read each sentence of a reply, token by token. Beside its state in the encoder, each token
carries how closely the message has it, which is what tells an understood fact from an invented one.
"""

import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import torch
from cachetools import LRUCache
from torch import Tensor, nn
from torch.nn.functional import dropout, normalize, relu

from judges.learned.embedding import WINDOW
from judges.models.networks import Network
from judges.models.windows import windows

_WIDTH = 128
_MATCHES = 5
_KEPT_TOKENS = 16_000  # 50 MB.


@dataclass(frozen=True)
class Encoded:
    """A text's tokens, one sentence after the other."""

    ids: Tensor
    states: Tensor
    """For each token, those of the encoder's middle layer and of its last."""
    sizes: list[int]

    @cached_property
    def meanings(self) -> Tensor:
        """A unit vector for each sentence."""
        return normalize(
            torch.stack([own.float().sum(0) for own in torch.split(self.states[:, -1], self.sizes)])
        )

    @cached_property
    def meaning(self) -> Tensor:
        return normalize(self.meanings.sum(0), dim=0)


def _two_layers(output: Any, *_: Tensor) -> Tensor:
    return torch.stack([output.hidden_states[len(output.hidden_states) // 2], output.last_hidden_state], 2)


class _Sentences:
    """Keeps the latest that it has read: a message comes with many replies, and a reply to several judges."""

    def __init__(self, encoder: Network) -> None:
        self._encoder, self._lock = encoder, threading.Lock()
        self._known = LRUCache[str, tuple[Tensor, Tensor]](_KEPT_TOKENS, lambda own: len(own[0]))

    def read(self, sentences: Iterable[str]) -> dict[str, tuple[Tensor, Tensor]]:
        """Each one's token ids and states."""
        encoder, wanted = self._encoder, dict.fromkeys(sentences)
        with self._lock:
            known = {sentence: self._known[sentence] for sentence in wanted if sentence in self._known}
        if not (new := [sentence for sentence in wanted if sentence not in known]):
            return known
        pieces = [[encoder.framed(part) for part in windows(own, WINDOW)] for own in encoder.tokens(new)]
        rows = list(chain(*pieces))
        found = encoder.run_for_tensors(rows, _two_layers, output_hidden_states=True)
        states = (own[: len(row)] for own, row in zip(found, rows, strict=True))
        read = {
            sentence: (torch.tensor(list(chain(*own))), torch.cat([next(states) for _ in own]))
            for sentence, own in zip(new, pieces, strict=True)
        }
        with self._lock:
            self._known.update(pair for pair in read.items() if len(pair[1][0]) <= WINDOW)
        return known | read


_sentences = cache(_Sentences)


def encode(encoder: Network, texts: Sequence[Sequence[str]]) -> list[Encoded]:
    """Each text is given as its sentences."""
    read = _sentences(encoder).read(chain(*texts))
    parts = (zip(*map(read.__getitem__, text), strict=True) for text in texts)
    return [Encoded(torch.cat(ids), torch.cat(states), list(map(len, ids))) for ids, states in parts]


def _pooled(rows: Tensor, sizes: Sequence[int]) -> Tensor:
    """The most and the mean of each run of rows."""
    lengths = torch.tensor(sizes)
    return torch.cat([torch.segment_reduce(rows, how, lengths=lengths) for how in ("max", "mean")], 1)


class Reader(nn.Module):
    """Gives the log-odds of each sentence's roles, and `outputs` numbers for each reply.

    Args:
        words: The encoder's table of word pieces.
    """

    def __init__(self, words: Tensor, roles: int, outputs: int) -> None:
        super().__init__()
        self._words, size = normalize(words.detach().float().cpu()), words.shape[1]
        self.state, self.match = nn.Linear(2 * size, _WIDTH), nn.Linear(_MATCHES, _WIDTH)
        self.convolutions = nn.ModuleList(nn.Linear(3 * _WIDTH, _WIDTH) for _ in range(2))
        self.sentence = nn.Linear(2 * _WIDTH + 2, _WIDTH)
        self.context, self.roles = nn.Linear(2 * _WIDTH, _WIDTH), nn.Linear(_WIDTH, roles)
        self.message, self.answer = nn.Linear(size, 16), nn.Linear(2 * _WIDTH, 16)
        self.whole = nn.Linear(2 * _WIDTH + 16 + 2 * _MATCHES + 6, _WIDTH)
        self.outputs = nn.Linear(_WIDTH + 2 * roles, outputs)

    def _matches(self, reply: Encoded, message: Encoded) -> Tensor:
        """Whether the message has each token, and with the one before it; and its nearest in three layers."""
        same = reply.ids[:, None] == message.ids
        ours, theirs = (
            normalize(torch.cat([self._words[text.ids, None], text.states.float()], 1), dim=2).transpose(0, 1)
            for text in (reply, message)
        )
        pairs = same & same.roll((1, 1), (0, 1))
        return torch.stack([same.any(1), pairs.any(1), *(ours @ theirs.mT).amax(2)], 1) * 3 - 1.5

    def _dropped(self, rows: Tensor) -> Tensor:
        return dropout(rows, 0.2, self.training)

    def _tokens(self, states: Tensor, matches: Tensor, sizes: Sequence[int]) -> Tensor:
        rows = relu(self.state(states.flatten(1).float()) + self.match(matches))
        goes_on = torch.ones(len(rows), 1).index_fill(0, torch.tensor(sizes).cumsum(0) - 1, 0)
        for convolution in self.convolutions:
            near = self._dropped(rows)
            near = torch.cat([(near * goes_on).roll(1, 0), near, near.roll(-1, 0) * goes_on], 1)
            rows = rows + relu(convolution(near))
        return rows

    def forward(self, replies: Sequence[Encoded], messages: Sequence[Encoded]) -> tuple[Tensor, Tensor]:
        pairs = list(zip(replies, messages, strict=True))
        sizes, counts = [size for reply in replies for size in reply.sizes], [len(r.sizes) for r in replies]
        matches = torch.cat([self._matches(*pair) for pair in pairs])
        tokens = self._tokens(torch.cat([reply.states for reply in replies]), matches, sizes)
        nearness = 8 * torch.cat(
            [torch.stack([r.meanings @ m.meaning, (r.meanings @ m.meanings.T).amax(1)], 1) for r, m in pairs]
        )
        alone = relu(self.sentence(torch.cat([self._dropped(_pooled(tokens, sizes)), nearness - 2], 1)))
        whole = self._dropped(_pooled(alone, counts))
        among_others = alone + self.context(whole).repeat_interleave(torch.tensor(counts), 0)
        roles = self.roles(self._dropped(relu(among_others)))

        asked = self.message(self._dropped(torch.stack([message.meaning for message in messages]) * 10))
        overall = torch.tensor([[8 * r.meaning @ m.meaning - 3, len(r.ids) ** 0.5 / 4 - 2] for r, m in pairs])
        summaries = _pooled(matches, [len(reply.ids) for reply in replies]), _pooled(nearness - 2, counts)
        seen = relu(self.whole(torch.cat([whole, asked * self.answer(whole), *summaries, overall], 1)))
        return roles, self.outputs(torch.cat([self._dropped(seen), 3 * _pooled(roles.softmax(1), counts)], 1))
