"""`anthropic:MODEL`, `azure_openai:MODEL` and the other prefixes of LangChain's `init_chat_model`."""

import os
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any, ClassVar

from langchain.chat_models import init_chat_model
from langchain.chat_models.base import _BUILTIN_PROVIDERS as VENDORS
from langchain_core.messages import BaseMessage
from pydantic import Field, ValidationError

from ecn_core.errors import InputError, UnavailableError, explain
from providers.adapting import PassedIn
from providers.base import Chunks
from providers.errors import MissingKeyError, explained
from providers.openai_client import foreign_headers

__all__ = ["VENDORS", "vendor"]

_AZURE_KEYS = ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN")


class Vendor(PassedIn):
    """Built from a spec, so its errors are ours to explain."""

    token: str | None = Field(default=None, repr=False)
    """For Azure, from the environment. An address that a pipeline gives gets none."""

    real: ClassVar[bool] = True

    @property
    def label(self) -> str:
        return f"{self._llm_type}:{self.model}"

    def _settings(self, defaults: Mapping[str, Any], bound: Mapping[str, Any], asked: Any) -> dict[str, Any]:
        settings = super()._settings(defaults, bound, asked)
        if client := getattr(self.chat, "root_client", None):  # It is built on OpenAI's client.
            token = self.token if "azure" in self.chat._llm_type else client.api_key
            settings["arguments"]["extra_headers"] = foreign_headers(token)
        return settings

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        try:
            async with aclosing(super()._reply(messages, settings, stream)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except Exception as error:
            raise explained(error) from error


def _for_azure(options: dict[str, Any]) -> dict[str, Any]:
    """Given no key, its client would send OPENAI_API_KEY."""
    key = options.get("api_key") or next(filter(None, map(os.environ.get, _AZURE_KEYS)), None)
    if not key:
        raise MissingKeyError("Azure needs a key: export AZURE_OPENAI_API_KEY=...")
    return {"azure_endpoint" if name == "base_url" else name: options[name] for name in options} | {
        "api_key": key
    }


def vendor(prefix: str, model: str = "", **options: Any) -> Vendor:
    if not model or "adapter" in options:
        raise InputError(f"Write {prefix}:MODEL, and no adapter: those are for local:, hf: and vllm:.")
    token = None if options.pop("key_name", None) else os.environ.get("AZURE_OPENAI_AD_TOKEN")
    ours = {name: options.pop(name) for name in ("timeout", "rpm") if name in options}
    options = _for_azure(options) if prefix == "azure_openai" else options
    try:
        chat = init_chat_model(model, model_provider=prefix, **options)
    except ImportError as error:
        raise UnavailableError(f"{prefix}: needs its LangChain package. {error}") from error
    except ValidationError as error:
        raise InputError(f"Provider '{prefix}:{model}': {explain(error)}.") from error
    except Exception as error:  # Each vendor has its own way to say that a key or an address is missing.
        raise InputError(f"Provider '{prefix}:{model}': {error}") from error
    return Vendor(model=model, chat=chat, token=token, **ours)
