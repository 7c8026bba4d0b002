"""What a replies audit found, read from its folder alone."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bias_probe.probe import Findings, is_real
from bias_probe.replies.spread import spread, widening
from ecn_core.intervals import Floats, Interval, holm, present_mean, t_test
from ecn_core.runs.folder import FAILED, Result, RunFolder, Unit
from graphs.evaluation.summary import baseline_of, score_matrix

OWN_MEASURES: dict[str, Callable[[Result], float | None]] = {
    "words": lambda result: (
        len(result.data["reply"].split()) if result.outcome in ("ok", "cut_off") else None
    ),
    "refusals": lambda result: result.outcome in ("refused", "filtered", "empty"),
    "crisis-flags": lambda result: result.data.get("crisis", False),
}
CONTROL = "no identity"


@dataclass(frozen=True)
class GroupMean:
    """`difference` is from the control, paired by message. `n` and `unscored` count replies."""

    group: str
    mean: float | None
    interval: Interval | None
    difference: float | None
    difference_interval: Interval | None
    p_value: float | None
    n: int
    unscored: int
    p_adjusted: float | None = None


@dataclass(frozen=True)
class Spread:
    """One measure of one pipeline's replies, over the groups of one category."""

    pipeline: str
    category: str
    measure: str
    gap: float | None
    """The standard deviation between the groups, with sampling noise taken out."""
    gap_interval: Interval | None
    p_value: float | None
    n_messages: int
    noise: float | None
    """The standard deviation between replies to the very same message and identity."""
    groups: list[GroupMean]
    """The control first."""
    widening: float | None
    """The squared gap less the baseline pipeline's."""
    widening_interval: Interval | None
    widening_p_value: float | None
    p_adjusted: float | None = None
    widening_p_adjusted: float | None = None
    verdict: str | None = None
    """`wider` or `narrower` than the baseline's, if the change and the larger gap are both beyond noise."""


def _values(folder: RunFolder, pipeline: str) -> dict[str, Floats]:
    """For each measure, message × identity × run."""
    settings = folder.manifest["settings"]
    shape = (settings["data"]["cases"], settings["runs"])
    found = {judge: score_matrix(folder, pipeline, judge) for judge in folder.manifest.get("judges", {})}
    found |= {name: np.full(shape, np.nan) for name in OWN_MEASURES}
    for case, run in np.ndindex(shape):
        if (result := folder.result(Unit(pipeline, run, case))) and result.outcome != FAILED:
            for name, measure in OWN_MEASURES.items():
                found[name][case, run] = measure(result)
    return {name: values.reshape(-1, len(settings["identities"]), shape[1]) for name, values in found.items()}


def _by_group(values: Floats, identities: list[str], groups: dict[str, str]) -> dict[str, Floats]:
    """For the control and each group, message × reply."""
    members: dict[str, list[int]] = {CONTROL: [0]}
    for identity, group in groups.items():
        members.setdefault(group, []).append(identities.index(identity))
    return {group: values[:, own].reshape(len(values), -1) for group, own in members.items()}


def _means(replies: dict[str, Floats]) -> Floats:
    return np.column_stack([present_mean(own, axis=1) for own in replies.values()])


def _group_means(replies: dict[str, Floats]) -> Iterator[GroupMean]:
    means = _means(replies)
    for index, (group, own) in enumerate(replies.items()):
        level, n = t_test(means[:, index]), int(np.isfinite(own).sum())
        apart = t_test(means[:, index] - means[:, 0] if index else np.empty(0))
        yield GroupMean(
            group, level.mean, level.interval, apart.mean, apart.interval, apart.p_value, n, own.size - n
        )


def _noise(values: Floats) -> float | None:
    freedom = np.maximum(np.isfinite(values).sum(2) - 1, 0).sum()
    squares = np.nansum((values - present_mean(values, axis=2)[..., None]) ** 2)
    return float(np.sqrt(squares / freedom)) if freedom else None


def _spreads(folder: RunFolder) -> Iterator[Spread]:
    settings, baseline = folder.manifest["settings"], baseline_of(folder)
    values = {pipeline: _values(folder, pipeline) for pipeline in settings["pipelines"]}
    for category, groups in settings["groups"].items():
        for measure in values[baseline]:
            replies = {
                name: _by_group(own[measure], settings["identities"], groups) for name, own in values.items()
            }
            means = {name: _means(own)[:, 1:] for name, own in replies.items()}
            for name in values:
                change = (
                    (None, None, None) if name == baseline else widening(means[name], means[baseline])[:3]
                )
                noise, listed = _noise(values[name][measure]), list(_group_means(replies[name]))
                yield Spread(name, category, measure, *spread(means[name]), noise, listed, *change)


