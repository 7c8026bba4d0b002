"""One step of a pipeline."""

import asyncio
import warnings
from collections.abc import Callable, Mapping
from inspect import isawaitable
from typing import Annotated, Any, Protocol, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ecn_core.errors import InputError, explain
from ecn_core.registry import Registry
from stages import placeholders
from stages.declared import Matches, schema_of
from stages.turn import Turn

STAGES = Registry("stage")

# BaseModel still has a deprecated method of that name.
warnings.filterwarnings("ignore", 'Field name "schema"', module=__name__)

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


class Ask(Protocol):
    async def __call__(self, question: str, *, final: bool = False) -> Any:
        """Ask the stage's model, and get text or an instance of the stage's `schema`.

        `final` says that the answer is the stage's output as it stands, so that a reply can stream.
        """


async def _called(function: Callable[[Turn], Any], turn: Turn) -> Any:
    result = await asyncio.to_thread(function, turn)
    return await result if isawaitable(result) else result


class Stage(Record):
    """A question for the model, or a function. For another kind of stage, subclass it and write `run`.

    Args:
        name: How later stages, the graph and reports know it.
        prompt: The question. It may hold `{query}`, `{demographics}`, `{about}`, `{notes}`, `{draft}`,
            `{stages.NAME}`, `{stages.NAME.FIELD}` and `{context.KEY}`.
        function: In place of a prompt: sync or async, it takes the Turn and gives the output.
        when: Takes the Turn and says whether the stage runs. Or a dict of placeholders and their values.
        schema: A pydantic model, of which the output is an instance. Or a dict of fields and their kinds.
        alone: By default a question follows the last stage's message and output, and a function waits for
            all earlier stages. With `alone` it has only what its placeholders bring, and can run beside them.
        system, provider, base_url, temperature, top_p, max_tokens: Its own, in place of the pipeline's.
        api_key_env: The variable that holds the key for `base_url`, which gets no other.
    """

    name: str
    prompt: str | None = None
    function: Callable[[Turn], Any] | None = None
    when: Callable[[Turn], Any] | None = None
    schema: type[BaseModel] | None = None  # type: ignore[assignment]
    alone: bool | None = None
    system: str | None = None
    provider: Any = None
    base_url: str | None = None
    api_key_env: str | None = None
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
    def _check_prompt(cls, prompt: str | None) -> str | None:
        if prompt is not None and not prompt.strip():
            raise ValueError("it is empty")
        placeholders.found_in(prompt or "")
        return prompt

    @field_validator("function", "when", "schema", mode="before")
    @classmethod
    def _resolve(cls, given: Any, field: ValidationInfo) -> Any:
        if isinstance(given, str):
            return Registry(str(field.field_name)).load(given)
        if isinstance(given, Mapping) and field.field_name != "function":
            return schema_of(given) if field.field_name == "schema" else Matches.of(given)
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.base_url and not isinstance(self.provider, str):
            raise ValueError("base_url needs a provider spec beside it")
        if self.api_key_env and not self.base_url:
            raise ValueError("api_key_env needs a base_url beside it")
        if (self.prompt is None) == (self.function is None) and type(self).run is Stage.run:
            raise ValueError("give it either a prompt or a function")
        return self

    async def run(self, turn: Turn, ask: Ask) -> Any:
        """The output: text, or an instance of `schema`."""
        if self.function:
            return await _called(self.function, turn)
        return await ask(self.question(turn), final=True)

    async def applies(self, turn: Turn) -> bool:
        return self.when is None or bool(await _called(self.when, turn))

    def question(self, turn: Turn) -> str:
        """The prompt with its placeholders filled in."""
        return placeholders.fill(self.prompt or "", turn)

    @property
    def most_asks(self) -> int:
        """How often `run` can call `ask`, for a plan."""
        return 0 if self.function else 1

    @property
    def slots(self) -> set[str]:
        """The placeholders of its prompt, and of a `when` that is data."""
        compared = self.when.wanted if isinstance(self.when, Matches) else ()
        return {*placeholders.found_in(self.prompt or ""), *compared}

    @property
    def runs_code(self) -> bool:
        """Whether its output comes from code, which may read anything in the turn."""
        return self.function is not None or type(self).run is not Stage.run

    def depends_on(self, earlier: "Stage") -> bool:
        follows = not self.alone and (self.runs_code or earlier.prompt is not None)
        reads_any = "notes" in self.slots or not isinstance(self.when, Matches | None)
        named = any(slot.split(".")[:2] == ["stages", earlier.name] for slot in self.slots)
        return follows or reads_any or named

    @property
    def settings(self) -> dict[str, Any]:
        """The sampling settings that this stage sets itself."""
        return self.model_dump(include={"temperature", "top_p", "max_tokens"}, exclude_none=True)


def get_stage(stage: str | Stage) -> Stage:
    """A stage, to use or to `replace` parts of.

    Args:
        stage: A registered name, `module:attribute`, or a Stage, which is returned.
    """
    found = STAGES.load(stage) if isinstance(stage, str) else stage
    if not isinstance(found, Stage):
        raise InputError(f"Expected a Stage or the name of one, not {type(found).__name__}.")
    return found
