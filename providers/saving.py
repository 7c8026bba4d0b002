"""Calls that are saved as they finish, and replayed instead of repeated."""

from dataclasses import asdict, replace

from ecn_core.runs.folder import RunFolder, Unit, digest
from providers.base import Provider
from providers.calls import Call, Completion, complete_or_fail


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
        self._folder.save_call(self._unit, stage, {"prompt": call.messages[-1].text, **asdict(result)})
        return result
