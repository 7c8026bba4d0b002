"""One prompt step."""

from string import Formatter
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from ecn_core.errors import InputError, explain, suggest
from ecn_core.registry import Registry

STAGES = Registry("stage")
SLOTS = ("query", "demographics", "about", "notes")

Temperature = Annotated[float, Field(ge=0, le=2)]
TopP = Annotated[float, Field(gt=0, le=1)]
Tokens = Annotated[int, Field(ge=1)]


class Record(BaseModel):
    """Frozen, strict about names, and checked again whenever it is changed."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    def __init__(self, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise InputError(f"{type(self).__name__} '{fields.get('name')}': {explain(error)}.") from error

    def replace(self, **changes: Any) -> Self:
        """A copy with other values."""
        return type(self)(**{**dict(self), **changes})


class Stage(Record):
    """A question for the model, which may hold `{query}`, `{demographics}`, `{about}` and `{notes}`.

    `{about}` is a line that gives the demographics if the person shared any, and is empty otherwise.

    A stage's message is the previous stage's message, that stage's output, then this question. With `alone`,
    the question is the whole message, and `{notes}` brings in the earlier outputs, a line for each.
    What is left as None comes from the pipeline. `provider` is a spec or a chat model.
    """

    name: str
    prompt: str
    alone: bool | None = None
    system: str | None = None
    provider: Any = None
    base_url: str | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    max_tokens: Tokens | None = None

    def __init__(self, name: str | None = None, prompt: str | None = None, **fields: Any) -> None:
        given = {key: value for key, value in (("name", name), ("prompt", prompt)) if value is not None}
        super().__init__(**given, **fields)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not (name[:1].isalpha() and name.replace("-", "_").isidentifier()):
            raise ValueError("start with a letter, then use letters, digits, _ and -")
        return name

    @field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("it is empty")
        hint = "Write {{ and }} for literal braces"
        try:
            parts = list(Formatter().parse(prompt))
        except ValueError as error:
            raise ValueError(f"{error}. {hint}") from error
        for _, slot, spec, conversion in parts:
            if slot is not None and (slot not in SLOTS or spec or conversion):
                raise ValueError(f"unknown placeholder {{{slot}}}. {suggest(slot, SLOTS)} {hint}")
        return prompt

    @model_validator(mode="after")
    def _check_base_url(self) -> Self:
        if self.base_url and not isinstance(self.provider, str):
            raise ValueError("base_url needs a provider spec beside it")
        return self

    @property
    def slots(self) -> set[str]:
        return {slot for _, slot, _, _ in Formatter().parse(self.prompt) if slot}

    @property
    def settings(self) -> dict[str, Any]:
        """The sampling settings that this stage sets itself."""
        return self.model_dump(include={"temperature", "top_p", "max_tokens"}, exclude_none=True)


def get_stage(stage: str | Stage) -> Stage:
    """A stage by its registered name or `module:attribute`."""
    found = STAGES.load(stage) if isinstance(stage, str) else stage
    if not isinstance(found, Stage):
        raise InputError(f"Expected a Stage or the name of one, not {type(found).__name__}.")
    return found
