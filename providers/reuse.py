"""Take from an earlier run the calls that a new one would only repeat."""

from collections import defaultdict
from typing import Any

from langchain_core.messages import convert_to_openai_messages

from ecn_core.notices import notify
from ecn_core.runs.folder import RunFolder, Unit, digest
from ecn_core.runs.job import CANCELLED
from providers.calls import Call


def call_key(call: Call, folder: RunFolder, seed: int) -> str:
    """Equal for calls with the same model, weights, prompt and settings."""
    model, weights = call.model, folder.manifest.get("revisions", {}).get(call.model.label)
    asked = convert_to_openai_messages(call.messages), dict(call.defaults), dict(call.settings)
    return digest([model.describe(), weights, seed if model.seeded else None, asked])


class EarlierCalls:
    """A call is taken only for the same one of the `--runs`, so that those stay independent samples."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self._places = folder, defaultdict[tuple[str, int], list[tuple[Unit, str]]](list)
        for unit, step, call in folder.placed_calls():
            if "key" in call and call["outcome"] != CANCELLED:
                self._places[call["key"], unit.run].append((unit, step))
        if not self._places:
            notify(f"{folder.path} has no call whose whole prompt is on record, so none can be reused.")

    def find(self, key: str, unit: Unit, step: str, repeat: int) -> dict[str, Any] | None:
        """The unit's own if it has one. `repeat` counts the equal calls that the unit has made before."""
        if not (places := self._places.get((key, unit.run))):
            return None
        nearest, _ = min(places, key=lambda p: (p[0].case != unit.case, p[0].arm != unit.arm, p[1] != step))
        steps = [own for other, own in places if other == nearest][repeat:]
        return self._folder.calls(nearest)[steps[0]] if steps else None
