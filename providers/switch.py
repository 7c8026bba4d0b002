"""The switch that keeps a test suite away from real models."""

from collections.abc import Iterator
from contextlib import contextmanager

from ecn_core.errors import UnavailableError

_blocks: list[object] = []


@contextmanager
def forbid_real_requests() -> Iterator[None]:
    """Inside this block, on every thread, built-in providers and judges neither call nor load a model.

    Doubles still work. A chat model that you built yourself is not affected.
    """
    _blocks.append(None)
    try:
        yield
    finally:
        _blocks.pop()


def check_allowed(what: str) -> None:
    if _blocks:
        raise UnavailableError(f"Real requests are forbidden here, and {what} is real. Use a test double.")
