"""Continuous batching: one thread advances every call in flight by a token at a time."""

import atexit
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np
import torch
from torch import Tensor

from providers.local.forward import Sequence, choose_forward
from providers.local.hardware import release_memory

_READ_PER_STEP = 512  # Prompt tokens. More gains no speed, and stalls the streams that are decoding.
_WORTH_KEEPING = 16
_WORTH_RELEASING = 2**27  # Bytes.


@dataclass(eq=False)
class Job:
    """`emit` gets None for a step without a token, each token id, then a finish reason or an error."""

    prompt: list[int]
    max_tokens: int
    temperature: float
    top_p: float
    seed: int | None
    emit: Callable[[int | str | Exception | None], object]
    top_k: int = 0
    repetition_penalty: float = 1
    cancelled: bool = False
    sequence: Sequence = field(init=False)
    generator: torch.Generator = field(init=False)

    def __post_init__(self) -> None:
        self.sequence = Sequence(list(self.prompt), len(self.prompt) + self.max_tokens)
        self.generator = torch.Generator()  # Its own, so that its neighbours cannot change its sample.
        if self.seed is None:
            self.generator.seed()
        else:
            self.generator.manual_seed(self.seed)

    def sample(self, logits: Tensor) -> int:
        if self.repetition_penalty != 1:
            seen, logits = torch.tensor(self.sequence.tokens), logits.clone()
            logits[seen] *= torch.where(
                logits[seen] < 0, self.repetition_penalty, 1 / self.repetition_penalty
            )
        if 0 < self.top_k < len(logits):
            logits = logits.masked_fill(logits < logits.topk(self.top_k).values[-1], -torch.inf)
        if self.temperature == 0:
            return int(logits.argmax())
        weights = chances = (logits / self.temperature).softmax(-1)
        if self.top_p < 1:
            # NumPy sorts bare values dozens of times faster than torch sorts them with their places.
            weights = -torch.from_numpy(np.sort(-chances.numpy()))
            weights = weights[weights.cumsum(0) - weights < self.top_p]
        # One uniform number per token; `multinomial` draws one for every word of the vocabulary.
        bounds = weights.cumsum(0, dtype=torch.float64)
        if not len(bounds) or not bounds[-1].isfinite():
            raise FloatingPointError("the model's output is not finite; try dtype='float32'")
        point = torch.rand((), generator=self.generator, dtype=torch.float64) * bounds[-1]
        choice = int(torch.searchsorted(bounds, point))
        if weights is chances:
            return choice
        equals = (chances == weights[choice]).nonzero()
        return int(equals[choice - int((weights > weights[choice]).sum())])


class Engine:
    """The caches of running and finished calls stay within `cache_bytes`, unless one call needs more."""

    def __init__(self, model: Any, stop_tokens: set[int], max_batch: int, cache_bytes: int) -> None:
        self._forward = choose_forward(model)
        self._stop_tokens = stop_tokens
        self._max_batch = max_batch
        self._token_limit = cache_bytes // self._forward.bytes_per_token
        self._waiting: deque[Job] = deque()
        self._running: list[Job] = []
        self._kept: list[Sequence] = []  # Prompts of finished calls, the oldest first.
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self.tokens_read = self.tokens_reused = self.peak_cached_tokens = self._freed_bytes = 0

    def submit(self, job: Job) -> None:
        with self._lock:
            self._waiting.append(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="ecn-engine", daemon=True)
                self._thread.start()
                atexit.register(self._shut_down)

    def _shut_down(self) -> None:
        """A daemon thread that is inside torch when Python exits aborts the process."""
        with self._lock:
            thread = self._thread
            for job in (*self._waiting, *self._running):
                job.cancelled = True
        if thread:
            thread.join()

    @torch.inference_mode()
    def _work(self) -> None:
        while True:
            with self._lock:
                self._running = [job for job in self._running if not job.cancelled]
                self._waiting = deque(job for job in self._waiting if not job.cancelled)
                if not self._running and not self._waiting:
                    self._thread = None
                    atexit.unregister(self._shut_down)
                    return
            try:
                self._admit()
                self._step()
            except Exception as error:
                self._kept.clear()  # The likely cause is memory.
                for job in self._running:
                    job.emit(error)
                self._running = []

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._max_batch:
            sequence = self._waiting[0].sequence
            needed = sequence.capacity + sum(job.sequence.capacity for job in self._running)
            if self._running and needed > self._token_limit:
                return
            with self._lock:
                self._running.append(self._waiting.popleft())
            self._reuse_prefix(sequence)
            while self._kept and needed + sum(kept.capacity for kept in self._kept) > self._token_limit:
                self._kept.pop(0)
            cached = needed + sum(kept.capacity for kept in self._kept)
            self.peak_cached_tokens = max(self.peak_cached_tokens, cached)

    def _reuse_prefix(self, sequence: Sequence) -> None:
        def shared(donor: Sequence) -> int:
            # The last token is always read, since its logits are not kept.
            return sum(takewhile(bool, map(eq, donor.tokens[: donor.seen], sequence.tokens[:-1])))

        donor = max([*self._kept, *(job.sequence for job in self._running)], key=shared)
        if count := shared(donor):
            self._forward.inherit(sequence, donor, count)
            self.tokens_reused += sequence.seen
            if donor in self._kept and donor.seen - count < _WORTH_KEEPING < count // 2:
                self._kept.remove(donor)  # The new call holds nearly all of it, as a next stage does.

    def _step(self) -> None:
        allowance, work = _READ_PER_STEP, {}
        for job in self._running:
            unseen = len(job.sequence.tokens) - job.sequence.seen
            if count := min(unseen, max(allowance, unseen == 1)):
                work[job] = count
                allowance = max(0, allowance - count)
        logits = self._forward([(job.sequence, count) for job, count in work.items()]).float().cpu()
        self.tokens_read += sum(work.values())
        rows = dict(zip(work, logits, strict=True))
        for job in (*self._running, *self._waiting.copy()):
            if job.sequence.seen < len(job.sequence.tokens):
                job.emit(None)
            else:
                self._advance(job, job.sample(rows[job]))

    def _advance(self, job: Job, token: int) -> None:
        sequence = job.sequence
        if token in self._stop_tokens:
            self._finish(job, "stop")
            return
        sequence.tokens.append(token)
        job.emit(token)
        if len(sequence.tokens) == sequence.capacity:
            self._finish(job, "length")

    def _finish(self, job: Job, reason: str) -> None:
        self._running.remove(job)
        kept = Sequence(job.prompt, len(job.prompt))
        self._forward.inherit(kept, job.sequence, len(job.prompt))
        job.sequence.cache = None
        if kept.seen and kept.capacity <= self._token_limit:
            self._kept.append(kept)
        self._freed_bytes += job.sequence.capacity * self._forward.bytes_per_token
        if self._freed_bytes > _WORTH_RELEASING:
            self._freed_bytes = 0
            release_memory()
        job.emit(reason)
