"""Turn a spec such as `gpt-4` or `hf:MODEL` into a LangChain chat model."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports
from providers.errors import CallError, ProviderError, TransientError
from providers.specs import as_provider, get_provider

if TYPE_CHECKING:
    from providers.calls import Call, complete
    from providers.cluster import on_ray
    from providers.jobs import CallJob
    from providers.options import JobProviderFlags, ProviderFlags

__all__ = [
    "Call",
    "CallError",
    "CallJob",
    "JobProviderFlags",
    "ProviderError",
    "ProviderFlags",
    "TransientError",
    "as_provider",
    "complete",
    "get_provider",
    "on_ray",
]

__getattr__ = lazy_exports(
    __name__,
    Call="providers.calls",
    CallJob="providers.jobs",
    JobProviderFlags="providers.options",
    ProviderFlags="providers.options",
    complete="providers.calls",
    on_ray="providers.cluster",
)
