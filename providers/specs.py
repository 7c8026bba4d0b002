"""Resolve what a user writes after `--provider`."""

from __future__ import annotations

import os
from difflib import get_close_matches
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from pydantic import ValidationError

from ecn_core.errors import InputError, explain, suggest
from ecn_core.notices import notify_once
from ecn_core.registry import Registry, is_import_path, lost_module
from providers.errors import MissingKeyError

if TYPE_CHECKING:
    from langchain_core.runnables import Runnable

    from providers.base import Provider

ProviderSpec: TypeAlias = "str | Runnable[Any, Any] | None"

PROVIDERS = Registry("provider")
NO_KEY = "no-key-given"  # Without some key a client would send one from the environment to any server.
DEFAULT_PROVIDER = "local:HuggingFaceTB/SmolLM3-3B"


def named_spec(spec: str | None = None) -> str | None:
    """The provider that the user has chosen, if any."""
    return spec or os.environ.get("ECN_PROVIDER") or None


def default_spec(otherwise: str | None = None) -> str:
    otherwise = otherwise or DEFAULT_PROVIDER
    if spec := named_spec():
        return spec
    notify_once(f"Using {otherwise}. --provider chooses another model.")
    return otherwise


def _prefix(spec: str) -> str:
    name, colon, _ = spec.strip().partition(":")
    return name if name in PROVIDERS or (colon and name != "ft") else "openai"


def names_code(spec: str) -> bool:
    """Whether it is `module:attribute`, and not a provider's prefix and a model."""
    if _prefix(spec) in PROVIDERS or not is_import_path(spec):
        return False
    from providers.vendors import VENDORS

    return _prefix(spec) not in VENDORS


def _factory(spec: str) -> tuple[Any, str]:
    """What makes the provider, or is it, and the model's name."""
    name, colon, model = spec.partition(":")
    if name in PROVIDERS:
        return PROVIDERS.load(name), model
    if prefixed := colon and name != "ft":  # OpenAI's fine-tuned models are named ft:...
        from providers.vendors import VENDORS, vendor

        if name in VENDORS:
            return partial(vendor, name), model
    if is_import_path(spec):
        return PROVIDERS.load(spec), ""
    if prefixed or not name or get_close_matches(name.lower(), PROVIDERS.names(), cutoff=0.75):
        known = {*PROVIDERS.names(), *(VENDORS if prefixed else ())}
        raise InputError(
            f"Unknown provider '{name}'. {suggest(name, known)} {lost_module(spec)}"
            f"For a model of that name on an OpenAI-compatible server, write openai:{spec}."
        )
    return PROVIDERS.load("openai"), spec


def get_provider(spec: ProviderSpec = None, **options: Any) -> Any:
    """The LangChain chat model that `spec` names. Nothing is downloaded, loaded or sent until its first call.

    Args:
        spec: Such as `gpt-6-luna`, `anthropic:MODEL` or `hf:MODEL`. None is ECN_PROVIDER, else the default
            local model. A chat model, also one inside `with_retry`, `with_fallbacks` or `bind`, is returned.
        **options: For the provider: `base_url`, `adapter`, `timeout`, `rpm`, ... None is left out.
    """
    from langchain_core.runnables import Runnable  # Takes a second, which `ecn --help` saves.

    options = {name: value for name, value in options.items() if value is not None}
    found: Any = default_spec() if spec is None else spec
    label, server = (
        found,
        {name: options[name] for name in options.keys() & {"base_url", "api_key", "key_name"}},
    )
    if isinstance(found, str):
        found, model = _factory(found.strip())
        if callable(found) and not isinstance(found, Runnable):
            try:
                found, options = found(**({"model": model} if model else {}), **options), {}
            except ValidationError as error:
                raise InputError(f"Provider '{label}': {explain(error)}.") from error
            except TypeError as error:
                raise InputError(f"Provider '{label}' does not take these options: {error}.") from error
    if not isinstance(found, Runnable):
        raise InputError(
            f"A provider is a spec such as 'gpt-4' or a LangChain chat model, not {type(found).__name__}."
        )
    if isinstance(label, str) and server.get("base_url") and hasattr(found, "named_server"):
        found.named_server = {"prefix": _prefix(label), **server}
    if options:
        raise InputError(f"Set {', '.join(options)} on the chat model itself; it is already built.")
    return found


def as_provider(spec: ProviderSpec = None, **options: Any) -> Provider:
    """`get_provider`, adapted for a `Call`, so that no later code asks what kind of model it holds.

    Args:
        spec: A spec or any chat model.
        **options: As for `get_provider`.
    """
    from providers.adapting import adapt

    return adapt(get_provider(spec, **options))


def provider_beside(spec: ProviderSpec, server: dict[str, Any] | None) -> Provider:
    """A model that a stage or judge names. A person's text stays on the `server` given for the run."""
    if server and isinstance(spec, str):
        prefix, options = server["prefix"], {name: server[name] for name in server.keys() - {"prefix"}}
        if _prefix(spec) == prefix or (
            _prefix(spec) == "openai" and prefix in ("ollama", "vllm", "azure_openai")
        ):
            return as_provider(f"{prefix}:{spec.strip().removeprefix(_prefix(spec) + ':')}", **options)
        if _prefix(spec) == "openai":
            return provider_at(spec, server["base_url"], None)
    return as_provider(spec)


def provider_at(spec: str, base_url: str, key_variable: str | None) -> Provider:
    """At an address that a pipeline gives, with no key but the one that it names."""
    key = os.environ.get(key_variable, "") if key_variable else ""
    if key_variable and not key:
        raise MissingKeyError(f"The pipeline's server at {base_url} needs a key: export {key_variable}=...")
    return as_provider(spec, base_url=base_url, api_key=key or NO_KEY, key_name=key_variable or "api_key_env")
