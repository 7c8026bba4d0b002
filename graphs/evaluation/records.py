"""A pipeline as a manifest records it, and back.

A record without `reply_tokens` was run as in the paper: one budget for every call, and no crisis screen.
"""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic_core import to_jsonable_python

from ecn_core.code import code_hash
from ecn_core.errors import InputError
from ecn_core.runs.folder import digest
from graphs.binding import SAFEGUARDS, Models, get_safeguard
from judges import Judge
from providers.base import Provider
from stages import Pipeline, Stage
from stages.declared import Matches
from stages.pipeline import PIPELINES, get_pipeline

_CODE = {"function", "when", "schema"}


def _code(thing: Any) -> str:
    """So that edited code is another run."""
    return f"{getattr(thing, '__qualname__', type(thing).__qualname__)} {code_hash(thing)}"


def _plain(value: Any) -> Any:
    return to_jsonable_python(
        value, fallback=lambda other: other.name if isinstance(other, Judge) else _code(other)
    )


def _stage_record(stage: Stage) -> dict[str, Any]:
    record = _plain({name: value for name, value in stage if name not in {"provider", *_CODE}}) | {
        "provider": stage.provider.describe(),
        "kind": None if type(stage) is Stage else _code(type(stage)),
        "function": stage.function and _code(stage.function),
        "when": dict(stage.when.wanted)
        if isinstance(stage.when, Matches)
        else stage.when and _code(stage.when),
        "schema": stage.schema and stage.schema.model_json_schema(),
    }
    return {name: value for name, value in record.items() if value is not None}


def _safeguard_record(name: str, given: Any) -> Any:
    if given is False:
        return False
    safeguard = get_safeguard(name, given)
    own = [field.name for field in fields(safeguard)] if is_dataclass(safeguard) else vars(safeguard)
    return {key: _plain(getattr(safeguard, key)) for key in own if not key.startswith("_")}


def as_in_the_paper(pipeline: Pipeline) -> Pipeline:
    return pipeline.replace(reply_tokens=pipeline.max_tokens, safeguards={"crisis": False})


def record_of(pipeline: Pipeline) -> dict[str, Any]:
    """Values that are unset are left out, so that a later release's new settings do not block a resume."""
    record = {name: value for name, value in pipeline if name not in ("name", "judges") and value is not None}
    record["stages"] = list(map(_stage_record, pipeline.stages))
    record["safeguards"] = {
        name: _safeguard_record(name, given) for name, given in pipeline.safeguards.items()
    }
    record |= {"reply_tokens": pipeline.reply_tokens, "context": _plain(pipeline.context)}
    unused = {key for key in ("safeguards", "context") if not record[key]}
    if pipeline.reply_tokens == pipeline.max_tokens and pipeline.safeguards == {"crisis": False}:
        unused |= {"reply_tokens", "safeguards"}
    return {name: value for name, value in record.items() if name not in unused}


def _wording(record: Mapping[str, Any]) -> list[object]:
    return [record["system"], *((s["name"], s.get("system"), s.get("prompt")) for s in record["stages"])]


def is_outdated(record: Mapping[str, Any], now: Pipeline, *, installed: bool) -> bool:
    """Whether it differs as an upgrade can make it differ. Other settings are for the folder to refuse."""
    current = record_of(now)
    guarded = installed and current.get("safeguards", {}).keys() > record.get("safeguards", {}).keys()
    served = "reply_tokens" in current and "reply_tokens" not in record
    return guarded or served or _wording(record) != _wording(current)


def restored(record: Mapping[str, Any], now: Pipeline) -> Pipeline:
    """The recorded prompts, on today's models and code. If those are others, the folder will refuse it.

    A folder may come from a stranger, so nothing that it names is imported.
    """
    models = {digest(stage.provider.describe()): stage.provider for stage in now.stages}
    stages = []
    for stored in record["stages"]:
        data = {name: value for name, value in stored.items() if name not in {"kind", *_CODE}}
        data["provider"] = models.get(digest(stored["provider"]), now.stages[-1].provider)
        same = next((stage for stage in now.stages if stage.name == stored["name"]), None)
        stages.append(same.replace(**data) if same and stored.keys() & {"kind", *_CODE} else Stage(**data))
    kept = {name: given for name, given in now.safeguards.items() if name in record.get("safeguards", {})}
    settings: dict[str, Any] = {"temperature": None, **record, "name": now.name, "stages": stages}
    earlier = Pipeline(**settings | {"safeguards": kept})
    return earlier if "reply_tokens" in record else as_in_the_paper(earlier)


def rebuilt(name: str, record: Mapping[str, Any], model: Provider) -> Pipeline:
    """A recorded pipeline on another model. Its safeguards get their default settings."""
    plain = name.partition("+")[0]
    if plain not in PIPELINES.names() and any(stage.keys() & {"kind", *_CODE} for stage in record["stages"]):
        raise InputError(
            f"The pipeline '{name}' has code, which a run folder does not hold. Install it as a plugin."
        )
    guards = record.get("safeguards", {})
    now = get_pipeline(plain if plain in PIPELINES.names() else "raw").replace(name=name)
    now = now.guard({key: guards[key] is not False for key in guards if key in SAFEGUARDS.names()})
    return restored(record, Models(model).bind(now))
