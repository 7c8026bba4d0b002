"""The routes."""

import time
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from ecn_core.errors import InputError
from graphs.server.answers import Answer, Format
from graphs.server.chat import ChatFormat
from graphs.server.create import Offer
from graphs.server.errors import ApiError
from graphs.server.guard import Guard, check_room, read_json
from graphs.server.metrics import Metrics, Observer
from graphs.server.page import page_response
from graphs.server.request import ChatRequest
from graphs.server.responses import ResponsesFormat, ResponsesRequest
from graphs.server.turns import ServedTurn


def serving(
    offers: dict[str, Offer],
    server_key: str | None,
    max_requests: int,
    details: bool,
    allowed_hosts: Sequence[str],
) -> FastAPI:
    listed = {"object": "model", "created": int(time.time()), "owned_by": "empathy-cascade"}
    app, metrics = FastAPI(openapi_url=None), Metrics()
    app.add_middleware(Guard, api_key=server_key, concurrency=max_requests, hosts=allowed_hosts)
    app.add_middleware(Observer, metrics=metrics)

    def offer_of(name: str) -> Offer:
        if name not in offers:
            raise ApiError(404, f"No such model. Choose from: {', '.join(offers)}.", "model_not_found")
        return offers[name]

    def answer(request: Request, asked: ChatRequest, form: Format) -> Response:
        offer = offer_of(asked.model)
        request.scope["ecn"]["pipeline"] = offer.pipeline.name
        if asked.details and not details:
            raise ApiError(403, "This server shows no details. Its operator can pass --details.")
        if asked.context and not server_key:  # Stages trust it, as they would a customer's number.
            raise ApiError(403, "Only a server that has a key takes context. Set ECN_SERVER_KEY.")
        check_room(turn := ServedTurn(offer, asked))
        return Answer(turn, form, metrics, request.scope["ecn"]["id"])

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        return ApiError(error.status_code, error.detail).response()

    @app.exception_handler(ValidationError)
    async def malformed(_: Request, error: ValidationError) -> Response:
        return ApiError.malformed(error).response()

    @app.exception_handler(ApiError)
    @app.exception_handler(InputError)
    async def refused(request: Request, error: Exception) -> Response:
        return ApiError.of(error, request.scope["ecn"]["id"]).response()

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        asked = ChatRequest.model_validate(await read_json(request))
        return answer(request, asked, ChatFormat(asked))

    @app.post("/v1/responses")
    async def responses(request: Request) -> Response:
        asked = ResponsesRequest.model_validate(await read_json(request))
        return answer(request, asked.as_chat(), ResponsesFormat(asked))

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{"id": name, **listed} for name in offers]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        offer_of(name)
        return {"id": name, **listed}

    @app.get("/metrics")
    async def measured() -> Response:
        return metrics.response()

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/")
    async def page() -> Response:
        return page_response(details)

    return app
