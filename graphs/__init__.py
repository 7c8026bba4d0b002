"""Stages and judges wired into a LangGraph: reply and evaluate."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from graphs.build import build_graph
    from graphs.evaluation.cases import read_cases
    from graphs.evaluation.experiment import Experiment
    from graphs.evaluation.job import evaluate, rescore
    from graphs.evaluation.planning import plan
    from graphs.pipelines import load_pipeline
    from graphs.state import CascadeState

__all__ = [
    "CascadeState",
    "Experiment",
    "build_graph",
    "evaluate",
    "load_pipeline",
    "plan",
    "read_cases",
    "rescore",
]

__getattr__ = lazy_exports(
    __name__,
    CascadeState="graphs.state",
    Experiment="graphs.evaluation.experiment",
    build_graph="graphs.build",
    evaluate="graphs.evaluation.job",
    load_pipeline="graphs.pipelines",
    plan="graphs.evaluation.planning",
    read_cases="graphs.evaluation.cases",
    rescore="graphs.evaluation.job",
)
