"""Compile a pipeline into a LangGraph."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, cast

from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from ecn_core.errors import InputError
from ecn_core.loop import run_sync
from graphs.binding import Models, safeguards_of
from graphs.compiled import Graph
from graphs.nodes import Nodes
from graphs.pipelines import PipelineSpec, load_pipeline
from graphs.safeguard import Safeguard
from graphs.state import CascadeInput, CascadeOutput, TurnState
from judges.specs import JudgeSpecs, get_judges, listed
from providers.specs import ProviderSpec
from stages import Pipeline

Safeguards = Mapping[str, Any] | Sequence[str | Safeguard]


def _node(work: Callable[[TurnState], Awaitable[Any]]) -> RunnableLambda[TurnState, Any]:
    """One async implementation that sync callers can run too."""

    async def async_step(state: TurnState) -> Any:
        return await work(state)

    def step(state: TurnState) -> Any:
        return run_sync(async_step(state))

    return RunnableLambda(step, async_step)


def _waves(pipeline: Pipeline) -> list[list[str]]:
    """Neighbours that do not depend on each other run at once. One that may write the reply runs alone."""
    waves: list[list[int]] = []
    for index, stage in enumerate(pipeline.stages):
        beside = [pipeline.stages[other] for other in waves[-1]] if waves else []
        waits = any(
            stage.depends_on(other)
            or (other.provider is stage.provider and not stage.provider.gains_from_parallel_stages)
            for other in beside
        )
        if not beside or waits or all(later.when for later in pipeline.stages[index + 1 :]):
            waves.append([])
        waves[-1].append(index)
    return [[pipeline.names[index] for index in wave] for wave in waves]


def with_safeguards(
    pipeline: Pipeline,
    safeguards: Safeguards = (),
    *,
    crisis: bool | Safeguard | None = None,
    revise: Safeguard | None = None,
    deadline: float | None = None,
) -> Pipeline:
    """The pipeline with what the arguments of `build_graph` add to it."""
    if crisis is True and pipeline.safeguards.get("crisis") is not False:
        crisis = None  # The screen stays as the pipeline has set it up.
    short = {
        "crisis": crisis,
        "revise": revise,
        "deadline": None if deadline is None else {"seconds": deadline},
    }
    return pipeline.guard(safeguards).guard(
        {name: given for name, given in short.items() if given is not None}
    )


def build_graph(
    pipeline: PipelineSpec = "ecn",
    provider: ProviderSpec = None,
    judges: JudgeSpecs = (),
    *,
    crisis: bool | Safeguard | None = None,
    revise: Safeguard | None = None,
    deadline: float | None = None,
    safeguards: Safeguards = (),
    persona_cache: int = 256,
    checkpointer: Checkpointer = None,
) -> Graph:
    """A compiled LangGraph with a node for each stage, then one for each judge. Mistakes are reported here.

    Args:
        pipeline: A name, a TOML file, a Pipeline or a list of stages.
        provider: A spec or a LangChain chat model, for the stages that have none of their own.
        judges: Score the reply, in place of the pipeline's own.
        crisis: False switches the crisis screen off, and a `Crisis` sets it up.
        revise: A `Revise`, to write again while a judge scores the reply badly.
        deadline: Seconds until the reply's first token, after which one call answers.
        safeguards: Further ones, or their names. These and the three above are added to the pipeline's.
        persona_cache: For how many personas to remember the stages that see no message.
        checkpointer: Any of LangGraph's, to keep threads.
    """
    if persona_cache < 0:
        raise InputError("persona_cache must be at least 0.")
    asked = with_safeguards(
        load_pipeline(pipeline), safeguards, crisis=crisis, revise=revise, deadline=deadline
    )
    bound = Models(provider).bind(asked)
    found = get_judges(bound.judges if judges == () else listed(judges), bound.stages[-1].provider.or_named)
    scoring = {"judge_" + re.sub(r"[:|]", "_", judge.name): judge for judge in found}
    after_reply = list(scoring)[:1]
    nodes, waves = Nodes(bound, safeguards_of(bound), persona_cache, after_reply), _waves(bound)
    takers = [safeguard.node for safeguard in nodes.answering]
    if taken := next((name for name in bound.names if name in ("intake", *takers, *scoring)), None):
        raise InputError(f"The graph keeps the name '{taken}' for a node of its own. Rename that stage.")

    builder = StateGraph(TurnState, input_schema=CascadeInput, output_schema=CascadeOutput)

    def add(name: str, work: Callable[[TurnState], Awaitable[Any]], destinations: list[str]) -> None:
        builder.add_node(name, _node(work), destinations=tuple(destinations or [END]))

    builder.add_edge(START, "intake")
    add("intake", partial(nodes.intake, waves[0]), [*waves[0], *takers])
    for wave, following in pairwise([*waves, []]):
        for name in wave:
            index = bound.names.index(name)
            ends = (after_reply or [END]) if bound.may_write(index) else []
            add(name, partial(nodes.stage, index, following), [*following, *ends])
    for safeguard in nodes.answering:
        add(safeguard.node, partial(nodes.answer, safeguard), after_reply)
    for at, (name, judge) in enumerate(scoring.items(), 1):
        add(name, partial(nodes.judge, judge, following := list(scoring)[at : at + 1]), following)
    compiled: Any = builder.compile(checkpointer, name=bound.name)
    compiled.__class__ = Graph  # LangGraph has no way to compile into a subclass.
    return cast(Graph, compiled)


def check_pipeline(name: str) -> None:
    """For `ecn doctor`."""
    build_graph(name, "fake", "none")
