"""Start or join Ray. This is the one place that reaches into Ray's private parts."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pkgutil import resolve_name
from typing import Any

from ecn_core.errors import UnavailableError, require_extra

_TESTED = "2.61"


@contextmanager
def _replaced(owner: str, name: str, value: Any) -> Iterator[None]:
    try:
        former = getattr(found := resolve_name(owner), name)
    except (ImportError, AttributeError) as error:
        raise UnavailableError(f"This Ray lacks {owner}.{name}. Install ray=={_TESTED}.*") from error
    setattr(found, name, value)
    try:
        yield
    finally:
        setattr(found, name, former)


def _nothing(*_: Any, **__: Any) -> None: ...


def start_ray() -> Any:
    """Join the cluster at RAY_ADDRESS, or else start one that nothing outside this machine can reach."""
    require_extra("ray", "--engine ray")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray to loopback.
    import ray

    if ray.is_initialized():
        return ray
    if address == "local" and not ray.__version__.startswith(f"{_TESTED}."):
        raise UnavailableError(
            f"Only Ray {_TESTED} is known to stay on this machine when it is started here, and this is "
            f"{ray.__version__}. Install ray=={_TESTED}.*, or start Ray yourself and set RAY_ADDRESS."
        )
    options: dict[str, Any] = {"logging_level": "ERROR", "log_to_driver": False}
    with ExitStack() as starting:
        # Ray has no setting for either. The first prints a worker's death among the results. The second asks
        # the clouds' metadata addresses where it runs, even with the dashboard and usage statistics off.
        starting.enter_context(_replaced("ray._private.worker", "listen_error_messages", _nothing))
        if address == "local":
            starting.enter_context(_replaced("ray._private.node:Node", "start_api_server", _nothing))
            starting.enter_context(_replaced("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False))
            options |= {"include_dashboard": False, "object_store_memory": 2**28}
        try:
            ray.init(address, **options)
        except (ConnectionError, ValueError) as error:
            raise UnavailableError(f"Cannot join Ray at '{address}': {error} Check RAY_ADDRESS.") from error
    return ray
