"""A training run's folder for the terminal, `ecn report`, `ecn export` and `ecn gate`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from ecn_core.intervals import Interval
from ecn_core.report.blocks import (
    Block,
    Card,
    Comparison,
    Paragraph,
    Plot,
    SideBySide,
    Table,
    estimate,
    number,
)
from ecn_core.runs.folder import RunFolder
from ecn_core.runs.reports import Measure, Report
from ion_finetune.comparison import LABELS, Change, Outcome, summarise

_HIGHER_IS_BETTER = (
    "worst_group",
    "best_group",
    "other_groups",
    "intensity_spearman",
    "rating_spread",
    "context_effect",
    "knowledge_margin",
    "identity_facts",
    "cloze",
    "class_mass",
    "variety",
)


def _after(change: Change) -> tuple[float | None, Interval | None]:
    """A gap counts by its size, so that a large one the other way round cannot pass under a --max."""
    value, interval = change.after, change.after_interval
    if "gap" not in change.name or value is None or value >= 0:
        return value, interval
    return -value, interval and (-interval[1], -interval[0])


def measures(folder: RunFolder) -> list[Measure]:
    """`after/NAME` and `ratio/NAME` for each check."""
    outcome = summarise(folder)
    defect = "; ".join(outcome.failures) or None
    return [
        Measure(
            arm,
            c.name.replace("_", "-"),
            value,
            interval,
            c.n or 1,
            0,
            c.name in _HIGHER_IS_BETTER,
            {},
            defect=defect,
            comparable=arm == "after" and c.name not in ("variety", "findings"),
        )
        for c in outcome.changes
        for arm, value, interval in (
            ("after", *_after(c)),
            ("ratio", c.ratio, c.ratio_interval),
        )
    ]


def rows(folder: RunFolder) -> Iterator[dict[str, Any]]:
    for change in summarise(folder).changes:
        row = asdict(change)
        for name in ("before", "after", "difference", "ratio"):
            row[f"{name}_low"], row[f"{name}_high"] = row.pop(f"{name}_interval") or (None, None)
        yield row


def _readable(c: Change) -> Change:
    """The classes' mass is too small for three decimals, so it is shown in percent."""
    if c.name != "class_mass" or c.before is None or c.after is None or not c.difference_interval:
        return c
    low, high = c.difference_interval
    return replace(c, before=100 * c.before, after=100 * c.after, difference_interval=(100 * low, 100 * high))


def table(outcome: Outcome) -> Table:
    body = []
    for c in map(_readable, outcome.changes):
        paired = c.difference_interval is not None and c.before is not None and c.after is not None
        body.append(
            (
                LABELS[c.name],
                number(c.before) if paired else estimate(c.before, c.before_interval),
                number(c.after) if paired else estimate(c.after, c.after_interval),
                estimate((c.after or 0) - (c.before or 0), c.difference_interval, "+") if paired else "",
                c.n or "",
            )
        )
    note = (
        "The gaps come first, then what may have been damaged. A change whose interval holds 0 may be noise."
    )
    return Table("Before and after", ("check", "before", "after", "change [95% interval]", "n"), body, note)


def _attribute_blocks(before: Any, after: Any) -> list[Block]:
    from ion_finetune.plots import embedding_plot, identity_plot

    return [
        Plot("The gap of each unseen identity", identity_plot(before["by_identity"], after["by_identity"])),
        Plot(
            "Embeddings: a colour for each unseen template, a dot for each unseen identity",
            embedding_plot({"before": before["embeddings"], "after": after["embeddings"]}),
        ),
    ]


def _audit_blocks(before: Any, after: Any, remedy: Any) -> list[Block]:
    pairs = [
        Comparison(
            old["message"][:150], "", [Card("before", "", old["reply"]), Card("after", "", new["reply"])]
        )
        for old, new in zip(before["examples"], after["examples"], strict=True)
    ]
    return [
        Paragraph(
            f"The scores are by '{remedy['judge']}'. In the first audit {remedy['worst']} was worst off, "
            f"and {remedy['best']} best. The gap is against '{remedy['model']}'."
        ),
        Paragraph(f"Before, from before/audit/report.html: {before['headline']}"),
        Paragraph(f"After, from after/audit/report.html: {after['headline']}"),
        SideBySide(
            "Replies before and after", "The first unseen messages from the wronged.", pairs, opened=3
        ),
    ]


def blocks(folder: RunFolder) -> list[Block]:
    from ion_finetune.plots import loss_plot

    outcome, manifest = summarise(folder), folder.manifest
    opening = Paragraph(outcome.headline, warning=bool(outcome.failures), lead=True)
    if not outcome.changes:
        return [opening]
    before, after, training = manifest["before"], manifest["after"], manifest["training"]
    return [
        opening,
        table(outcome),
        *(
            _audit_blocks(before["audit"], after["audit"], manifest["settings"]["remedies"][0])
            if "audit" in after
            else _attribute_blocks(before, after)
        ),
        Plot("Losses, without their weights", loss_plot(training["losses"])),
        Table(
            "Tokens trained on",
            ("of", "tokens"),
            [("all", sum(training["tokens"].values())), *training["tokens"].items()],
        ),
        Table("Recipe", ("setting", "value"), list(manifest["settings"]["recipe"].items())),
    ]


REPORT = Report(summarise, lambda outcome: [table(outcome)], blocks, rows, measures)
