"""Stages and judges wired into a LangGraph."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports

if TYPE_CHECKING:
    from graphs.build import build_graph
    from graphs.pipelines import load_pipeline
    from graphs.state import CascadeState

__all__ = ["CascadeState", "build_graph", "load_pipeline"]

__getattr__ = lazy_exports(
    __name__, CascadeState="graphs.state", build_graph="graphs.build", load_pipeline="graphs.pipelines"
)
