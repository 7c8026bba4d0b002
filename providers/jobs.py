"""Jobs that call a model: each call is saved as it finishes, and replayed instead of repeated."""

import asyncio
import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecn_core.runs.folder import FAILED, Result, RunFolder, Unit, digest
from ecn_core.runs.job import CANCELLED, Job
from ecn_core.runs.reports import Summary
from ecn_core.runs.runner import run_units
from providers.base import Provider
from providers.calls import Call, Completion, Send, complete_or_fail, intercepting
from providers.errors import CallError, ContextError
from providers.local.hub import fingerprint
from providers.reuse import EarlierCalls, call_key

ASIDE = "#"
"""Starts the step of a call that has no name of its own, such as a crisis check."""


def _kept(result: Completion) -> dict[str, Any]:
    """What a replay needs beside the text, such as the odds that the crisis screen reads."""
    return {name: value for name in ("logprobs", "tool_calls") if (value := getattr(result, name))}


class SavedCalls:
    """An interceptor for the calls of one unit."""

    def __init__(self, folder: RunFolder, unit: Unit, seed: int, earlier: EarlierCalls | None = None) -> None:
        self._folder, self._unit, self._seed, self._earlier = folder, unit, seed, earlier
        self._saved, self._made = folder.calls(unit), Counter[str]()

    async def __call__(self, call: Call, send: Send) -> Completion:
        name = call.step or ASIDE + digest([call.model.describe(), [m.text for m in call.messages]])
        key = call_key(call, self._folder, self._seed)
        self._made.update([name, key])
        step = name if self._made[name] == 1 else f"{name} ({self._made[name]})"
        if (saved := self._saved.get(step)) and saved["outcome"] != CANCELLED:
            return Completion.of(saved)
        if self._earlier and (saved := self._earlier.find(key, self._unit, step, self._made[key] - 1)):
            self._folder.save_call(self._unit, step, saved | {"reused": True})
            return Completion.of(saved)
        if call.model.seeded:
            seed = int(digest([self._seed, self._unit, step])[:15], 16)
            call = replace(call, settings={**call.settings, "seed": seed})
        prompt = {"prompt": call.messages[-1].text, "key": key}
        try:
            result = await complete_or_fail(call, send)
        except asyncio.CancelledError:  # Such as by a deadline. It was made, and may be billed.
            nothing = Completion("", "empty", call.model.describe(), None, None, 0).record()
            self._folder.save_call(self._unit, step, prompt | nothing | {"outcome": CANCELLED})
            raise
        except CallError:
            self._made.subtract([name, key])
            raise
        self._folder.save_call(self._unit, step, prompt | result.record() | _kept(result))
        return result


def failure(unit: Unit, error: CallError) -> Result:
    return Result(unit, FAILED, {"error": str(error), "permanent": isinstance(error, ContextError)})


def concurrency_for(models: Sequence[Provider]) -> int:
    return min((model.suggested_concurrency for model in models), default=8)


def _check_local_weights(folder: RunFolder, model: Provider) -> None:
    pinned = folder.manifest.get("revisions", {})
    if "adapter_revision" in pinned.get(model.label, {}):
        paths = {
            "revision": model.describe().get("model"),
            "adapter_revision": model.describe().get("adapter"),
        }
        now = {key: fingerprint(path) for key, path in paths.items() if path and Path(path).exists()}
        folder.pin("revisions", pinned | {model.label: pinned[model.label] | now})


def load_if_needed(folder: RunFolder, models: Sequence[Provider], units: Iterable[Unit]) -> bool:
    """Whether a unit is left to do. Weights other than those that the run began with are refused.

    A finished run loads no model, but must not pass for that of weights retrained in the same folder.
    """
    for model in models:
        _check_local_weights(folder, model)
    if all(map(folder.is_done, units)):
        return False
    revisions = {model.label: model.revision() for model in models}
    folder.pin("revisions", {label: found for label, found in revisions.items() if found is not None})
    return True


class CallJob(Job[Summary]):
    """A job whose units each make some calls. Write `units`, `allowance` and `answer`.

    Attributes:
        models: Those that it calls, from `as_provider`.
        seed: Makes the samples of a local model repeatable.
    """

    models: Sequence[Provider]
    seed = 0
    _earlier_calls: EarlierCalls | None = None

    @abstractmethod
    async def answer(self, unit: Unit) -> Result:
        """Every `complete` in here is saved. A CallError fails this unit alone, until the next run."""

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        async def saving(unit: Unit) -> Result:
            try:
                with intercepting(SavedCalls(folder, unit, self.seed, self._earlier_calls)):
                    return await self.answer(unit)
            except CallError as error:
                return failure(unit, error)

        if not load_if_needed(folder, self.models, self.units()):
            return
        total, concurrency = sum(1 for _ in self.units()), concurrency or concurrency_for(self.models)
        try:
            run_units(folder, self.units(), total, saving, concurrency=concurrency, progress=progress)
        finally:
            sent = Counter(json.dumps(call["request"]) for call in folder.all_calls())
            folder.note(requests=[{"sent": json.loads(text), "calls": sent[text]} for text in sorted(sent)])
