"""Wire a pipeline and judges into a LangGraph."""

import re
from collections.abc import Callable, Coroutine
from functools import partial
from itertools import pairwise
from typing import Any

from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from ecn_core.errors import InputError
from ecn_core.loop import run_sync
from graphs.cascade import Cascade, ProviderSpec, bind_providers
from graphs.judging import run_judge
from graphs.pipelines import PipelineSpec, load_pipeline
from graphs.state import CascadeInput, CascadeState, check_input
from judges.specs import JudgeSpecs, get_judges

Graph = CompiledStateGraph[CascadeState, None, CascadeInput, CascadeState]
Work = Callable[[CascadeState], Coroutine[Any, Any, Any]]


def _runnable(work: Work) -> RunnableLambda[CascadeState, Any]:
    """One async implementation that sync callers can run too."""

    def step(state: CascadeState) -> Any:
        return run_sync(work(state))

    async def async_step(state: CascadeState) -> Any:
        return await work(state)

    return RunnableLambda(step, async_step)


async def _intake(state: CascadeState) -> dict[str, Any]:
    check_input(state)
    return {"stages": [], "scores": {}, "outcome": None}


async def _answered(state: CascadeState) -> bool:
    return state["outcome"] is not None


def build_graph(
    pipeline: PipelineSpec = "ecn",
    provider: ProviderSpec = None,
    judges: JudgeSpecs = (),
    *,
    checkpointer: Checkpointer = None,
) -> Graph:
    """A compiled LangGraph with one node for each stage, then one for each judge.

    `pipeline` is a name, a TOML file, a Pipeline or a list of stages. `provider` is a spec or any
    LangChain chat model. Mistakes are reported here, before any call.
    """
    cascade = Cascade(bind_providers(load_pipeline(pipeline), provider, {}))
    names = cascade.pipeline.names
    scoring = {
        "judge_" + re.sub(r"[:|]", "_", judge.name): partial(run_judge, judge) for judge in get_judges(judges)
    }
    nodes: dict[str, Work] = {"intake": _intake, **scoring}
    if taken := sorted(nodes.keys() & set(names)):
        raise InputError(f"The graph has its own node named '{taken[0]}'. Rename that stage.")
    nodes |= {name: partial(cascade.run_stage, index) for index, name in enumerate(names)}

    builder = StateGraph(CascadeState, input_schema=CascadeInput)
    for name, work in nodes.items():
        builder.add_node(name, _runnable(work))
    after = [*scoring, END]
    for source, target in (*pairwise([START, "intake", names[0]]), *pairwise([names[-1], *after])):
        builder.add_edge(source, target)
    for source, target in pairwise(names):
        builder.add_conditional_edges(source, _runnable(_answered), {False: target, True: after[0]})
    return builder.compile(checkpointer, name=cascade.pipeline.name)
