"""Run the server's application in one process or several, until a signal stops it."""

import logging
import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn
from uvicorn.supervisors import Multiprocess

from ecn_core.errors import EcnError
from ecn_core.terminal import stderr

_BACKLOG = 2048


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise EcnError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error
    # Else a token can wait 40 ms for the next.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def log_requests() -> None:
    log = logging.getLogger("ecn.access")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    log.propagate = False


def serve(make_app: Callable[[], Any], listener: socket.socket, workers: int, drain: int) -> None:
    """Each worker is a new process, which calls `make_app` for itself."""
    config = uvicorn.Config(
        make_app,
        factory=True,
        workers=workers,
        log_level="warning",
        # Longer than clients keep an idle connection, or one may send on a connection as it is closed.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=drain,
        timeout_worker_healthcheck=600,  # A worker that loads a model does not answer.
    )
    if workers == 1:
        config.load()  # Now, so that the first person does not wait for the models.
    address, port = listener.getsockname()[:2]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises it again once it has drained.
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="ecn-metrics-") as metrics:
        stderr.print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}")
        if workers == 1:
            uvicorn.Server(config).run([listener])
        else:
            os.environ.setdefault("PROMETHEUS_MULTIPROC_DIR", metrics)
            Multiprocess(config, [listener]).run()
