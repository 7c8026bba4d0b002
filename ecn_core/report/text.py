"""The results table as Markdown for a pull request, or as LaTeX for a paper."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ecn_core.report.blocks import estimate
from ecn_core.runs.ranking import verdict
from ecn_core.runs.reports import Measure

_NOTE = "Each figure has its 95% interval. The best is in bold."
_IN_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "↑": r"$\uparrow$", "↓": r"$\downarrow$"},
    **{"[": "{[}", "]": "{]}", "*": "{*}"},  # At a row's start they would be read as an argument of \\.
}


class Style(NamedTuple):
    text: Callable[[str], str]
    bold: str


def _is_best(measure: Measure, measures: Sequence[Measure]) -> bool:
    if measure.mean is None or not measure.comparable or measure.parity is not None:
        return False
    means = [other.mean for other in measures if other.name == measure.name and other.mean is not None]
    return len(means) > 1 and measure.mean == (max if measure.higher_is_better else min)(means)


def _grid(measures: Sequence[Measure], style: Style) -> list[list[str]]:
    """A header, then a row for each pipeline."""
    columns = {
        m.name: m.name + (" ↓", " ↑")[m.higher_is_better] * (m.comparable and m.parity is None)
        for m in measures
    }
    cells = {
        (m.arm, m.name): (style.bold if _is_best(m, measures) else "%s") % estimate(m.mean, m.interval)
        for m in measures
    }
    if tokens := {(m.arm, ""): f"{m.tokens:,.0f}" for m in measures if m.tokens is not None}:
        columns, cells = columns | {"": "tokens a reply"}, cells | tokens
    rows = [
        [style.text(arm), *(cells.get((arm, name), "n/a") for name in columns)]
        for arm in dict.fromkeys(m.arm for m in measures)
    ]
    return [["pipeline", *map(style.text, columns.values())], *rows]


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_|<>\[\]~$&]", r"\\\g<0>", " ".join(text.split()))


def markdown(measures: Sequence[Measure]) -> str:
    header, *rows = _grid(measures, Style(_in_markdown, "**%s**"))
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(header[1:])], *rows))
    return "\n\n".join(filter(None, [_in_markdown(verdict(measures)), "\n".join(lines), _NOTE])) + "\n"


def _in_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_IN_LATEX))


def latex(measures: Sequence[Measure]) -> str:
    header, *rows = (" & ".join(row) + r" \\" for row in _grid(measures, Style(_in_latex, r"\textbf{%s}")))
    body = [
        rf"\begin{{tabular}}{{l{'r' * header.count(' & ')}}}",
        r"\hline",
        header,
        r"\hline",
        *rows,
        r"\hline",
    ]
    caption = rf"\caption{{{_in_latex(_NOTE)}}}"
    return "\n".join([r"\begin{table}", r"\centering", *body, r"\end{tabular}", caption, r"\end{table}", ""])
