"""Pass or fail a run against thresholds or an earlier run."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from ecn_core.errors import InputError, suggest
from ecn_core.runs.folder import read_run
from ecn_core.runs.kinds import Measure, reader_for

FALSE_ALARMS = 0.05


@dataclass(frozen=True)
class GateCheck:
    measure: str
    passed: bool
    detail: str


def _measures(run: str | Path) -> list[Measure]:
    with read_run(run) as folder:
        return reader_for(folder).measures(folder)


def _thresholds(measures: list[Measure], limits: Mapping[str, float], sign: int) -> Iterator[GateCheck]:
    for name, limit in limits.items():
        matching = [measure for measure in measures if name in (measure.name, measure.label)]
        if not matching:
            known = {text for measure in measures for text in (measure.name, measure.label)}
            raise InputError(f"The run has no figure '{name}'. {suggest(name, known)}")
        for measure in matching:
            passed = measure.mean is not None and sign * measure.mean >= sign * limit
            found = "nothing was scored" if measure.mean is None else f"{measure.mean:.4g}"
            yield GateCheck(
                measure.label, passed, f"{found}; {'least' if sign > 0 else 'most'} allowed {limit:g}"
            )


def _regression(new: Measure, old: Measure, level: float) -> GateCheck:
    """A one-sided t-test over cases: paired if the runs have mostly the same ones, else Welch's."""
    if new.scale != old.scale:
        raise InputError(f"The runs measured {new.label} with different judges. Score both with the same.")
    shared = sorted(new.by_case.keys() & old.by_case.keys())
    paired = 2 * len(shared) > max(len(new.by_case), len(old.by_case))
    after, before = (
        np.array([m.by_case[case] for case in (shared if paired else m.by_case)]) for m in (new, old)
    )
    if min(len(after), len(before)) < 2:
        return GateCheck(new.label, False, "too few scored cases to compare with the baseline")
    sign = 1 if new.higher_is_better else -1
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Identical runs have no spread.
        if paired:
            p = float(stats.ttest_rel(sign * after, sign * before, alternative="less").pvalue)
        else:
            p = float(
                stats.ttest_ind(sign * after, sign * before, equal_var=False, alternative="less").pvalue
            )
    change = after.mean() - before.mean()
    # Batching moves a score in its fifth digit, and a test alone would call a steady shift of that size real.
    worse = p < level and not np.isclose(after.mean(), before.mean(), rtol=1e-4, atol=0)
    verdict = "worse by more than noise" if worse else "not worse by more than noise"
    return GateCheck(new.label, not worse, f"{change:+.4g} from the baseline: {verdict}")


def gate_run(
    run: str | Path,
    *,
    minimum: Mapping[str, float] | None = None,
    maximum: Mapping[str, float] | None = None,
    baseline: str | Path | None = None,
    max_unscored: float = 0.1,
) -> list[GateCheck]:
    """Check a run. A threshold's key is a judge (`eq`), or a pipeline and judge (`ecn/eq`).

    A checked figure also fails if more than `max_unscored` of its replies have no score, since a model
    that refuses the hard cases would otherwise pass on the easy ones.
    """
    measures = _measures(run)
    checks = [*_thresholds(measures, minimum or {}, 1), *_thresholds(measures, maximum or {}, -1)]
    if baseline is not None:
        earlier = {measure.label: measure for measure in _measures(baseline)}
        pairs = [(measure, earlier[measure.label]) for measure in measures if measure.label in earlier]
        if not pairs:
            raise InputError(f"{run} and {baseline} have no pipeline and judge in common to compare.")
        checks += [_regression(new, old, FALSE_ALARMS / len(pairs)) for new, old in pairs]
        arms, labels = {m.arm for m in measures}, {m.label for m in measures}
        lost = [m.label for m in earlier.values() if m.arm in arms and m.label not in labels]
        checks += [
            GateCheck(label, False, "the baseline has it, but this run was not scored with it")
            for label in lost
        ]
    if not checks:
        raise InputError("There is nothing to check. Give --min, --max or --baseline.")
    checked = {check.measure for check in checks}
    for measure in measures:
        total = measure.n + measure.unscored
        if measure.label in checked and measure.unscored > max_unscored * total:
            detail = f"{measure.unscored} of {total} unscored; --max-unscored is {max_unscored:g}"
            checks.append(GateCheck(measure.label, False, detail))
    return checks
