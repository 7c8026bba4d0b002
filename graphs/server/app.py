"""The routes."""

import json
import os
import time
from collections.abc import Sequence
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
from providers.specs import ProviderSpec

_PAGE = Path(__file__).with_name("page.html")
_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'"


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
    graph_options.setdefault("persona_cache", 0)
    offered = bind_pipelines(pipelines, provider)
    graphs = {name: build_graph(one, judges="none", **graph_options) for name, one in offered.items()}
    scoring = {
        name: get_judges(one.judges if judges == () else judges, one.stages[-1].provider.or_named)
        for name, one in offered.items()
    }
    started, page = int(time.time()), _PAGE.read_text(encoding="utf-8")
    page = page if details else page.replace("details: true", "details: false")
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, api_key=server_key, concurrency=max_requests, hosts=allowed_hosts)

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
                asked = ChatRequest.model_validate(json.loads(await read_body(request)))
            except ValidationError as error:
                raise ApiError(400, f"{explain(error)[:500]}.") from error
            except (ValueError, RecursionError) as error:
                raise ApiError(400, "The request is not valid JSON, or is nested too deeply.") from error
            if asked.model not in offered:
                raise ApiError(404, f"No such model. Choose from: {', '.join(offered)}.", "model_not_found")
            if asked.details and not details:
                raise ApiError(403, "This server shows no details. Its operator can pass --details.")
            if asked.context and not server_key:  # Stages trust it, as they would a customer's number.
                raise ApiError(403, "Only a server that has a key takes context. Set ECN_SERVER_KEY.")
            check_turn(offered[asked.model], asked.turn())
            return Answer(graphs[asked.model], offered[asked.model], scoring[asked.model], asked)
        except (ApiError, InputError) as error:
            return ApiError.of(error).response()

    return app
