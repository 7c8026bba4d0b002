"""Wire a pipeline, its safeguards and judges into a LangGraph."""

import asyncio
import re
import time
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from itertools import pairwise
from typing import Any, cast

from langchain_core.runnables import RunnableLambda
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Checkpointer

from ecn_core.errors import InputError
from ecn_core.loop import run_sync
from graphs.binding import ProviderSpec, bind_providers
from graphs.cascade import Cascade
from graphs.crisis import Crisis, Screen
from graphs.judging import run_judge
from graphs.pipelines import PipelineSpec, load_pipeline
from graphs.revising import Revise, Reviser
from graphs.state import CascadeInput, CascadeState, Turn, TurnState, check_input
from judges import Judge
from judges.specs import JudgeSpecs, get_judges

Graph = CompiledStateGraph[TurnState, None, Turn | CascadeInput, CascadeState]
Work = Callable[[TurnState], Coroutine[Any, Any, Any]]
Ways = dict[str, dict[Hashable, str]]
"""For each node, the node that follows it on each verdict of `_way`."""

_OWN_NODES = re.compile(r"intake|crisis_reply|fallback|review|revise|judge_.*")


def _node(work: Work) -> RunnableLambda[TurnState, Any]:
    """One async implementation that sync callers can run too."""

    def step(state: TurnState) -> Any:
        return run_sync(work(state))

    async def async_step(state: TurnState) -> Any:
        return await work(state)

    return RunnableLambda(step, async_step)


async def _intake(
    screen: Screen | None, unloaded: list[Judge], deadline: float | None, state: TurnState
) -> dict[str, Any]:
    """Check the message, and clear what the last turn left in a thread."""
    check_input(state)
    # The judges that the reply waits for load on the first turn, off the deadline's clock.
    for judge in list(unloaded):
        await asyncio.to_thread(judge.load)
    unloaded.clear()
    due = None if deadline is None else time.time() + deadline
    flagged = screen is not None and await screen.flags(state)
    return {
        "stages": [],
        "scores": {},
        "drafts": [],
        "outcome": None,
        "crisis": flagged,
        "fallback": False,
        "due": due,
    }


async def _way(state: TurnState) -> str:
    if state["outcome"]:
        return "answered"
    return "crisis" if state["crisis"] else "late" if state["fallback"] else "next"


def build_graph(
    pipeline: PipelineSpec = "ecn",
    provider: ProviderSpec = None,
    judges: JudgeSpecs = (),
    *,
    crisis: bool | Crisis = True,
    revise: Revise | None = None,
    deadline: float | None = None,
    persona_cache: int = 256,
    checkpointer: Checkpointer = None,
) -> Graph:
    """A compiled LangGraph with one node for each stage, then one for each judge.

    `pipeline` is a name, a TOML file, a Pipeline or a list of stages. `provider` is a spec or any
    LangChain chat model. If `deadline` seconds pass before the reply's first token, a single call writes
    the reply instead. `persona_cache` is how many personas to remember. Mistakes are reported here,
    before any call.
    """
    if (deadline is not None and not deadline > 0) or persona_cache < 0:
        raise InputError("The deadline must be above 0 seconds, and persona_cache at least 0.")
    cascade = Cascade(bind_providers(load_pipeline(pipeline), provider, {}), persona_cache, hold=bool(revise))
    names, writer = cascade.pipeline.names, cascade.pipeline.stages[-1].provider
    if taken := next(filter(_OWN_NODES.fullmatch, names), None):
        raise InputError(f"The graph keeps the name '{taken}' for a node of its own. Rename that stage.")
    screen = Screen(cascade, Crisis() if crisis is True else crisis) if crisis else None
    scoring = {
        "judge_" + re.sub(r"[:|]", "_", judge.name): judge for judge in get_judges(judges, lambda: writer)
    }
    steering = get_judges([revise.judge] if revise else [], lambda: writer)
    unloaded = [*steering, *([screen.judge] if screen else [])]
    answered = next(iter(scoring), END)

    nodes: dict[str, Work] = {"intake": partial(_intake, screen, unloaded, deadline)}
    nodes |= {name: partial(cascade.run_stage, index) for index, name in enumerate(names)}
    ways: Ways = {source: {"next": target} for source, target in pairwise(nodes)}
    ways[names[-1]] = {}
    for name in names:
        ways[name]["answered"] = answered
    if screen:
        nodes["crisis_reply"], ways["crisis_reply"] = screen.reply, {"answered": answered}
        ways["intake"]["crisis"] = "crisis_reply"
        if screen.asks_provider:
            nodes[names[0]], ways[names[0]]["crisis"] = partial(screen.guard, nodes[names[0]]), "crisis_reply"
    if deadline and len(names) > 1:
        nodes["fallback"], ways["fallback"] = cascade.run_fallback, {"answered": answered}
        for name in names:
            ways[name]["late"] = "fallback"
    if revise:
        reviser = Reviser(cascade, revise, *steering)
        nodes |= {"review": reviser.review, "revise": reviser.revise}
        for source, target in pairwise((names[-1], "review", "revise", "review")):
            ways[source] = {"answered": answered, **ways.get(source, {}), "next": target}
    nodes |= {name: partial(run_judge, judge) for name, judge in scoring.items()}
    ways |= {source: {"answered": target} for source, target in pairwise([*scoring, END])}
    return cast(Graph, _assemble(nodes, ways).compile(checkpointer, name=cascade.pipeline.name))


def _assemble(nodes: dict[str, Work], ways: Ways) -> StateGraph[TurnState, None, CascadeInput, CascadeState]:
    builder = StateGraph(TurnState, input_schema=CascadeInput, output_schema=CascadeState)
    builder.add_edge(START, "intake")
    for name, work in nodes.items():
        builder.add_node(name, _node(work))
        if len(ways[name]) == 1:
            builder.add_edge(name, *ways[name].values())
        else:
            builder.add_conditional_edges(name, _node(_way), ways[name])
    return builder
