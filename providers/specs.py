"""Resolve what a user writes after `--provider`."""

from __future__ import annotations

import os
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from ecn_core.errors import InputError, explain, suggest
from ecn_core.notices import notify_once
from ecn_core.registry import Registry, is_import_path

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

PROVIDERS = Registry("provider")
DEFAULT_PROVIDER = "local:HuggingFaceTB/SmolLM3-3B"


def named_spec(spec: str | None = None) -> str | None:
    """The provider that the user has chosen, if any."""
    return spec or os.environ.get("ECN_PROVIDER") or None


def default_spec(otherwise: str = DEFAULT_PROVIDER) -> str:
    if spec := named_spec():
        return spec
    notify_once(f"Using {otherwise}. --provider chooses another model.")
    return otherwise


def _split(spec: str) -> tuple[str, str]:
    """The registry's name and the model's."""
    name, colon, model = spec.partition(":")
    if name in PROVIDERS:
        return name, model
    if is_import_path(spec):
        return spec, ""
    misspelt = not name or get_close_matches(name.lower(), PROVIDERS.names(), cutoff=0.75)
    if (colon and name != "ft") or misspelt:  # OpenAI's fine-tuned models are named ft:...
        raise InputError(
            f"Unknown provider '{name}'. {suggest(name, PROVIDERS.names())} "
            f"For a model of that name on an OpenAI-compatible server, write openai:{spec}."
        )
    return "openai", spec


def get_provider(spec: str | BaseChatModel | None = None, **options: Any) -> BaseChatModel:
    """The chat model that `spec` names. A chat model is returned as it is.

    `options` go to the provider (`base_url`, `adapter`, `timeout`, `rpm`, ...); those that are None
    are left out. Nothing is downloaded, loaded or sent until the first call.
    """
    from langchain_core.language_models import BaseChatModel  # Takes a second, which `ecn --help` saves.

    options = {name: value for name, value in options.items() if value is not None}
    found: Any = default_spec() if spec is None else spec
    label = found
    if isinstance(found, str):
        name, model = _split(found.strip())
        found = PROVIDERS.load(name)
        if callable(found) and not isinstance(found, BaseChatModel):
            try:
                found, options = found(**({"model": model} if model else {}), **options), {}
            except ValidationError as error:
                raise InputError(f"Provider '{label}': {explain(error)}.") from error
            except TypeError as error:
                raise InputError(f"Provider '{label}' does not take these options: {error}.") from error
    if not isinstance(found, BaseChatModel):
        raise InputError(
            f"A provider is a spec such as 'gpt-4' or a LangChain chat model, not {type(found).__name__}."
        )
    if options:
        raise InputError(f"Set {', '.join(options)} on the chat model itself; it is already built.")
    return found
