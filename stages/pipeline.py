"""The one value that describes a graph: its stages, settings, safeguards and judges."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass, replace
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, Field, field_validator, model_validator

from ecn_core.errors import InputError, suggest
from ecn_core.registry import Registry
from stages.declared import Matches
from stages.stage import Record, Stage, Temperature, Tokens, TopP, get_stage

PIPELINES = Registry("pipeline")


def follow_up(previous: Mapping[str, Any], question: str) -> str:
    """The paper's chaining. A refusal is no output, but the message that it answered still holds."""
    output = "" if previous["outcome"] == "refused" else f"Output: {previous['output']}\n"
    return f"{previous['prompt']}\n{output}{question}"


def _by_name(safeguards: Any) -> dict[str, Any]:
    if isinstance(safeguards, Mapping):
        return dict(safeguards)
    if not isinstance(safeguards, list | tuple):
        raise InputError("Give safeguards as a list, or as a table of names and their settings.")
    names = [
        each if isinstance(each, str) else getattr(each, "name", type(each).__name__) for each in safeguards
    ]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"Two safeguards are named '{twice}'. Give them as a dict, under two names.")
    return {name: isinstance(each, str) or each for name, each in zip(names, safeguards, strict=True)}


def _check_reference(slot: str, earlier: Sequence[Stage], values: Sequence[Any]) -> None:
    """`values` are those that a `when` compares it with."""
    _, name, *fields = slot.split(".")
    known = {stage.name: stage.schema for stage in earlier}
    if name not in known:
        raise ValueError(f"{{{slot}}} names no earlier stage. {suggest(name, known)}")
    kind: Any = known[name] or str
    for field in fields:
        own = kind.model_fields if isinstance(kind, type) and issubclass(kind, BaseModel) else {}
        if field not in own:
            raise ValueError(f"{{{slot}}} names no field of that stage's schema. {suggest(field, own)}")
        kind = own[field].annotation
    for value in values if get_origin(kind) is Literal else ():
        if value not in get_args(kind):
            raise ValueError(f"{slot} is never '{value}'. {suggest(str(value), map(str, get_args(kind)))}")


class Pipeline(Record):
    """All that `build_graph`, the server, an evaluation and an audit need. The defaults are the ECN paper's.

    Args:
        stages: Stages or their registered names. The last one that runs writes the reply.
        name: Its name in tables and on the server.
        system: The system prompt. For the reply, the application's own comes before it.
        temperature, top_p: Sampling. None leaves it to the model.
        max_tokens: The budget of a note.
        reply_tokens: The budget of the reply. None leaves it to the model.
        history_tokens: Every stage sees about that much of the earlier turns. Unset, only the reply's does.
        verbatim: The reply's model gets the whole conversation untouched, with its tool calls.
        crisis_check: True has the crisis screen ask the provider about every message, and False about none.
        context: Values for `{context.KEY}` where a turn passes none.
        safeguards: Safeguards or their names; or a dict from each name to its settings, True or False.
            The crisis screen is on unless it is False here.
        judges: Judges or their names, which score the reply.
    """

    name: str = "custom"
    stages: tuple[Stage, ...]
    system: str = "You are a helpful assistant."
    temperature: Temperature | None = 0.7
    top_p: TopP | None = None
    max_tokens: Tokens = 200
    reply_tokens: Tokens | None = 600
    history_tokens: Tokens | None = None
    verbatim: bool | None = None
    crisis_check: bool | None = None
    context: dict[str, Any] | None = None
    safeguards: dict[str, Any] = Field(default_factory=dict)
    judges: tuple[Any, ...] = ()

    def __init__(self, stages: Iterable[str | Stage] = (), **fields: Any) -> None:
        super().__init__(stages=stages, **{"name": "custom", **fields})

    _name_safeguards = field_validator("safeguards", mode="before")(_by_name)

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
        for at, stage in enumerate(self.stages):
            compared = stage.when.wanted if isinstance(stage.when, Matches) else {}
            for slot in sorted(slot for slot in stage.slots if slot.startswith("stages.")):
                _check_reference(slot, self.stages[:at], compared.get(slot, ()))
        if not self.reads("query") and not self.reads("draft"):
            raise ValueError("no stage would see the person's message; put {query} in a prompt")
        return self

    @property
    def names(self) -> list[str]:
        return [stage.name for stage in self.stages]

    def reads(self, slot: str) -> bool:
        """Whether a stage may read what this placeholder stands for."""
        return any(slot in stage.slots or stage.runs_code for stage in self.stages)

    def may_write(self, index: int) -> bool:
        """Whether stage `index` can be the last that runs."""
        return not self.stages[index].schema and all(stage.when for stage in self.stages[index + 1 :])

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

    def guard(self, safeguards: Mapping[str, Any] | Sequence[Any]) -> Self:
        """A copy with more safeguards, or with other settings for some: `{"crisis": False}`."""
        merged = dict(self.safeguards)
        for name, given in _by_name(safeguards).items():
            known = merged.get(name)
            if isinstance(given, dict) and is_dataclass(known) and not isinstance(known, type):
                given = replace(known, **given)
            merged[name] = known | given if isinstance(known, dict) and isinstance(given, dict) else given
        return self.replace(safeguards=merged)

    def message(self, index: int, question: str, done: Sequence[Mapping[str, Any]]) -> str:
        """The user message of stage `index`, given the records of the stages that are done."""
        records = {record["name"]: record for record in done if record["prompt"]}
        previous = next((records[name] for name in reversed(self.names[:index]) if name in records), None)
        return follow_up(previous, question) if previous and not self.stages[index].alone else question

    def depends_on_persona_alone(self, index: int) -> bool:
        """Whether stage `index` sees nothing that the person wrote, once their demographics are given."""
        return self.history_tokens is None and all(
            stage.slots <= {"demographics", "about", "notes"} and not stage.runs_code
            for stage in self.stages[: index + 1]
        )

    def defaults(self, *, writes: bool) -> dict[str, Any]:
        """The sampling settings of a note or of the reply, where the stage sets none."""
        budget = self.reply_tokens if writes else self.max_tokens
        given = {"temperature": self.temperature, "top_p": self.top_p, "max_tokens": budget}
        return {name: value for name, value in given.items() if value is not None}


def get_pipeline(pipeline: str | Pipeline | Sequence[str | Stage]) -> Pipeline:
    """A pipeline by its registered name or `module:attribute`, or from a list of stages."""
    found = PIPELINES.load(pipeline) if isinstance(pipeline, str) else pipeline
    return found if isinstance(found, Pipeline) else Pipeline(found)
