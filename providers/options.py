"""Flags that choose and tune a provider, the same on every command."""

from typing import Annotated

from typer import Option

_PANEL = "Provider"

Spec = Annotated[
    str | None,
    Option(
        "--provider",
        help="An OpenAI model, or openai:, vllm:, ollama: or hf: and a model, or fake. "
        "Default: ECN_PROVIDER, else a small local model.",
        rich_help_panel=_PANEL,
    ),
]
BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible server's URL.", rich_help_panel=_PANEL)]
Adapter = Annotated[
    str | None, Option(metavar="DIR", help="A LoRA adapter, for hf: and vllm:.", rich_help_panel=_PANEL)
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
