"""How many calls a server takes at once, learnt from those that it turns away."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from providers.errors import TransientError

_REMEMBERED = 60  # Seconds.


class Room:
    """After a 429, calls beyond those that the server was answering wait here, and spend no retry.

    Once as many have succeeded, each further success adds a place, so that the limit soon recovers.
    """

    def __init__(self) -> None:
        self._busy = self._places = self._successes = 0
        self._forgotten = self._pause_ends = -math.inf
        self._waiting: list[asyncio.Future[None]] = []

    @property
    def is_overloaded(self) -> bool:
        return bool(self._waiting) or time.monotonic() < self._pause_ends

    def _is_full(self) -> bool:
        return time.monotonic() < self._forgotten and self._busy >= max(self._places, self._successes)

    @asynccontextmanager
    async def place(self) -> AsyncIterator[None]:
        while self._is_full():
            self._waiting.append(freed := asyncio.get_running_loop().create_future())
            await freed
        self._busy += 1
        try:
            yield
            self._successes += 1
        except TransientError as error:
            if error.is_overload:
                now, self._places, self._successes = time.monotonic(), max(1, self._busy - 1), 0
                self._forgotten = now + _REMEMBERED
                self._pause_ends = now + min(error.retry_after or 0, _REMEMBERED)
            raise
        finally:
            self._busy -= 1
            waiting, self._waiting = self._waiting, []
            for freed in waiting:
                if not freed.done():
                    freed.set_result(None)
