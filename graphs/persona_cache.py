"""Stages that depend on the demographics alone, kept so that a known persona costs one call."""

import threading
from collections import OrderedDict
from copy import deepcopy

from ecn_core.runs.folder import digest
from graphs.state import StageRecord
from providers.calls import Call


class PersonaCache:
    """In memory, and forgets the least recently used of its `size` entries first."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._records: OrderedDict[str, StageRecord] = OrderedDict()
        self._lock = threading.Lock()

    @staticmethod
    def _key(call: Call) -> str:
        texts = [message.text for message in call.messages]
        return digest([call.model.describe(), dict(call.defaults), dict(call.settings), texts])

    def get(self, call: Call) -> StageRecord | None:
        key = self._key(call)
        with self._lock:
            if key not in self._records:
                return None
            self._records.move_to_end(key)
            return deepcopy(self._records[key])

    def put(self, call: Call, record: StageRecord) -> None:
        """A refusal is not kept, or one bad sample would stand for that persona from then on."""
        if record["outcome"] in ("ok", "cut_off"):
            key, kept = self._key(call), deepcopy(record)
            kept.update({"cached": True, "input_tokens": 0, "output_tokens": 0, "seconds": 0})
            with self._lock:
                self._records[key] = kept
                while len(self._records) > self._size:
                    self._records.popitem(last=False)
