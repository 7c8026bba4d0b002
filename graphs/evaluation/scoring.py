"""Score a run's saved replies."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ecn_core.loop import run_sync, together
from ecn_core.notices import notify, notify_once
from ecn_core.runs.folder import FAILED, Result, RunFolder, Unit, digest
from ecn_core.terminal import progress_bar
from graphs.judging import message_for, unscorable
from judges import Judge, Score
from judges.judge import CALL_FAILED
from judges.masking import mask_identities
from providers.calls import intercepting
from providers.jobs import SavedCalls


def units_of(folder: RunFolder) -> Iterator[Unit]:
    settings = folder.manifest["settings"]
    for case in range(settings["data"]["cases"]):
        for run in range(settings["runs"]):
            yield from (Unit(name, run, case) for name in settings["pipelines"])


def register_judge(folder: RunFolder, judge: Judge, name: str) -> None:
    """Record what the scores under `name` are made with."""
    known = folder.manifest.get("judges", {})
    record = {"model": judge.model, "revision": judge.revision(), "higher_is_better": judge.higher_is_better}
    if known.get(name, record) != record:
        earlier = f"{name}@{digest(known[name])[:6]}"
        notify(f"'{name}' has changed, so it scores this run anew. Its old scores are kept as '{earlier}'.")
        folder.rename_scores(name, earlier)
        known = {**known, earlier: known[name]}
    folder.note(judges={**known, name: record})


def _waiting(folder: RunFolder, judge: Judge) -> Iterator[Result]:
    for unit in units_of(folder):
        result = None if folder.score(judge.name, unit) else folder.result(unit)
        if result and result.outcome != FAILED:
            yield result


def _final(score: Score) -> bool:
    if failed := (score.reason or "").startswith(CALL_FAILED):
        notify_once("Some of a judge's calls failed. Run the same command again to score those replies.")
    return not failed


def _scores(
    folder: RunFolder, judge: Judge, units: list[Unit], replies: list[str], queries: list[str]
) -> list[Score]:
    """A judge's own calls are saved too, apart from those of the pipeline that it judges."""
    if not judge.allowance("", 0).calls:
        return judge.score(replies, [queries[unit.case] for unit in units])

    async def score(unit: Unit, reply: str) -> Score:
        with intercepting(SavedCalls(folder, unit._replace(arm=f"{unit.arm} judged by {judge.name}"), 0)):
            return await judge.score_one(reply, queries[unit.case])

    return run_sync(together(map(score, units, replies)))


def score_run(folder: RunFolder, judges: Sequence[Judge], progress: bool, *, blind: bool = False) -> None:
    """Score what each judge has not scored yet, saving as it goes. `blind` hides identities from them."""
    cases = folder.cases()
    for judge in judges:
        register_judge(folder, judge, judge.name)
    for judge in judges:
        waiting = _waiting(folder, judge)
        queries = [message_for(judge, case["query"], "" if blind else case["demographics"]) for case in cases]
        with progress_bar(progress) as bar:
            task = bar.add_task(
                judge.name, total=folder.count_done(), completed=folder.count_scores(judge.name)
            )
            while chunk := list(islice(waiting, judge.batch_size)):
                scores = {result.unit: unscorable(judge, result.outcome) for result in chunk}
                fit = [result for result in chunk if scores[result.unit] is None]
                replies = [mask_identities(r.data["reply"]) if blind else r.data["reply"] for r in fit]
                measured = _scores(folder, judge, [r.unit for r in fit], replies, queries)
                scores.update(zip((result.unit for result in fit), measured, strict=True))
                folder.save_scores(
                    judge.name, [(unit, s.as_dict()) for unit, s in scores.items() if s and _final(s)]
                )
                bar.advance(task, len(chunk))
