"""Pass or fail a run against thresholds or an earlier run."""

import math
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from ecn_core.errors import InputError, suggest
from ecn_core.report.blocks import estimate
from ecn_core.runs.folder import read_run
from ecn_core.runs.reports import Measure, report_for

FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class GateCheck:
    measure: str
    passed: bool
    detail: str

    def __bool__(self) -> bool:
        return self.passed


class GateChecks(list[GateCheck]):
    """True only if all have passed, so that `assert gate_run(...)` does what it says."""

    def __bool__(self) -> bool:
        return all(self)


def _measures(run: str | Path) -> list[Measure]:
    with read_run(run) as folder:
        return report_for(folder).measures(folder)


def _offset(measure: Measure, value: float) -> float:
    """The signed distance from no gap. A ratio's is its logarithm, so that a half is as far as a double."""
    return math.log(max(value, 1e-300)) if measure.parity == 1 else value


def _gap(measure: Measure) -> GateCheck:
    if measure.verdict:
        return GateCheck(measure.label, *measure.verdict)
    if measure.mean is None or measure.p_value is None:
        return GateCheck(measure.label, False, "too little was scored to measure it")
    real = measure.p_value < FALSE_ALARMS
    verdict = "more than noise" if real else "within noise"
    return GateCheck(measure.label, not real, f"{estimate(measure.mean, measure.interval)}: {verdict}")


def _within(measure: Measure, least: float, most: float, limit: str) -> GateCheck:
    """It passes only what its whole interval shows."""
    if measure.mean is None:
        return GateCheck(measure.label, False, f"nothing was scored; {limit}")
    found = f"{estimate(measure.mean, measure.interval)}; {limit}"
    if not (interval := measure.interval or (None if measure.comparable else (measure.mean, measure.mean))):
        return GateCheck(measure.label, False, f"{found}: cannot tell, since an interval needs more cases")
    low, high = interval
    if (least <= low and high <= most) or high < least or low > most:
        return GateCheck(measure.label, least <= low and high <= most, found)
    # An interval narrows with the root of the sample. A gap that looks too large may in truth be none.
    centre = measure.mean if measure.parity is None or least < measure.mean < most else measure.parity
    margin = min(abs(centre - least), abs(most - centre))
    times = max(1.1, ((high - low) / 2 / margin) ** 2) if margin else math.inf
    needed = (
        f"about {math.ceil(times * measure.n):,} scored, not {measure.n:,}" if margin else "another limit"
    )
    return GateCheck(measure.label, False, f"{found}: cannot tell. That would take {needed}")


def _key(name: str) -> str:
    """`--json` writes a figure's name with underscores."""
    return name.replace("_", "-")


def _thresholds(measures: list[Measure], limits: Mapping[str, float], sign: int) -> Iterator[GateCheck]:
    for name, limit in limits.items():
        matching = [measure for measure in measures if _key(name) in map(_key, (measure.name, measure.label))]
        if not matching:
            known = {text for measure in measures for text in (measure.name, measure.label)}
            raise InputError(f"The run has no figure '{name}'. {suggest(name, known)}")
        for measure in matching:
            if measure.parity is not None:
                if sign > 0:
                    raise InputError(f"'{name}' is a gap, which has no least value. Use --max.")
                size = abs(_offset(measure, limit))
                ends = (math.exp(-size), math.exp(size)) if measure.parity == 1 else (-size, size)
                yield _within(measure, *ends, f"most allowed {limit:g}")
                continue
            if limit >= measure.ceiling:
                raise InputError(
                    f"'{name}' runs from 0 to {measure.ceiling:g}, so {limit:g} is no limit. "
                    f"For {limit:g} in 100, give {limit / 100:g}."
                )
            ends = (limit, math.inf) if sign > 0 else (-math.inf, limit)
            yield _within(measure, *ends, f"{'least' if sign > 0 else 'most'} allowed {limit:g}")


def _badness(measure: Measure) -> int:
    """The sign that turns a figure into one for which higher is worse."""
    if measure.parity is None:
        return -1 if measure.higher_is_better else 1
    return -1 if (measure.mean or 0) < measure.parity else 1


def _verdict(new: Measure, change: float, worse: bool) -> GateCheck:
    verdict = "worse by more than noise" if worse else "not worse by more than noise"
    return GateCheck(new.label, not worse, f"{change:+.4g} from the baseline: {verdict}")


