"""The pipeline file format."""

import tomllib
from collections.abc import Callable
from typing import Any

from ecn_core.errors import InputError, check_format
from stages.pipeline import Pipeline
from stages.stage import Stage, get_stage

VERSION = 1


def _stage(entry: Any) -> Stage:
    if not isinstance(entry, dict):
        return get_stage(entry)
    return get_stage(entry.pop("use")).replace(**entry) if "use" in entry else Stage(**entry)


def parse_pipeline(text: str, name: str, check: Callable[[dict[str, Any]], None] | None = None) -> Pipeline:
    """The pipeline in a TOML text, called `name` unless it names itself. No `version` means 1."""
    try:
        fields = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"Not valid TOML: {error}.") from error
    except RecursionError as error:
        raise InputError("Its lists or tables are nested too deeply. Flatten them.") from error
    if check:
        check(fields)
    check_format("The file", fields.pop("version", 1), VERSION)
    entries = fields.pop("stages", None)
    if not isinstance(entries, list):
        raise InputError("No list of stages. Give each one under a [[stages]] heading.")
    return Pipeline([_stage(entry) for entry in entries], **{"name": name, **fields})
