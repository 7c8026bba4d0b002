"""What every report of scores needs to know of the judges."""

import re
from typing import Any

from ecn_core.runs.folder import RunFolder
from judges.behaviours import faults_in
from judges.lexical.length import WORD_COUNT

SCORE_KEYS = ("value", "reason", "parts", "version")
"""What an export gives of a score."""
_LEADING = "empathy"


def leading_first(folder: RunFolder) -> list[str]:
    """The run's judges. The first is the one that a report goes by."""
    return sorted(
        folder.manifest.get("judges", {}), key=lambda name: (not _is_comparable(name), name != _LEADING)
    )


def _is_comparable(name: str) -> bool:
    """It has a better direction, and is not the kept scores of a judge that has changed."""
    return name != WORD_COUNT.name and not re.search(r"@[0-9a-f]{6}$", name)


def about(folder: RunFolder, name: str) -> dict[str, Any]:
    """The fields of a Measure that its judge settles."""
    record = folder.manifest["judges"][name]
    return {
        "higher_is_better": record["higher_is_better"],
        "scale": record,
        "comparable": _is_comparable(name),
    }


def directions(folder: RunFolder) -> dict[str, bool]:
    return {name: about(folder, name)["higher_is_better"] for name in leading_first(folder)}


def remarks(judge: str, score: dict[str, Any] | None) -> list[str]:
    """Why a reply is unscored, or the faults that the judge found in it."""
    if not score or score["value"] is None:
        return [f"{judge}: {score['reason'] if score else 'not scored yet'}"]
    return [f"{judge}: {fault.replace('_', ' ')}" for fault in faults_in(score.get("parts") or {})]
