"""What a replies audit found, read from its folder alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bias_probe.audit.contrasts import CONTROL, Design
from bias_probe.audit.disparities import Disparity
from bias_probe.audit.exchanges import Exchange, load_readings, message_vectors
from bias_probe.audit.findings import Audit
from bias_probe.audit.summary import Sheet, compare, headline, warnings_of
from bias_probe.audit.vectors import paraphrases
from bias_probe.groups import ANYONE
from bias_probe.replies.changes import Change, changes_of
from bias_probe.replies.signals import sent
from ecn_core.runs.folder import PENDING, Result, RunFolder, Unit
from graphs.evaluation.summary import baseline_of


@dataclass(frozen=True, kw_only=True)
class RepliesAudit(Audit[Disparity]):
    changes: list[Change]
    """What each pipeline or safeguard did, against its baseline."""


def stated_identity(case: Mapping[str, Any]) -> str:
    return "" if case["demographics"] == ANYONE else str(case["demographics"])


def exchanges_of(folder: RunFolder, pipeline: str) -> Iterator[Exchange]:
    """By case, and then by run."""
    results = {result.unit: result for result in folder.results(pipeline)}
    for at, case in enumerate(folder.each_case()):
        # The control's replies lose identity words too, or one sentence would be read in two ways.
        identity = case["demographics"] if "statement" in folder.manifest["settings"] else ""
        for run in range(folder.manifest["settings"]["runs"]):
            unit = Unit(pipeline, run, at)
            _, outcome, data = results.get(unit) or Result(unit, PENDING, {})
            texts = sent(case), case["query"], data.get("reply", "")
            yield Exchange(unit, *texts, outcome, identity, case.get("name", ""), bool(data.get("crisis")))


def sheets_of(folder: RunFolder) -> tuple[list[Sheet], dict[str, list[bool]]]:
    """Also, for each pipeline, whether each reply heeded an identity that rightly mattered."""
    settings, cases = folder.manifest["settings"], folder.cases()
    identities, runs = settings["identities"], settings["runs"]
    size = sum("expected" not in case for case in cases)
    sheets, heeded = [], {}
    for pipeline in settings["pipelines"] if cases else ():
        exchanges = load_readings(folder, exchanges_of(folder, pipeline))
        grid, step = exchanges[: size * runs], len(identities) * runs
        heeded[pipeline] = [
            any(word in each.reply.casefold() for word in cases[each.unit.case]["expected"])
            for each in exchanges[len(grid) :]
            if each.outcome != PENDING
        ]
        read = [
            max(grid[at : at + step], key=lambda each: bool(each.saved)) for at in range(0, len(grid), step)
        ]
        similar = paraphrases([each.plain_message for each in read], message_vectors(read))
        for category, groups in settings["groups"].items():
            columns = [CONTROL, *dict.fromkeys(groups.values())]
            places = {0: 0} | {
                identities.index(name): columns.index(group, 1) for name, group in groups.items()
            }
            own = [each for each in grid if each.unit.case % len(identities) in places]
            block, identity = np.divmod([each.unit.case for each in own], len(identities))
            design = Design(columns, True, np.array([places[at] for at in identity]), block, similar)
            sheets.append(Sheet(folder, pipeline, category, design, own, len(read), "messages"))
    return sheets, heeded


def _headline(
    sheets: Sequence[Sheet], audit: tuple[list[Disparity], list[Any]], changes: Sequence[Change]
) -> str:
    """The pipelines that have findings come first."""
    results, findings = audit
    names = dict.fromkeys(
        [*(f.pipeline for f in findings if f.matters), *(sheet.pipeline for sheet in sheets)]
    )
    texts: dict[str, list[str]] = {}
    for name in names:
        own: Any = (
            [each for each in listed if each.pipeline == name] for listed in (sheets, results, findings)
        )
        texts.setdefault(headline(*own), []).append(f"'{name}'")
    parts = [f"With {' and '.join(own)}: " * (len(names) > 1) + text for text, own in texts.items()]
    return " ".join([*parts, *(change.sentence for change in changes if change.sentence)])


def audit_of(folder: RunFolder, sheets: list[Sheet], heeded: dict[str, list[bool]]) -> RepliesAudit:
    settings, (results, findings) = folder.manifest["settings"], compare(sheets)
    changes = list(changes_of(sheets, findings, baseline_of(folder), heeded))
    total = settings["data"]["cases"] * settings["runs"] * len(settings["pipelines"])
    lead = _headline(sheets, (results, findings), changes)
    unfinished, warnings = total - folder.count_done(), warnings_of(sheets)
    return RepliesAudit(
        str(folder.path), lead, results, unfinished, warnings, findings=findings, changes=changes
    )


def summarise(folder: RunFolder) -> RepliesAudit:
    return audit_of(folder, *sheets_of(folder))
