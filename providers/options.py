"""Flags that choose and tune a provider, the same on every command."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from ecn_core.errors import InputError
from ecn_core.options import split_names
from providers.errors import MissingKeyError
from providers.specs import as_provider

if TYPE_CHECKING:
    from providers.base import Provider

_PANEL = "Provider"
_SPEC = (
    "An OpenAI model, or local:, hf:, openai:, anthropic:, vllm: or ollama: and a model, or fake. "
    "Default: ECN_PROVIDER, else a 3B model on this machine."
)

Spec = Annotated[str | None, Option("--provider", help=_SPEC, rich_help_panel=_PANEL)]
Specs = Annotated[
    list[str] | None,
    Option("--provider", help=f"{_SPEC} Repeat it to compare several.", rich_help_panel=_PANEL),
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible server's URL.", rich_help_panel=_PANEL)]
Adapter = Annotated[
    str | None,
    Option(metavar="DIR", help="A LoRA adapter, for local:, hf: and vllm:.", rich_help_panel=_PANEL),
]
Dtype = Annotated[str | None, Option(help="For hf: float32, bfloat16 or float16.", rich_help_panel=_PANEL)]
Timeout = Annotated[float | None, Option(help="Seconds that a call may stay silent.", rich_help_panel=_PANEL)]
Rpm = Annotated[float | None, Option(help="Most requests a minute.", rich_help_panel=_PANEL)]
ReasoningEffort = Annotated[
    str | None, Option(help="For reasoning models: none, low, medium or high.", rich_help_panel=_PANEL)
]
Engine = Annotated[
    Literal["local", "ray"],
    Option(
        help="ray spreads the calls over the cluster at RAY_ADDRESS, or a local one.", rich_help_panel=_PANEL
    ),
]
Workers = Annotated[
    int | None,
    Option(
        min=1, help="For ray: copies of the model. Default: one a GPU or machine.", rich_help_panel=_PANEL
    ),
]


@dataclass(frozen=True)
class ProviderFlags:
    """The flags that choose a provider. See `ecn_core.with_flags`."""

    provider: Spec = None
    base_url: BaseUrl = None
    adapter: Adapter = None
    reasoning_effort: ReasoningEffort = None
    timeout: Timeout = None
    rpm: Rpm = None
    dtype: Dtype = None

    @property
    def options(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(ProviderFlags)[1:]}

    def model(self) -> "Provider":
        return as_provider(self.provider, **self.options)

    def or_named(self, spec: Any = None) -> "Provider":
        """For a judge: its own model at --base-url if it names one, else this one."""
        if spec is not None and self.provider is None and self.base_url:
            return as_provider(spec, **self.options)
        return (
            as_provider(spec) if spec is not None and self.provider is None else self.model().or_named(spec)
        )


@dataclass(frozen=True)
class JobProviderFlags(ProviderFlags):
    """Those, and the flags that spread a long job over machines."""

    engine: Engine = "local"
    workers: Workers = None

    def model(self, plan_only: bool = False) -> "Provider":
        """A plan needs no key and no cluster."""
        if self.workers and self.engine != "ray":
            raise InputError("--workers is for --engine ray. For calls in flight, use --concurrency.")
        if self.engine == "ray" and not plan_only:
            from providers.cluster import on_ray

            return on_ray(self.provider, self.workers, **self.options)
        try:
            return super().model()
        except MissingKeyError:
            if not plan_only:
                raise
            return as_provider(self.provider, **self.options, api_key="a plan sends nothing")


@dataclass(frozen=True)
class ProvidersFlags(JobProviderFlags):
    """For a job that compares providers. The other flags hold for each."""

    provider: Specs = None  # type: ignore[assignment]

    def models(self, plan_only: bool) -> list["Provider"]:
        specs: list[Any] = [*split_names(",".join(self.provider or ()))] or [None]
        return [JobProviderFlags(**vars(self) | {"provider": spec}).model(plan_only) for spec in specs]
