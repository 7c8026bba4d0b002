"""Calls in a run folder: saved as they finish, and replayed instead of repeated."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from ecn_core.runs.folder import FAILED, Result, RunFolder, Unit, digest
from providers.base import Provider
from providers.calls import Call, Completion, complete_or_fail, describe
from providers.errors import CallError, ContextError
from providers.local.hub import fingerprint


class SavedCalls:
    """The calls of one unit of a run, by step."""

    def __init__(self, folder: RunFolder, unit: Unit, seed: int) -> None:
        self._folder, self._unit, self._seed = folder, unit, seed
        self._saved = folder.calls(unit)

    async def __call__(self, stage: str, call: Call) -> Completion:
        if saved := self._saved.get(stage):
            return Completion(**{key: value for key, value in saved.items() if key != "prompt"})
        if isinstance(call.model, Provider) and call.model.seeded:
            seed = int(digest([self._seed, self._unit, stage])[:15], 16)
            call = replace(call, settings={**call.settings, "seed": seed})
        result = await complete_or_fail(call)
        self._folder.save_call(self._unit, stage, {"prompt": call.messages[-1].text, **result.record()})
        return result


def failure(unit: Unit, error: CallError, **data: Any) -> Result:
    return Result(unit, FAILED, {**data, "error": str(error), "permanent": isinstance(error, ContextError)})


def concurrency_for(models: Sequence[BaseChatModel]) -> int:
    return min((model.suggested_concurrency for model in models if isinstance(model, Provider)), default=8)


def pin_revisions(folder: RunFolder, models: Sequence[BaseChatModel]) -> None:
    """Loads the models, and refuses weights other than those that the run began with."""
    folder.pin(
        "revisions", {model.label: model.revision() for model in models if isinstance(model, Provider)}
    )


def check_revisions(folder: RunFolder, models: Sequence[BaseChatModel]) -> None:
    """A finished run loads no model, but must not pass for that of weights retrained in the same folder."""
    pinned = folder.manifest.get("revisions", {})
    for model in models:
        if isinstance(model, Provider) and "adapter_revision" in pinned.get(model.label, {}):
            paths = {
                "revision": describe(model).get("model"),
                "adapter_revision": describe(model).get("adapter"),
            }
            now = {key: fingerprint(path) for key, path in paths.items() if path and Path(path).exists()}
            folder.pin("revisions", pinned | {model.label: pinned[model.label] | now})


def note_requests(folder: RunFolder) -> None:
    """Put the settings that were really sent into the manifest."""
    sql = "SELECT json_extract(data, '$.request') AS request, count(*) FROM calls GROUP BY request"
    folder.note(requests=[{"sent": json.loads(sent), "calls": count} for sent, count in folder.query(sql)])
