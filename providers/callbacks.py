"""Tell the callback handlers that feed a stream from those that trace or count."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import filterfalse

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.runnables.config import ensure_config, var_child_runnable_config


def is_stream(handler: BaseCallbackHandler) -> bool:
    """Those of LangGraph's `messages` mode, `astream_events` and `astream_log`."""
    return hasattr(handler, "tap_output_aiter")


@contextmanager
def muted() -> Iterator[None]:
    """No model that is called inside this block reaches a stream. Tracers still see it."""
    config = ensure_config()
    callbacks = config.get("callbacks")
    if isinstance(callbacks, BaseCallbackManager):
        config["callbacks"] = kept = callbacks.copy()
        kept.handlers = list(filterfalse(is_stream, kept.handlers))
        kept.inheritable_handlers = list(filterfalse(is_stream, kept.inheritable_handlers))
    else:
        config["callbacks"] = list(filterfalse(is_stream, callbacks or []))
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)
