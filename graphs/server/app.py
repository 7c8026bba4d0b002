"""The routes."""

import os
import time
from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from ecn_core.errors import InputError
from graphs.binding import bind_pipelines
from graphs.build import build_graph
from graphs.pipelines import PipelineSpec
from graphs.server.answers import Answer, Format
from graphs.server.chat import ChatFormat
from graphs.server.errors import ApiError
from graphs.server.guard import Guard, check_room, read_json
from graphs.server.metrics import Metrics, Observer
from graphs.server.page import page_response
from graphs.server.request import ChatRequest
from graphs.server.responses import ResponsesFormat, ResponsesRequest
from graphs.server.turns import Offer, ServedTurn
from judges.specs import JudgeSpecs, get_judges
from providers.specs import ProviderSpec


def _offers(
    pipelines: str | Sequence[PipelineSpec],
    provider: ProviderSpec,
    judges: JudgeSpecs,
    options: dict[str, Any],
) -> dict[str, Offer]:
    """A rewrite also answers to its model's name, so that a client need only change its base URL."""
    offers = {
        name: Offer(
            one,
            build_graph(one, judges="none", **options),
            get_judges(one.judges if judges == () else judges, one.stages[-1].provider.or_named),
        )
        for name, one in bind_pipelines(pipelines, provider).items()
    }
    for offer in [offer for offer in offers.values() if offer.pipeline.reads("draft")]:
        if (model := offer.pipeline.stages[-1].provider).remote:
            offers.setdefault(model.model, offer)
    return offers


def create_app(
    pipelines: str | Sequence[PipelineSpec],
    provider: ProviderSpec = None,
    judges: JudgeSpecs = (),
    *,
    server_key: str | None = None,
    max_requests: int = 128,
    details: bool = False,
    allowed_hosts: Sequence[str] = (),
    **graph_options: Any,
) -> FastAPI:
    """An ASGI application that offers these pipelines, and no others, as models.

    Args:
        pipelines: A list of names, files or Pipelines, or `a,b`.
        provider: A spec or a chat model.
        judges: In place of each pipeline's own. They run only for a request that asks for `details`.
        server_key: The bearer key that clients must send. Default: ECN_SERVER_KEY.
        max_requests: Requests in flight. More get a 429.
        details: Lets clients ask for the stages and scores. A stage can repeat the system prompt.
        allowed_hosts: Names beside localhost that it answers to, on loopback and without a key.
        **graph_options: For `build_graph`.
    """
    server_key = os.environ.get("ECN_SERVER_KEY") if server_key is None else server_key
    if server_key == "":
        raise InputError("The server's key is empty. Give ECN_SERVER_KEY a value, or unset it.")
    if max_requests < 1:
        raise InputError("The server must allow at least one request.")
    # A stage that is not run would show that someone else has sent the same demographics.
    offers = _offers(pipelines, provider, judges, {"persona_cache": 0, **graph_options})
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
