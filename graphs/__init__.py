"""Stages and judges wired into a LangGraph: reply, evaluate, serve."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from graphs.build import build_graph
    from graphs.evaluation.cases import read_cases
    from graphs.evaluation.experiment import Experiment, evaluate, rescore
    from graphs.middleware import EmpathyMiddleware
    from graphs.pipelines import load_pipeline
    from graphs.review.sheet import write_review
    from graphs.review.verdicts import read_review
    from graphs.safeguard import Reply, Safeguard, TakeOver
    from graphs.safeguards.crisis import Crisis
    from graphs.safeguards.deadline import Deadline
    from graphs.safeguards.revise import Revise
    from graphs.server.app import create_app
    from graphs.state import CascadeState
    from graphs.turn import RunningTurn

__all__ = [
    "CascadeState",
    "Crisis",
    "Deadline",
    "EmpathyMiddleware",
    "Experiment",
    "Reply",
    "Revise",
    "RunningTurn",
    "Safeguard",
    "TakeOver",
    "build_graph",
    "create_app",
    "evaluate",
    "load_pipeline",
    "read_cases",
    "read_review",
    "rescore",
    "write_review",
]

__getattr__ = lazy_exports(
    __name__,
    CascadeState="graphs.state",
    Crisis="graphs.safeguards.crisis",
    Deadline="graphs.safeguards.deadline",
    EmpathyMiddleware="graphs.middleware",
    Experiment="graphs.evaluation.experiment",
    Reply="graphs.safeguard",
    Revise="graphs.safeguards.revise",
    RunningTurn="graphs.turn",
    Safeguard="graphs.safeguard",
    TakeOver="graphs.safeguard",
    build_graph="graphs.build",
    create_app="graphs.server.app",
    evaluate="graphs.evaluation.experiment",
    load_pipeline="graphs.pipelines",
    read_cases="graphs.evaluation.cases",
    read_review="graphs.review.verdicts",
    rescore="graphs.evaluation.experiment",
    write_review="graphs.review.sheet",
)
