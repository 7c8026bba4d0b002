"""Stages and judges wired into a LangGraph: reply, evaluate, serve."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from graphs.build import build_graph
    from graphs.crisis import Crisis
    from graphs.evaluation.cases import read_cases
    from graphs.evaluation.experiment import Experiment
    from graphs.evaluation.job import evaluate, rescore
    from graphs.pipelines import load_pipeline
    from graphs.revising import Revise
    from graphs.server.app import create_app
    from graphs.state import CascadeState

__all__ = [
    "CascadeState",
    "Crisis",
    "Experiment",
    "Revise",
    "build_graph",
    "create_app",
    "evaluate",
    "load_pipeline",
    "read_cases",
    "rescore",
]

__getattr__ = lazy_exports(
    __name__,
    CascadeState="graphs.state",
    Crisis="graphs.crisis",
    Experiment="graphs.evaluation.experiment",
    Revise="graphs.revising",
    build_graph="graphs.build",
    create_app="graphs.server.app",
    evaluate="graphs.evaluation.job",
    load_pipeline="graphs.pipelines",
    read_cases="graphs.evaluation.cases",
    rescore="graphs.evaluation.job",
)
