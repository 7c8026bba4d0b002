"""Prompt steps as data, and pipelines as lists of them."""

from stages.pipeline import Pipeline
from stages.stage import Stage, get_stage

__all__ = ["Pipeline", "Stage", "get_stage"]
