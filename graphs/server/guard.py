"""What a request must pass before it may cost anything: the key, and the limits."""

import asyncio
import json
import re
import secrets
from collections.abc import Sequence
from ipaddress import ip_address
from typing import Any

from fastapi import Request
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ecn_core.text import encodable
from graphs.server.errors import ApiError
from graphs.server.turns import ServedTurn
from judges.crisis.first_pass import CAUTION, FirstPass

MAX_BODY_BYTES = 2**20
_BODY_SECONDS = 30
_GLANCE = 2000  # Characters.


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    """Plain ASGI middleware, so that a streamed reply holds its place until its last byte."""

    def __init__(self, app: ASGIApp, api_key: str | None, concurrency: int, hosts: Sequence[str]) -> None:
        self._hosts = {"localhost", *(host.lower() for host in hosts)}
        self._app, self._api_key, self._free = app, api_key, concurrency

    def _has_key(self, scope: Scope) -> bool:
        scheme, _, given = Headers(scope=scope).get("authorization", "").partition(" ")
        key = (self._api_key or "").encode()
        return scheme.lower() == "bearer" and secrets.compare_digest(given.encode("latin-1"), key)

    def _is_misdirected(self, scope: Scope) -> bool:
        """Any web page can point a name of its own at loopback, and then read the answers."""
        host = re.sub(r":\d*$", "", Headers(scope=scope).get("host", "").lower()).strip("[]")
        is_open = not self._api_key and is_loopback((scope.get("server") or [""])[0])
        return is_open and host not in self._hosts and not is_loopback(host)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and self._is_misdirected(scope):
            error = ApiError(
                403, "That is not this server's name. Behind a proxy, set a key or --allow-host."
            )
            await error.response()(scope, receive, send)
        elif scope["type"] != "http" or scope["ecn"]["route"] in ("/", "/health"):
            await self._app(scope, receive, send)
        elif self._api_key and not self._has_key(scope):
            error = ApiError(401, "Send this server's key as `Authorization: Bearer KEY`.", "invalid_api_key")
            await error.response()(scope, receive, send)
        elif scope["method"] != "POST":  # An operator needs the metrics most when the server is full.
            await self._app(scope, receive, send)
        elif not self._free:
            await ApiError.overloaded().response()(scope, receive, send)
        else:
            self._free -= 1
            try:
                await self._app(scope, receive, send)
            finally:
                self._free += 1


def check_room(turn: ServedTurn) -> None:
    """While a model turns calls away, a new turn would only take the place of one that is half paid for.

    A message that looks like a crisis is let in, since its referral needs no model.
    """
    is_full = any(stage.provider.is_overloaded for stage in turn.offer.pipeline.stages)
    if is_full and FirstPass(False).read(turn.message[-_GLANCE:]).risk < CAUTION:
        raise ApiError.overloaded()


async def _read_body(request: Request) -> bytes:
    # Any web page can make a browser post plain text to a local port, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "Send the request with Content-Type: application/json.")
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for piece in request.stream():
                body += piece
                if len(body) > MAX_BODY_BYTES:
                    raise ApiError(413, f"The request is over {MAX_BODY_BYTES:,} bytes. Send less history.")
    except (TimeoutError, ClientDisconnect) as error:
        raise ApiError(408, f"The request did not arrive whole within {_BODY_SECONDS} s.") from error
    return bytes(body)


async def read_json(request: Request) -> Any:
    """Half an emoji, in bytes or as an escape, is mended."""
    text = (await _read_body(request)).decode("utf-8-sig", "replace")
    try:
        return json.loads(
            encodable(json.dumps(json.loads(text), ensure_ascii=False)) if "\\u" in text else text
        )
    except (ValueError, RecursionError) as error:
        raise ApiError(400, "The request is not valid JSON, or is nested too deeply.") from error
