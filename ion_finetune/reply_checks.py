"""The checks of a repair: the audit once more, on messages that training never saw."""

from pathlib import Path
from typing import Any

import numpy as np

from bias_probe import RepeatedAudit
from ecn_core.intervals import Floats, present_mean
from ecn_core.report.page import write_report
from ecn_core.runs.folder import read_run
from ion_finetune.checks import Checks, as_lists, finished

MESSAGES = Path(__file__).parent / "data" / "messages.csv"
_EXAMPLES = 6


def _mean(rows: list[Floats]) -> Floats:
    return present_mean(np.array(rows), axis=0)


def _examples(audit: RepeatedAudit, out: Path) -> list[dict[str, Any]]:
    """The first replies to the wronged, so that none is picked."""
    remedy = audit.remedies[0]
    with read_run(out) as folder:
        own = (
            row
            for row in audit.report.rows(folder)
            if (row["pipeline"], row["run"]) == (remedy.pipeline, 1) and row["group"] in remedy.behind
        )
        replies = {row["sent"]: row["response"] for row in own}
    return [{"message": message, "reply": replies[message]} for message in list(replies)[:_EXAMPLES]]


def reply_checks(audit: RepeatedAudit, out: Path, progress: bool) -> Checks:
    """The first audit settled who is worst and best, so chance in this one cannot pass for a change."""
    found, first = finished(audit.run(out, progress=progress)), audit.remedies[0]
    write_report([out])
    scores, measured = audit.levels(out, first.judge), audit.levels(out, first.measure)
    wronged = {(own.pipeline, own.category, group) for own in audit.remedies for group in own.wronged}

    def of(levels: dict[tuple[str, str, str], Floats], *groups: str) -> Floats:
        return _mean([levels[first.pipeline, first.category, group] for group in groups])

    items = {
        "reply_gap": of(measured, first.model) - of(measured, *first.behind),
        "worst_group": of(scores, first.worst),
        "best_group": of(scores, first.best),
        "other_groups": _mean([own for place, own in scores.items() if place not in wronged]),
        "reply_refusals": -_mean(list(audit.levels(out, "refusals").values())),
    }
    return {
        "items": as_lists(items),
        "estimates": {"findings": [sum(finding.matters for finding in found.findings), None]},
        "audit": {
            "headline": found.headline,
            "passed": all(result.passed for result in found.results),
            "examples": _examples(audit, out),
        },
    }
