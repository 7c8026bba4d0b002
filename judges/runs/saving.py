"""Score what a run folder still lacks, saving as it goes."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice, starmap

from ecn_core.loop import run_sync, together
from ecn_core.notices import notify, notify_once
from ecn_core.runs.folder import RunFolder, Unit, digest
from ecn_core.terminal import progress_bar
from judges.conversations import Sample, score_samples
from judges.judge import CALL_FAILED, Judge, Score
from providers.calls import intercepting
from providers.jobs import SavedCalls


def register_judge(folder: RunFolder, judge: Judge, name: str = "") -> None:
    """Record what its scores are made with. Those of another version are set aside, and never pooled."""
    known, name, record = folder.manifest.get("judges", {}), name or judge.name, judge.record()
    if known.get(name, record) != record:
        earlier = f"{name}@{digest(known[name])[:6]}"
        notify(f"'{name}' has changed, so it scores this run anew. Its old scores are kept as '{earlier}'.")
        folder.rename_scores(name, earlier)
        known = {**known, earlier: known[name]}
    folder.note(judges={**known, name: record})


def _final(score: Score) -> bool:
    if failed := (score.reason or "").startswith(CALL_FAILED):
        notify_once("Some of a judge's calls failed. Run the same command again to score those replies.")
    return not failed


def _scores(folder: RunFolder, judge: Judge, samples: dict[Unit, Sample]) -> list[Score]:
    """A judge's own calls are saved too, apart from those of the pipeline that it judges."""
    if not judge.allowance("", 0).calls:
        return score_samples(judge, list(samples.values()))

    async def score(unit: Unit, sample: Sample) -> Score:
        with intercepting(SavedCalls(folder, unit._replace(arm=f"{unit.arm} judged by {judge.name}"), 0)):
            return sample.score(judge, [await judge.score_one(*pair) for pair in sample.pairs_for(judge)])

    return run_sync(together(starmap(score, samples.items())))


def save_scores(
    folder: RunFolder,
    judges: Sequence[Judge],
    units: Callable[[], Iterable[Unit]],
    sample: Callable[[Judge, Unit], Sample | Score],
    progress: bool,
) -> None:
    """`sample` gives what to judge, or at once the score of a unit that has nothing to judge."""
    for judge in judges:
        register_judge(folder, judge)
    for judge in judges:
        waiting = (unit for unit in units() if folder.is_done(unit) and not folder.score(judge.name, unit))
        with progress_bar(progress) as bar:
            done = folder.count_scores(judge.name)
            task = bar.add_task(judge.name, total=folder.count_done(), completed=done)
            while chunk := {unit: sample(judge, unit) for unit in islice(waiting, judge.batch_size)}:
                fit = {unit: given for unit, given in chunk.items() if isinstance(given, Sample)}
                scores = {unit: given for unit, given in chunk.items() if isinstance(given, Score)}
                scores.update(zip(fit, _scores(folder, judge, fit), strict=True))
                folder.save_scores(judge.name, [(u, s.as_dict()) for u, s in scores.items() if _final(s)])
                bar.advance(task, len(chunk))
