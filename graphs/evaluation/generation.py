"""Generate an experiment's replies into a run folder, through the same graph that serves them."""

from langchain_core.messages import HumanMessage
from langsmith import tracing_context

from ecn_core.runs.folder import Result, RunFolder, Unit
from ecn_core.runs.runner import run_units
from graphs.build import build_graph
from graphs.calling import CALLER, is_dead_end
from graphs.evaluation.experiment import Experiment
from graphs.state import CascadeInput
from providers.errors import CallError, EmptyReplyError
from providers.saving import (
    SavedCalls,
    check_revisions,
    concurrency_for,
    failure,
    note_requests,
    pin_revisions,
)


def generate(experiment: Experiment, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
    folder.save_cases(experiment.cases)
    graphs = {
        name: build_graph(pipeline, crisis=experiment.served, persona_cache=0)
        for name, pipeline in experiment.pipelines.items()
    }

    async def answer(unit: Unit) -> Result:
        turn = CascadeInput(
            messages=[HumanMessage(experiment.message(unit))],
            demographics=experiment.cases[unit.case]["demographics"],
        )
        caller = SavedCalls(folder, unit, experiment.seed)
        try:
            state = await graphs[unit.arm].ainvoke(turn, {"configurable": {CALLER: caller}})
        except EmptyReplyError as error:
            return Result(unit, "empty", {"reply": "", "error": str(error)})
        except CallError as error:
            return failure(unit, error, reply="")
        if state["crisis"]:
            return Result(unit, state["outcome"], {"reply": state["messages"][-1].text, "crisis": True})
        last = state["stages"][-1]
        return Result(unit, state["outcome"], {"reply": "" if is_dead_end(last) else last["output"]})

    check_revisions(folder, experiment.models)
    if folder.count_done() < experiment.size:  # A finished run loads no model.
        pin_revisions(folder, experiment.models)
    concurrency = concurrency or concurrency_for(experiment.models)
    try:
        with tracing_context(enabled=False):  # A global tracing switch would upload the whole data set.
            run_units(
                folder,
                experiment.units(),
                experiment.size,
                answer,
                concurrency=concurrency,
                progress=progress,
            )
    finally:
        note_requests(folder)
