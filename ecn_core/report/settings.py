"""A run's settings as a table."""

import json
from collections.abc import Mapping
from typing import Any

from ecn_core.report.blocks import Table

_SHOWN = ("provider", "data", "seed", "baseline_demographics")


def _in_words(value: Any) -> str:
    if not isinstance(value, dict):
        return json.dumps(value)
    return ", ".join(f"{key} {item}" for key, item in value.items() if item is not None)


def settings_table(manifest: Mapping[str, Any]) -> Table:
    facts = [
        (f"{request['calls']:,} calls" if "calls" in request else "calls", request["sent"])
        for request in manifest.get("requests", [])
    ]
    facts += [*manifest.get("revisions", {}).items(), *manifest.get("judges", {}).items()]
    facts += [(name, value) for name, value in manifest["settings"].items() if name in _SHOWN]
    rows = [(name, _in_words(value)) for name, value in facts if value != {}]
    return Table("Settings", ("of", "value"), rows, "The settings of calls are those that were really sent.")
