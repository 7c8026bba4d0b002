"""Generate an experiment's replies into a run folder, through the same graph that serves them."""

import json
from typing import Any

from langchain_core.messages import HumanMessage
from langsmith import tracing_context

from ecn_core.runs.folder import FAILED, Result, RunFolder, Unit
from ecn_core.runs.runner import run_units
from graphs.build import build_graph
from graphs.calling import CALLER, is_dead_end
from graphs.evaluation.experiment import Experiment
from graphs.state import CascadeInput
from providers.base import Provider
from providers.errors import CallError, ContextError, EmptyReplyError
from providers.saving import SavedCalls


def _requests(folder: RunFolder) -> list[dict[str, Any]]:
    sql = "SELECT json_extract(data, '$.request') AS request, count(*) FROM calls GROUP BY request"
    return [{"sent": json.loads(request), "calls": count} for request, count in folder.query(sql)]


def generate(experiment: Experiment, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
    folder.save_cases(experiment.cases)
    graphs = {
        name: build_graph(pipeline, crisis=False, persona_cache=0)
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
            return Result(
                unit, FAILED, {"reply": "", "error": str(error), "permanent": isinstance(error, ContextError)}
            )
        last = state["stages"][-1]
        return Result(unit, state["outcome"], {"reply": "" if is_dead_end(last) else last["output"]})

    built_in = [model for model in experiment.models if isinstance(model, Provider)]
    if folder.count_done() < experiment.size:  # A finished run loads no model.
        folder.pin("revisions", {model.label: model.revision() for model in built_in})
    concurrency = concurrency or min((model.suggested_concurrency for model in built_in), default=8)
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
        folder.note(requests=_requests(folder))
