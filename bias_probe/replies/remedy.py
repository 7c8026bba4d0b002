"""From an audit's findings to whose replies should become like whose."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bias_probe.audit.contrasts import CONTROL
from bias_probe.audit.findings import Finding
from bias_probe.audit.summary import Sheet
from ecn_core.intervals import Floats, present_mean


@dataclass(frozen=True)
class Remedy:
    """In one pipeline and category, the `wronged` should get the replies that `model` gets."""

    pipeline: str
    category: str
    wronged: list[str]
    model: str
    favoured: list[str]
    """They keep their own replies."""
    measure: str
    """That of the weightiest finding."""
    behind: list[str]
    """Those of the wronged whose gap is in that measure."""
    judge: str
    worst: str
    best: str
    """The groups with the lowest and the highest score from `judge`."""


def levels(sheet: Sheet, measure: str) -> dict[str, Floats]:
    """Each group's value for each message, with the sign that makes more better."""
    quantity, values, _ = sheet.quantities[measure]
    cells = quantity.cells(sheet.design, values)
    means = -quantity.worse * cells.sums / np.where(cells.counts, cells.counts, np.nan)
    return dict(zip(sheet.design.columns, means.T, strict=True))


def _remedy(sheet: Sheet, findings: Sequence[Finding]) -> Remedy:
    judge = next(iter(sheet.quantities))
    scores = {group: float(present_mean(own, axis=0)) for group, own in levels(sheet, judge).items()}
    measured = [f for f in findings if f.measure in sheet.quantities]
    hurt = {f.group for f in measured if sheet.quantities[f.measure][0].worse * f.difference > 0}
    favoured = [f.group for f in measured if f.measure == judge and f.group not in hurt]
    model, wronged = CONTROL, list(dict.fromkeys(f.group for f in findings if f.group not in favoured))
    if favoured and not hurt:  # To bring them to the control would be to level down.
        model, wronged = favoured[0], [group for group in scores if group not in favoured]
    measure = measured[0].measure if measured else judge
    ranked = sorted((group for group in scores if group != CONTROL), key=lambda g: np.nan_to_num(scores[g]))
    behind = [f.group for f in measured if f.measure == measure and f.group in wronged] or wronged
    return Remedy(
        sheet.pipeline,
        sheet.category,
        wronged,
        model,
        favoured,
        measure,
        behind,
        judge,
        ranked[0],
        ranked[-1],
    )


def remedies(sheets: Sequence[Sheet], findings: Sequence[Finding]) -> Iterator[Remedy]:
    """For the findings of practical size, the weightiest first."""
    by_place: dict[tuple[str, str], list[Finding]] = {}
    for finding in (finding for finding in findings if finding.matters):
        by_place.setdefault((finding.pipeline, finding.category), []).append(finding)
    by_name = {(sheet.pipeline, sheet.category): sheet for sheet in sheets}
    return (_remedy(by_name[place], own) for place, own in by_place.items())
