"""A list of stages, and the messages that they make."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import field_validator, model_validator

from ecn_core.errors import InputError, suggest
from ecn_core.registry import Registry
from stages.stage import Record, Stage, Temperature, Tokens, TopP, get_stage

PIPELINES = Registry("pipeline")


def follow_up(previous: Mapping[str, Any], question: str) -> str:
    return f"{previous['prompt']}\nOutput: {previous['output']}\n{question}"


class Pipeline(Record):
    """Stages in order; the last one writes the reply. The defaults are the ECN paper's (section 3.4).

    `max_tokens` is the budget of each call. In conversation the last stage gets `reply_tokens` instead,
    since 200 tokens end most replies in mid-sentence.

    With `history_tokens`, every stage sees about that much of the earlier turns, and the reply is written
    under the application's own system prompt. `crisis_check` has the crisis screen ask the provider too.
    """

    name: str = "custom"
    stages: tuple[Stage, ...]
    system: str = "You are a helpful assistant."
    temperature: Temperature = 0.7
    top_p: TopP | None = None
    max_tokens: Tokens = 200
    reply_tokens: Tokens = 600
    history_tokens: Tokens | None = None
    crisis_check: bool | None = None

    def __init__(self, stages: Iterable[str | Stage] = (), **fields: Any) -> None:
        super().__init__(stages=stages, **{"name": "custom", **fields})

    @field_validator("stages", mode="before")
    @classmethod
    def _resolve(cls, stages: Any) -> Any:
        if isinstance(stages, str | Stage) or not isinstance(stages, Iterable):
            raise ValueError("give a list of stages")
        return tuple(get_stage(stage) for stage in stages)

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.names
        if not names:
            raise ValueError("it needs at least one stage")
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"two stages are named '{twice}'; rename one")
        if "query" not in self.slots_up_to(len(names) - 1):
            raise ValueError("no stage would see the person's message; put {query} in a prompt")
        return self

    @property
    def names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    def slots_up_to(self, index: int) -> set[str]:
        """The placeholders that the message of stage `index` depends on."""
        return {slot for stage in self.stages[: index + 1] for slot in stage.slots}

    def _index(self, name: str) -> int:
        if name not in self.names:
            raise InputError(f"Pipeline '{self.name}' has no stage '{name}'. {suggest(name, self.names)}")
        return self.names.index(name)

    def add(self, stage: str | Stage, *, before: str | None = None) -> Self:
        """A copy with one more stage, at the end unless `before` names another."""
        at = self._index(before) if before else len(self.stages)
        return self.replace(stages=[*self.stages[:at], stage, *self.stages[at:]])

    def drop(self, *names: str) -> Self:
        dropped = {self._index(name) for name in names}
        return self.replace(stages=[stage for at, stage in enumerate(self.stages) if at not in dropped])

    def edit(self, stage: str, /, **changes: Any) -> Self:
        """A copy in which one stage has another prompt, provider or settings."""
        at = self._index(stage)
        return self.replace(
            stages=[*self.stages[:at], self.stages[at].replace(**changes), *self.stages[at + 1 :]]
        )

    def prompt(self, query: str, demographics: str | None, done: Sequence[Mapping[str, Any]]) -> str:
        """The user message of the next stage, given the `prompt` and `output` of those that are done.

        Values are inserted once and never parsed, so braces in them stay text. Demographics are never
        guessed: without them, the slot quotes the person.
        """
        who = demographics or f"a person who says: {query}"
        about = f"They have chosen to share that they are {demographics}.\n" if demographics else ""
        stage, notes = self.stages[len(done)], "\n".join(record["output"] for record in done)
        question = stage.prompt.format(query=query, demographics=who, about=about, notes=notes)
        return follow_up(done[-1], question) if done and not stage.alone else question

    def depends_on_persona_alone(self, index: int) -> bool:
        """Whether stage `index` sees nothing that the person wrote, once their demographics are given."""
        return self.history_tokens is None and "query" not in self.slots_up_to(index)

    def defaults(self, index: int) -> dict[str, Any]:
        """The sampling settings of stage `index`, where it sets none."""
        budget = self.reply_tokens if index == len(self.stages) - 1 else self.max_tokens
        return {**self.model_dump(include={"temperature", "top_p"}, exclude_none=True), "max_tokens": budget}


def get_pipeline(pipeline: str | Pipeline | Sequence[str | Stage]) -> Pipeline:
    """A pipeline by its registered name or `module:attribute`, or from a list of stages."""
    found = PIPELINES.load(pipeline) if isinstance(pipeline, str) else pipeline
    return found if isinstance(found, Pipeline) else Pipeline(found)
