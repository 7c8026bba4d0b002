"""Give every stage its chat model."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel

from ecn_core.errors import InputError
from ecn_core.options import split_names
from graphs.pipelines import PipelineSpec, load_pipeline
from providers import get_provider
from providers.base import Provider
from providers.calls import describe
from stages import Pipeline

ProviderSpec = str | BaseChatModel | None


def bind_providers(pipeline: Pipeline, provider: ProviderSpec, models: dict[Any, BaseChatModel]) -> Pipeline:
    """The pipeline with a chat model on every stage. `models` collects them, so that a spec loads once."""
    stages = []
    for stage in pipeline.stages:
        spec = provider if stage.provider is None else stage.provider
        if isinstance(spec, str | None) and (spec, stage.base_url) not in models:
            built = get_provider(spec, base_url=stage.base_url)
            # A stage that names the main model shares it, and with it its rate limit and its memory.
            same = isinstance(provider, Provider) and describe(provider) == describe(built)
            models[spec, stage.base_url] = get_provider(provider) if same else built
        model = models[spec, stage.base_url] if isinstance(spec, str | None) else get_provider(spec)
        stages.append(stage.replace(provider=model, base_url=None))
    return pipeline.replace(stages=stages)


def bind_pipelines(specs: str | Sequence[PipelineSpec], provider: ProviderSpec) -> dict[str, Pipeline]:
    """Several pipelines by name, from a list or `a,b`. They share their models."""
    pipelines: dict[str, Pipeline] = {}
    models: dict[Any, BaseChatModel] = {}
    for pipeline in [
        load_pipeline(spec) for spec in (split_names(specs) if isinstance(specs, str) else specs)
    ]:
        if pipeline.name in pipelines:
            raise InputError(f"Two pipelines are named '{pipeline.name}'. Give one another `name`.")
        pipelines[pipeline.name] = bind_providers(pipeline, provider, models)
    if not pipelines:
        raise InputError("Give at least one pipeline.")
    return pipelines
