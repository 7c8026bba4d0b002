"""`create_app`. It imports without the `serve` extra, so that it can ask for it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ecn_core.errors import InputError, require_extra
from graphs.binding import bind_pipelines
from graphs.build import build_graph
from graphs.compiled import Graph
from graphs.pipelines import PipelineSpec
from judges import Judge
from judges.specs import JudgeSpecs, get_judges
from providers.specs import ProviderSpec
from stages import Pipeline

if TYPE_CHECKING:
    from fastapi import FastAPI


@dataclass(frozen=True)
class Offer:
    """A pipeline that clients may choose."""

    pipeline: Pipeline
    graph: Graph
    judges: Sequence[Judge]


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
) -> "FastAPI":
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
    require_extra("serve", "create_app")
    from graphs.server.app import serving

    server_key = os.environ.get("ECN_SERVER_KEY") if server_key is None else server_key
    if server_key == "":
        raise InputError("The server's key is empty. Give ECN_SERVER_KEY a value, or unset it.")
    if max_requests < 1:
        raise InputError("The server must allow at least one request.")
    # A stage that is not run would show that someone else has sent the same demographics.
    offers = _offers(pipelines, provider, judges, {"persona_cache": 0, **graph_options})
    return serving(offers, server_key, max_requests, details, allowed_hosts)
