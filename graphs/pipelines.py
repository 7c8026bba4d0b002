"""Everything that can name a pipeline, files included."""

import re
from collections.abc import Sequence
from pathlib import Path

from ecn_core.errors import InputError
from ecn_core.files import decode, read_bytes
from graphs.trust import check_untrusted
from stages import Pipeline, Stage
from stages.pipeline import get_pipeline
from stages.toml import parse_pipeline

PipelineSpec = str | Path | Pipeline | Sequence[str | Stage]


def with_safeguard(pipeline: Pipeline, name: str) -> Pipeline:
    return pipeline.guard([name]).replace(name=f"{pipeline.name}+{name}")


def load_pipeline(spec: PipelineSpec, *, trust: bool = False) -> Pipeline:
    """The value that describes a graph.

    Args:
        spec: A registered name, `module:attribute`, a TOML file's path, a Pipeline or a list of stages.
            After a name, `+blind` adds that safeguard.
        trust: Lets a file import code that is no installed plugin.
    """
    if isinstance(spec, str) and (added := re.fullmatch(r"(.+)\+([\w-]+)", spec)):
        return with_safeguard(load_pipeline(added[1], trust=trust), added[2])
    if isinstance(spec, str) and (spec.lower().endswith(".toml") or "/" in spec):
        spec = Path(spec)
    if not isinstance(spec, Path):
        return get_pipeline(spec)
    text = decode(read_bytes(spec), spec)
    try:
        return parse_pipeline(text, spec.stem, None if trust else check_untrusted)
    except InputError as error:
        raise InputError(f"{spec}: {error}") from error


def with_settings(pipeline: Pipeline, temperature: float | None, max_tokens: int | None) -> Pipeline:
    """The pipeline with what `--temperature` and `--max-tokens` ask for."""
    changes = {"temperature": temperature, "max_tokens": max_tokens, "reply_tokens": max_tokens}
    return pipeline.replace(**{name: value for name, value in changes.items() if value is not None})
