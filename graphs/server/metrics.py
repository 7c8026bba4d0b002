"""What an operator can watch: Prometheus metrics and an access log. Neither holds what people wrote."""

import json
import logging
import os
import re
import time
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

access_log = logging.getLogger("ecn.access")

_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120)
_ROUTES = ("/", "/health", "/metrics", "/v1/models", "/v1/chat/completions", "/v1/responses")
_HUNG_UP = 499


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"ecn_{name}", text, labels, registry=self._registry)

        def seconds(name: str, text: str, *labels: str) -> Histogram:
            return Histogram(f"ecn_{name}_seconds", text, labels, registry=self._registry, buckets=_SECONDS)

        self.requests = counter("requests", "HTTP requests.", "route", "status")
        self.outcomes = counter("outcomes", "How turns ended.", "pipeline", "outcome")
        self.first_token = seconds("time_to_first_token", "Until the reply's first text.", "pipeline")
        self._stages = seconds("stage", "The time of a stage.", "pipeline", "stage")
        self._tokens = counter("stage_tokens", "The tokens of a stage.", "pipeline", "stage", "direction")
        self._crises = counter("crisis_flags", "Turns that the crisis screen flagged.", "pipeline", "level")
        self._refused = counter("rewrites_refused", "Rewrites in whose place the draft was sent.", "pipeline")

    def count_turn(self, pipeline: str, state: Mapping[str, Any]) -> None:
        for stage in state["stages"]:
            self._stages.labels(pipeline, stage["name"]).observe(stage["seconds"])
            for direction in "input", "output":
                self._tokens.labels(pipeline, stage["name"], direction).inc(stage[f"{direction}_tokens"] or 0)
        if state["crisis"]:
            self._crises.labels(pipeline, state["crisis_level"]).inc()
        if facts := state["safeguards"].get("facts"):
            self._refused.labels(pipeline).inc(not facts["kept"])

    def response(self) -> Response:
        """With several workers, the sums of all."""
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(registry := CollectorRegistry())  # type: ignore[no-untyped-call]
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


def _route(scope: Scope) -> str:
    """Never the path itself, into which a client can write anything."""
    path = scope["path"].removeprefix(scope.get("root_path", ""))
    return "/v1/models/{id}" if path.startswith("/v1/models/") else path if path in _ROUTES else "other"


class Observer:
    """ASGI middleware that gives each request an id, counts it and logs it."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given, started = Headers(scope=scope).get("x-request-id", ""), time.monotonic()
        name = given if re.fullmatch(r"[\w.-]{1,64}", given, re.ASCII) else uuid4().hex
        line = scope["ecn"] = {"id": name, "route": _route(scope), "status": _HUNG_UP}

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                line["status"] = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", name.encode())]
            await send(message)

        try:
            return await self._app(scope, receive, marked)
        finally:
            self._metrics.requests.labels(line["route"], line["status"]).inc()
            access_log.info("%s", json.dumps(line | {"seconds": round(time.monotonic() - started, 3)}))
