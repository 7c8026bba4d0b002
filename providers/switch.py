"""The switch that keeps a test suite away from real models."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

from ecn_core.errors import UnavailableError

T = TypeVar("T")

_blocks: list[bool] = []
"""For each, whether it allows local judges."""
_permitted: list[tuple[str, ...]] = []


@contextmanager
def _holding(items: list[T], item: T) -> Iterator[None]:
    items.append(item)
    try:
        yield
    finally:
        items.remove(item)


@contextmanager
def forbid_real_requests(*, allow_local_judges: bool = False) -> Iterator[None]:
    """Inside this block, on every thread, built-in providers and judges neither call nor load a model.

    Doubles still work, and so does `pytest --ecn-record`. A chat model that you built is not affected.

    Args:
        allow_local_judges: Lets judges such as `empathy`, and the crisis screen's encoder, load and run.
    """
    with _holding(_blocks, allow_local_judges):
        yield


def permitting(*names: str) -> AbstractContextManager[None]:
    """For the model that is being recorded."""
    return _holding(_permitted, names)


def check_allowed(what: str, *, is_judge: bool = False) -> None:
    if _blocks and not (is_judge and all(_blocks)) and not any(what in names for names in _permitted):
        fix = "Pass allow_local_judges=True, or use a FunctionJudge" if is_judge else "Use a test double"
        raise UnavailableError(f"Real requests are forbidden here, and {what} is real. {fix}.")
