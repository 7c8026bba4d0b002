"""Turn the names and specs in a pipeline into the models, safeguards and judges that they stand for."""

import copy
from collections.abc import Sequence
from dataclasses import is_dataclass
from typing import Any, TypeAlias

from pydantic import TypeAdapter, ValidationError

from ecn_core.errors import InputError, explain
from ecn_core.options import split_names
from ecn_core.registry import Registry
from graphs.pipelines import PipelineSpec, load_pipeline
from graphs.safeguard import Safeguard
from providers.base import Provider
from providers.specs import ProviderSpec, as_provider, provider_at
from stages import Pipeline

SAFEGUARDS = Registry("safeguard")

Providers: TypeAlias = "ProviderSpec | list[ProviderSpec] | dict[str, ProviderSpec]"


class Models:
    """Gives every stage its provider. Equal specs share one, and with it its rate limit and its memory."""

    def __init__(self, main: ProviderSpec) -> None:
        self._main = main
        self._made: dict[Any, Provider] = {}

    def get(self, spec: ProviderSpec = None, base_url: str | None = None, key: str | None = None) -> Provider:
        name = (spec, base_url, key) if isinstance(spec, str | None) else id(spec)
        if name not in self._made:
            self._made[name] = built = self._build(spec, base_url, key)
            # A judge finds the run's server through any stage's provider.
            server = None if isinstance(self._main, str | None) or spec is None else self.get().named_server
            if isinstance(spec, str):
                built.named_server = server
            elif server and not built.named_server:
                self._made[name] = copy.copy(built)
                self._made[name].named_server = server
        return self._made[name]

    def _build(self, spec: ProviderSpec, base_url: str | None, key: str | None) -> Provider:
        if not isinstance(spec, str):
            return as_provider(self._main if spec is None else spec)
        if base_url:
            return provider_at(spec, base_url, key)
        if isinstance(self._main, str | None):  # A bare spec has no address of its own.
            return self.get() if spec == self._main else as_provider(spec)
        built = self.get().or_named(spec)
        return self.get() if built.describe() == self.get().describe() else built

    def bind(self, pipeline: Pipeline) -> Pipeline:
        stages = [
            s.replace(
                provider=self.get(s.provider, s.base_url, s.api_key_env), base_url=None, api_key_env=None
            )
            for s in pipeline.stages
        ]
        return pipeline.replace(stages=stages)


def bind_pipelines(specs: str | Sequence[PipelineSpec], provider: ProviderSpec) -> dict[str, Pipeline]:
    """Several pipelines by name, from a list or `a,b`. They share their models."""
    pipelines: dict[str, Pipeline] = {}
    models = Models(provider)
    for pipeline in list(map(load_pipeline, split_names(specs) if isinstance(specs, str) else specs)):
        if pipeline.name in pipelines:
            raise InputError(f"Two pipelines are named '{pipeline.name}'. Give one another `name`.")
        pipelines[pipeline.name] = models.bind(pipeline)
    if not pipelines:
        raise InputError("Give at least one pipeline.")
    return pipelines


def _by_name(models: Sequence[Provider]) -> dict[str, ProviderSpec]:
    for names in [model.model for model in models], [model.label for model in models]:
        if len(set(names)) == len(models):
            return dict(zip(names, models, strict=True))
    raise InputError("Two providers have the same model. Drop one, or in Python name them in a dict.")


def bind_to_each(specs: Sequence[PipelineSpec], providers: Providers) -> dict[str, Pipeline]:
    """With several providers, every pipeline on each, as `PIPELINE@MODEL`. A dict names the models itself."""
    if isinstance(providers, list | tuple):
        providers = providers[0] if len(providers) == 1 else _by_name(list(map(as_provider, providers)))
    if not isinstance(providers, dict):
        return bind_pipelines(specs, providers)
    if not providers:
        raise InputError("Give at least one provider.")
    each = ((model, bind_pipelines(specs, provider)) for model, provider in providers.items())
    return {f"{name}@{model}": pipeline for model, own in each for name, pipeline in own.items()}


def get_safeguard(name: str, settings: Any) -> Safeguard:
    """From a name and True or a table of settings. One that is built already is copied."""
    found = settings
    if settings is True or isinstance(settings, dict):
        found, settings = SAFEGUARDS.load(name), {} if settings is True else settings
        try:
            if isinstance(found, type):
                found = (
                    TypeAdapter(found).validate_python(settings) if is_dataclass(found) else found(**settings)
                )
        except ValidationError as error:
            raise InputError(f"Safeguard '{name}': {explain(error)}.") from error
        except TypeError as error:
            raise InputError(f"Safeguard '{name}' does not take these settings: {error}.") from error
    if not isinstance(found, Safeguard):
        raise InputError(f"Safeguard '{name}': give true, false, a table of its settings, or a Safeguard.")
    return copy.copy(found)


def safeguards_of(pipeline: Pipeline) -> list[Safeguard]:
    """Attached to a pipeline whose stages have their providers. The crisis screen comes first."""
    for name in pipeline.safeguards.keys() - SAFEGUARDS.names():
        if pipeline.safeguards[name] is False:  # A misspelt name would leave on what was meant to be off.
            SAFEGUARDS.load(name)
    wanted = {"crisis": True} | pipeline.safeguards
    found = [get_safeguard(name, settings) for name, settings in wanted.items() if settings is not False]
    for safeguard in found:
        safeguard.attach(pipeline)
    return found
