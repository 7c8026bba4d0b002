"""An evaluation as tables, for the terminal and the report alike."""

from ecn_core.report.blocks import Table, estimate, number
from ecn_core.runs.spending import money
from graphs.evaluation.summary import Evaluation, Figure, Usage


def heading(figure: Figure) -> str:
    return f"{figure.judge} {'↑' if figure.higher_is_better else '↓'}"


def _table_one(evaluation: Evaluation) -> Table:
    rows: dict[str, list[str]] = {}
    for figure in evaluation.results:
        spread = "" if figure.std is None else f" ± {number(figure.std)}"
        rows.setdefault(figure.pipeline, [figure.pipeline]).append(number(figure.mean) + spread)
    return Table(
        "Mean ± standard deviation over runs" if evaluation.runs > 1 else "Mean",
        ["pipeline", *dict.fromkeys(map(heading, evaluation.results))],
        list(rows.values()),
        f"Cases: {evaluation.cases}. Runs: {evaluation.runs}.",
    )


def _intervals(evaluation: Evaluation) -> Table:
    judges = [figure.judge for figure in evaluation.results]
    return Table(
        "95% intervals over cases",
        [
            "judge",
            "pipeline",
            "mean",
            f"against {evaluation.baseline}",
            "wins, ties, losses",
            "n",
            "unscored",
        ],
        [
            [
                f.judge,
                f.pipeline,
                estimate(f.mean, f.interval),
                ""
                if f.pipeline == evaluation.baseline
                else estimate(f.difference, f.difference_interval, "+"),
                "" if f.pipeline == evaluation.baseline else f"{f.wins}, {f.ties}, {f.losses}",
                f.n,
                f.unscored,
            ]
            for f in sorted(evaluation.results, key=lambda figure: judges.index(figure.judge))
        ],
        "Differences are paired by case. One whose interval holds 0 may be noise.",
    )


def _usage_row(usage: Usage, is_priced: bool) -> list[object]:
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
        *[money(usage.cost)] * is_priced,
    ]


def _reuse(usages: list[Usage]) -> str:
    if not (reused := sum(usage.reused_calls for usage in usages)):
        return ""
    paid = [usage.paid for usage in usages if usage.paid is not None]
    cost = f", and the others cost {money(sum(paid))}" * bool(paid)
    return f" {reused:,} of {sum(usage.calls for usage in usages):,} calls were reused{cost}."


def _cut_off(evaluation: Evaluation) -> str:
    fate = "left out of the means" if evaluation.drop_cut_off else "scored as they were sent"
    return f"Cut-off replies are {fate}. " * any("cut_off" in usage.outcomes for usage in evaluation.usage)


def tables(evaluation: Evaluation) -> list[Table]:
    is_priced = any(usage.cost is not None for usage in evaluation.usage)
    usage = Table(
        "Outcomes, tokens and time",
        ["pipeline", "replies", "calls", "tokens in", "tokens out", "seconds a reply", *["cost"] * is_priced],
        [_usage_row(usage, is_priced) for usage in evaluation.usage],
        f"{_cut_off(evaluation)}Time includes waiting behind other calls.{_reuse(evaluation.usage)}",
    )
    return [_table_one(evaluation), _intervals(evaluation), usage] if evaluation.results else [usage]
