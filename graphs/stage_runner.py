"""Decide whether a stage runs and whether it writes the reply, and run it."""

from collections.abc import Awaitable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from langgraph.errors import GraphBubbleUp

from ecn_core.errors import EcnError
from graphs.persona_cache import PersonaCache
from graphs.safeguard import Reply, Safeguard, TakeOver
from graphs.state import StageRecord
from graphs.turn import RunningTurn, announce
from providers.calls import Call
from providers.errors import CallError, SchemaError
from providers.schemas import json_request, parse, response_format
from stages import Stage, Turn

T = TypeVar("T")

SCHEMA_ATTEMPTS = 2


class DeadEnd(Exception):
    """A stage gave nothing that the turn can go on with. Its record is the last in the state."""


class _NotYet(BaseException):
    """A `when` reads a stage that is still to run. No `except Exception` inside that `when` may catch it."""


class _OutputsSoFar(Mapping[str, Any]):
    def __init__(self, known: Mapping[str, Any], awaited: set[str]) -> None:
        self._known, self._awaited = known, awaited

    def __getitem__(self, name: str) -> Any:
        if name in self._awaited:
            raise _NotYet
        return self._known[name]

    def __iter__(self) -> Iterator[str]:
        if self._awaited:
            raise _NotYet
        return iter(self._known)

    def __len__(self) -> int:
        return len(list(iter(self)))


def _view(turn: RunningTurn, stages: Mapping[str, Any]) -> Turn:
    return Turn(
        turn.query, turn.demographics, stages, turn.context, turn.draft, turn.messages, turn.is_english
    )


async def _explained(stage: Stage, part: str, work: Awaitable[T]) -> T:
    try:
        return await work
    except (EcnError, GraphBubbleUp, TakeOver, DeadEnd):
        raise
    except Exception as error:
        raise CallError(f"Stage '{stage.name}': its {part} raised {type(error).__name__}: {error}") from error


async def _applies(turn: RunningTurn, stage: Stage, awaited: set[str]) -> bool:
    """A `when` is answered once a turn, so one that tosses a coin does no harm."""
    if stage.when and stage.name not in turn.state["decided"]:
        view = _view(turn, _OutputsSoFar(turn.stages, awaited))
        verdict = await _explained(stage, "`when`", stage.applies(view))
        turn.update(decided=turn.state["decided"] | {stage.name: verdict})
    return turn.state["decided"].get(stage.name, True)


async def _is_last(turn: RunningTurn, index: int, awaited: set[str]) -> bool | None:
    """Whether no later stage will run. None if that hangs on the output of an `awaited` stage."""
    if not turn.pipeline.may_write(index):
        return False
    verdict: bool | None = True
    for later in turn.pipeline.stages[index + 1 :]:
        try:
            if await _applies(turn, later, awaited):
                return False
        except _NotYet:
            verdict, awaited = None, awaited | {later.name}
    return verdict


class _Asker:
    """A stage's `ask`. `record` is that of the call whose answer is the stage's output, if there was one."""

    def __init__(
        self, turn: RunningTurn, index: int, writes: bool | None, cache: PersonaCache | None
    ) -> None:
        self._turn, self._index, self._stage, self._writes = turn, index, turn.pipeline.stages[index], writes
        # Without demographics, their placeholder holds the person's own words.
        private = writes is False and turn.demographics and turn.pipeline.depends_on_persona_alone(index)
        self._cache = cache if private and not self._stage.schema else None
        self.record: StageRecord | None = None

    def _call(self, prompt: str, final: bool) -> Call:
        if self._writes is False:
            return self._turn.note_call(self._stage, prompt)
        if self._writes and final:
            return self._turn.reply_call(prompt)
        return replace(self._turn.draft_call(prompt), role="note")

    async def _made(self, call: Call) -> StageRecord:
        if self._cache and (known := self._cache.get(call)):
            announce(self._stage.name, "cached")
            return known | {"name": self._stage.name}
        record = await self._turn.call(self._stage.name, call, keep=False)
        if self._cache:
            self._cache.put(call, record)
        return record

    async def _answer(self, call: Call, final: bool) -> StageRecord:
        """A refusal ends the turn where code waits for the answer. Else it is kept, and never read."""
        record = await self._made(call)
        unusable = ("filtered", "refused") if self._stage.schema or not final else ("filtered",)
        if record["outcome"] in unusable and call.role != "reply":
            self._turn.keep(record)
            raise DeadEnd
        return record

    async def __call__(self, question: str, *, final: bool = False) -> Any:
        turn, schema = self._turn, self._stage.schema
        prompt = turn.pipeline.message(self._index, question, turn.state["stages"])
        if not schema:
            record = await self._answer(self._call(prompt, final), final)
            self.record = record if final else None
            return record["output"]
        shape = schema.model_json_schema()
        call = self._call(f"{prompt}\n{json_request(shape)}", final)
        call = replace(call, settings={**call.settings, "response_format": response_format(shape)})
        for _ in range(SCHEMA_ATTEMPTS):
            record = await self._answer(call, final)
            if (instance := parse(record["output"], schema)) is not None:
                # A stage that follows on from this one must not be asked for JSON too.
                plain: Any = {"prompt": prompt, "output": instance.model_dump_json(), "outcome": "ok"}
                self.record = record | plain if final else None
                return instance
        raise SchemaError(
            f"Stage '{self._stage.name}': the model's answers do not fit the schema {schema.__name__}. "
            "Raise that stage's max_tokens, simplify the schema, or give the stage a stronger provider."
        )


async def _record(
    stage: Stage, turn: RunningTurn, ask: _Asker, safeguards: Sequence[Safeguard]
) -> StageRecord:
    started = turn.seconds
    run = partial(stage.run, _view(turn, turn.stages), ask)
    for safeguard in reversed(safeguards) if stage.function else ():
        run = partial(safeguard.around_function, turn, run)
    output = await run()
    if stage.schema:
        output = stage.schema.model_validate(output).model_dump_json()
    if not isinstance(output, str):
        kind = type(output).__name__
        raise CallError(f"Stage '{stage.name}' gave {kind}. Return text, or give the stage a schema.")
    return (ask.record or _without_call(stage.name, turn.seconds - started)) | {"output": output}


def _without_call(name: str, seconds: float) -> StageRecord:
    empty: Any = {"prompt": "", "output": "", "request": {}, "input_tokens": 0, "output_tokens": 0}
    record: StageRecord = {"name": name, "outcome": "ok", "seconds": seconds, "cached": False} | empty
    return record


async def run_stage(
    turn: RunningTurn, index: int, cache: PersonaCache | None, safeguards: Sequence[Safeguard]
) -> Reply | None:
    """The reply, if this stage is the last that runs."""
    stage, is_final = turn.pipeline.stages[index], index == len(turn.pipeline.stages) - 1
    if await _applies(turn, stage, set()):
        turn.writer = stage
        writes = await _is_last(turn, index, {stage.name})
        ask = _Asker(turn, index, writes, cache)
        work = _record(stage, turn, ask, safeguards)
        turn.keep(record := await (_explained(stage, "code", work) if stage.runs_code else work))
        if writes or (writes is None and await _is_last(turn, index, set())):
            if not record["output"].strip() and record["outcome"] == "ok":
                raise CallError(f"Stage '{stage.name}' writes the reply, and gave no text.")
            return Reply.of(record)
    if is_final:
        raise CallError(
            "No stage wrote a reply: the last that ran has a schema, or none ran. "
            "See that, for any message, a stage that writes text runs last."
        )
    return None
