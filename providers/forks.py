"""Keep a forked process off the connections of chat models that were passed in.

Two processes that read one connection get each other's replies. httpx has no public way to forget a
connection and keep its client, so this one place reaches into it. A test with the real clients guards that.
"""

import os
from typing import Any
from weakref import WeakValueDictionary

_SDK_CLIENTS = ("root_client", "root_async_client", "_client", "_async_client")

_models: WeakValueDictionary[int, Any] = WeakValueDictionary()
_inherited: list[Any] = []  # Kept, since closing one could end it for the parent too.


def part_connections_at_fork(chat: Any) -> None:
    _models[id(chat)] = chat


def _forget_connections() -> None:
    for chat in list(_models.values()):
        for name in _SDK_CLIENTS:
            http = getattr(getattr(chat, name, None), "_client", None)
            for transport in (getattr(http, "_transport", None), *getattr(http, "_mounts", {}).values()):
                connections = getattr(getattr(transport, "_pool", None), "_connections", [])
                _inherited.extend(connections)
                connections.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_connections)
