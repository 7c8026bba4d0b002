"""Turn a spec such as `gpt-4` or `hf:MODEL` into a LangChain chat model."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports
from providers.errors import CallError, ProviderError, TransientError
from providers.specs import get_provider

if TYPE_CHECKING:
    from providers.cluster import on_ray

__all__ = ["CallError", "ProviderError", "TransientError", "get_provider", "on_ray"]

__getattr__ = lazy_exports(__name__, on_ray="providers.cluster")
