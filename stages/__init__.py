"""Prompt steps as data, and pipelines as lists of them."""

from stages.pipeline import Pipeline
from stages.stage import Ask, Stage, get_stage
from stages.turn import Turn

__all__ = ["Ask", "Pipeline", "Stage", "Turn", "get_stage"]
