"""The routes."""

import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from ecn_core.errors import InputError, explain
from graphs.binding import bind_pipelines
from graphs.build import build_graph
from graphs.inputs import check_turn
from graphs.pipelines import PipelineSpec
from graphs.server.answers import Answer
from graphs.server.guard import Guard, read_body
from graphs.server.protocol import ApiError, ChatRequest
from judges.specs import JudgeSpecs, get_judges
from providers.specs import ProviderSpec, as_provider

_PAGE = Path(__file__).with_name("page.html")
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'"


def create_app(
    pipelines: str | Sequence[PipelineSpec],
    provider: ProviderSpec = None,
    judges: JudgeSpecs = (),
    *,
    server_key: str | None = None,
    max_requests: int = 128,
    **graph_options: Any,
) -> FastAPI:
    """An ASGI application that offers these pipelines, and no others, as models.

    Args:
        pipelines: A list of names, files or Pipelines, or `a,b`.
        provider: A spec or a chat model.
        judges: In place of each pipeline's own. They run only for a request that asks for `details`.
        server_key: The bearer key that clients must send. Default: ECN_SERVER_KEY.
        max_requests: Requests in flight. More get a 429.
        **graph_options: For `build_graph`.
    """
    server_key = os.environ.get("ECN_SERVER_KEY") if server_key is None else server_key
    if server_key == "":
        raise InputError("The server's key is empty. Give ECN_SERVER_KEY a value, or unset it.")
    if max_requests < 1:
        raise InputError("The server must allow at least one request.")
    offered = bind_pipelines(pipelines, provider)
    graphs = {name: build_graph(one, judges="none", **graph_options) for name, one in offered.items()}
    scoring = {
        name: get_judges(
            one.judges if judges == () else judges, partial(as_provider, one.stages[-1].provider)
        )
        for name, one in offered.items()
    }
    started, page = int(time.time()), _PAGE.read_text(encoding="utf-8")
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, api_key=server_key, concurrency=max_requests)

    @app.exception_handler(HTTPException)
    async def no_such_route(_: Request, error: HTTPException) -> Response:
        return ApiError(error.status_code, error.detail).response()

    @app.get("/")
    async def try_it() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        common = {"object": "model", "created": started, "owned_by": "empathy-cascade"}
        return {"object": "list", "data": [{"id": name, **common} for name in offered]}

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        try:
            try:
                asked = ChatRequest.model_validate_json(await read_body(request))
            except ValidationError as error:
                raise ApiError(400, f"{explain(error)[:500]}.") from error
            if asked.model not in offered:
                raise ApiError(404, f"No such model. Choose from: {', '.join(offered)}.", "model_not_found")
            check_turn(offered[asked.model], asked.turn())
            return Answer(graphs[asked.model], offered[asked.model], scoring[asked.model], asked)
        except (ApiError, InputError) as error:
            return ApiError.of(error).response()

    return app
