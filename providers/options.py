"""Flags that choose and tune a provider, the same on every command."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

from ecn_core.errors import InputError
from providers.errors import MissingKeyError
from providers.specs import get_provider

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_PANEL = "Provider"

Spec = Annotated[
    str | None,
    Option(
        "--provider",
        help="An OpenAI model, or local:, hf:, openai:, vllm: or ollama: and a model, or fake. "
        "Default: ECN_PROVIDER, else a 3B model on this machine.",
        rich_help_panel=_PANEL,
    ),
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible server's URL.", rich_help_panel=_PANEL)]
Adapter = Annotated[
    str | None,
    Option(metavar="DIR", help="A LoRA adapter, for local:, hf: and vllm:.", rich_help_panel=_PANEL),
]
Timeout = Annotated[float | None, Option(help="Seconds that a call may stay silent.", rich_help_panel=_PANEL)]
Rpm = Annotated[float | None, Option(help="Most requests a minute.", rich_help_panel=_PANEL)]
ReasoningEffort = Annotated[
    str | None, Option(help="For reasoning models: none, low, medium or high.", rich_help_panel=_PANEL)
]
Temperature = Annotated[
    float | None, Option(help="Replaces the pipeline's temperature.", rich_help_panel=_PANEL)
]
MaxTokens = Annotated[
    int | None, Option(help="Replaces the pipeline's token budget for a call.", rich_help_panel=_PANEL)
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


def job_provider(
    spec: str | None, engine: str, workers: int | None, plan_only: bool, **options: Any
) -> "BaseChatModel":
    """The provider that a long job's flags ask for. A plan needs no key and no cluster."""
    if workers and engine != "ray":
        raise InputError("--workers is for --engine ray. For calls in flight, use --concurrency.")
    if engine == "ray" and not plan_only:
        from providers.cluster import on_ray

        return on_ray(spec, workers, **options)
    try:
        return get_provider(spec, **options)
    except MissingKeyError:
        if not plan_only:
            raise
        return get_provider(spec, **options, api_key="a plan sends nothing")