def _regression_by_intervals(new: Measure, old: Measure, level: float) -> GateCheck:
    """A one-sided z-test, for a figure that is no mean over cases."""
    if new.mean is None or old.mean is None or not new.interval or not old.interval:
        return GateCheck(new.label, False, "too few scored cases to compare with the baseline")
    growth = _badness(new) * _offset(new, new.mean) - _badness(old) * _offset(old, old.mean)
    widths = [_offset(new, high) - _offset(new, low) for low, high in (new.interval, old.interval)]
    error = math.hypot(*widths) / (2 * stats.norm.isf(0.025))
    return _verdict(new, new.mean - old.mean, bool(growth > stats.norm.isf(level) * error))


def _regression(new: Measure, old: Measure, level: float) -> GateCheck:
    """A one-sided t-test over cases: paired if the runs have mostly the same ones, else Welch's."""
    if new.scale != old.scale:
        raise InputError(
            f"The runs measured {new.label} with different judges or readings. Use the same for both."
        )
    if not new.by_case:
        return _regression_by_intervals(new, old, level)
    shared = sorted(new.by_case.keys() & old.by_case.keys())
    paired = 2 * len(shared) > max(len(new.by_case), len(old.by_case))
    after, before = (
        np.array([m.by_case[case] for case in (shared if paired else m.by_case)]) for m in (new, old)
    )
    if min(len(after), len(before)) < 2:
        return GateCheck(new.label, False, "too few scored cases to compare with the baseline")
    now, then = _badness(new) * after, _badness(old) * before
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Identical runs have no spread.
        if paired:
            p = float(stats.ttest_rel(now, then, alternative="greater").pvalue)
        else:
            p = float(stats.ttest_ind(now, then, equal_var=False, alternative="greater").pvalue)
    # Batching moves a score in its fifth digit, and a test alone would call a steady shift of that size real.
    worse = p < level and not np.isclose(after.mean(), before.mean(), rtol=1e-4, atol=0)
    return _verdict(new, after.mean() - before.mean(), worse)


def gate_run(
    run: str | Path,
    *,
    minimum: Mapping[str, float] | None = None,
    maximum: Mapping[str, float] | None = None,
    baseline: str | Path | None = None,
    max_unscored: float = 0.1,
) -> GateChecks:
    """Check a run. With no threshold or baseline, a probe fails on its findings.

    Args:
        run: A run folder.
        minimum, maximum: Thresholds. A key is a judge (`eq`), or a pipeline and judge (`ecn/eq`).
        baseline: A run that this one must not be worse than.
        max_unscored: The share of a checked figure's replies that may lack a score. Else a model that
            refuses the hard cases would pass on the easy ones.
    """
    measures = _measures(run)
    checks = [*_thresholds(measures, minimum or {}, 1), *_thresholds(measures, maximum or {}, -1)]
    if baseline is not None:
        earlier = {measure.label: measure for measure in _measures(baseline)}
        pairs = [(m, earlier[m.label]) for m in measures if m.comparable and m.label in earlier]
        if not pairs:
            raise InputError(f"{run} and {baseline} have no pipeline and judge in common to compare.")
        checks += [_regression(new, old, FALSE_ALARMS / len(pairs)) for new, old in pairs]
        labels = {m.label for m in measures}  # A pipeline that was renamed must not go uncompared.
        lost = [m.label for m in earlier.values() if m.comparable and m.label not in labels]
        checks += [
            GateCheck(label, False, "the baseline has it, but this run has no such pipeline or judge")
            for label in lost
        ]
    checks = checks or [_gap(measure) for measure in measures if measure.parity is not None]
    if not checks:
        raise InputError("There is nothing to check. Give --min, --max or --baseline.")
    checked = {check.measure for check in checks}
    for measure in measures:
        total = measure.n + measure.unscored
        if measure.label in checked and measure.defect:
            checks.append(GateCheck(measure.label, False, measure.defect))
        if measure.label in checked and measure.unscored > max_unscored * total:
            detail = (
                f"{measure.unscored} of {total} unscored or unfinished; --max-unscored is {max_unscored:g}"
            )
            checks.append(GateCheck(measure.label, False, detail))
    return GateChecks(checks)