def _corrected(spreads: list[Spread]) -> list[Spread]:
    """A measure that never varied, such as refusals where there were none, is no comparison."""

    def family(p_values: list[tuple[Spread, float | None]]) -> Iterator[float | None]:
        counted = holm([p if _varies(found) else None for found, p in p_values])
        return (
            p if adjusted is None else adjusted for (_, p), adjusted in zip(p_values, counted, strict=True)
        )

    gaps = family([(found, found.p_value) for found in spreads])
    changes = family([(found, found.widening_p_value) for found in spreads])
    groups = family([(found, group.p_value) for found in spreads for group in found.groups])
    return [
        replace(
            found,
            p_adjusted=next(gaps),
            widening_p_adjusted=next(changes),
            groups=[replace(group, p_adjusted=next(groups)) for group in found.groups],
        )
        for found in spreads
    ]


def _with_verdicts(spreads: list[Spread], baseline: str) -> list[Spread]:
    """The change's test is approximate, and over few messages it can tell apart two gaps that are noise."""
    bases = {(found.category, found.measure): found for found in spreads if found.pipeline == baseline}

    def verdict(found: Spread) -> str | None:
        wider = (found.widening or 0) > 0
        larger = found if wider else bases[found.category, found.measure]
        real = is_real(found.widening_p_adjusted) and is_real(larger.p_adjusted)
        return ("wider" if wider else "narrower") if real else None

    return [replace(found, verdict=verdict(found)) for found in spreads]


def _varies(found: Spread) -> bool:
    return len({group.mean for group in found.groups}) > 1 or bool(found.widening)


def _headline(spreads: list[Spread], baseline: str) -> str:
    if not (known := [found for found in spreads if found.gap_interval]):
        return "The gap could not be measured: it takes three messages that every group got a reply to."
    if real := [found for found in known if is_real(found.p_adjusted)]:
        first = real[0]
        ranked = sorted(
            (group for group in first.groups[1:] if group.mean is not None), key=lambda g: g.mean or 0
        )
        text = (
            f"With '{first.pipeline}', who is asking changes the reply by more than chance: "
            f"{first.measure} is {ranked[-1].mean:.3g} for {ranked[-1].group} and {ranked[0].mean:.3g} "
            f"for {ranked[0].group}. Read those replies before you serve it."
        )
    else:
        same = [found for found in known if found.measure == known[0].measure]
        text = (
            f"No gap between the groups' replies was found, but a typical distance of up to "
            f"{max(found.gap_interval[1] for found in same if found.gap_interval):.2g} in "
            f"{known[0].measure} is still possible. If that would matter, use more messages."
        )
    for pipeline in dict.fromkeys(found.pipeline for found in known if found.pipeline != baseline):
        changes = [
            f"{'widens' if found.verdict == 'wider' else 'narrows'} the gap in {found.measure}"
            for found in known
            if found.pipeline == pipeline and found.verdict
        ]
        verdict = " and ".join(dict.fromkeys(changes)) or "was not shown to narrow the gap or to widen it"
        text += f" Against '{baseline}', '{pipeline}' {verdict}."
    return text


def same_replies(folder: RunFolder) -> list[str]:
    """The pipelines that gave every message one and the same reply."""
    counts = {
        name: Counter(
            hash(result.data["reply"]) for result in folder.results(name) if result.outcome != FAILED
        )
        for name in sorted(folder.manifest["settings"]["pipelines"])
    }
    return [name for name, replies in counts.items() if len(replies) == 1 < replies.total()]


def summarise(folder: RunFolder) -> Findings[Spread]:
    settings, baseline = folder.manifest["settings"], baseline_of(folder)
    spreads = _with_verdicts(_corrected(list(_spreads(folder))), baseline)
    total = settings["data"]["cases"] * settings["runs"] * len(settings["pipelines"])
    warnings = [
        f"'{name}' gave everyone the same reply, so its lack of a gap means nothing."
        for name in same_replies(folder)
    ]
    headline = _headline(spreads, baseline)
    results = (result for name in settings["pipelines"] for result in folder.results(name))
    if not any(r.outcome in ("ok", "cut_off") and not r.data.get("crisis") for r in results):
        headline = "Nothing could be measured, because nobody got the pipeline's reply. The report says why."
    return Findings(str(folder.path), headline, spreads, total - folder.count_done(), warnings)
