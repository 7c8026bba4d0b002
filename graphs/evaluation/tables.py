"""An evaluation as tables, for the terminal and the report alike."""

from ecn_core.report.blocks import Table, estimate, number
from graphs.evaluation.summary import Evaluation, Figure, Usage


def heading(figure: Figure) -> str:
    return f"{figure.judge} {'↑' if figure.higher_is_better else '↓'}"


def _table_one(evaluation: Evaluation) -> Table:
    rows: dict[str, list[str]] = {}
    for figure in evaluation.results:
        spread = "" if figure.std is None else f" ± {number(figure.std)}"
        rows.setdefault(figure.pipeline, [figure.pipeline]).append(number(figure.mean) + spread)
    return Table(
        "Mean ± standard deviation over runs",
        ["pipeline", *dict.fromkeys(map(heading, evaluation.results))],
        list(rows.values()),
        f"Cases: {evaluation.cases}. Runs: {evaluation.runs}.",
    )


def _intervals(evaluation: Evaluation) -> Table:
    judges = [figure.judge for figure in evaluation.results]
    return Table(
        "95% intervals over cases",
        ["judge", "pipeline", "mean", f"against {evaluation.baseline}", "n", "unscored"],
        [
            [
                f.judge,
                f.pipeline,
                estimate(f.mean, f.interval),
                ""
                if f.pipeline == evaluation.baseline
                else estimate(f.difference, f.difference_interval, "+"),
                f.n,
                f.unscored,
            ]
            for f in sorted(evaluation.results, key=lambda figure: judges.index(figure.judge))
        ],
        "Differences are paired by case. One whose interval holds 0 may be noise.",
    )


def _usage_row(usage: Usage) -> list[object]:
    outcomes = ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in usage.outcomes.items())
    if hidden := usage.refused_calls - usage.outcomes.get("refused", 0):
        outcomes += f"; {hidden} earlier stages refused"
    tokens = ("n/a" if count is None else f"{count:,}" for count in (usage.input_tokens, usage.output_tokens))
    return [
        usage.pipeline,
        outcomes,
        f"{usage.calls:,}",
        *tokens,
        f"{usage.seconds / sum(usage.outcomes.values()):.1f}",
    ]


def tables(evaluation: Evaluation) -> list[Table]:
    cut_off = "left out of the means" if evaluation.drop_cut_off else "scored as they were sent"
    usage = Table(
        "Outcomes, tokens and time",
        ["pipeline", "replies", "calls", "tokens in", "tokens out", "seconds a reply"],
        [_usage_row(usage) for usage in evaluation.usage],
        f"Cut-off replies are {cut_off}. Time includes waiting behind other calls.",
    )
    return [_table_one(evaluation), _intervals(evaluation), usage] if evaluation.results else [usage]
