"""Prompt steps as data, and pipelines as lists of them."""

from stages.pipeline import Pipeline, get_pipeline
from stages.stage import Stage, get_stage

__all__ = ["Pipeline", "Stage", "get_pipeline", "get_stage"]
