"""Score a run's saved replies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ecn_core.runs.folder import Result, RunFolder, Unit, digest
from ecn_core.tables.conversations import Said
from graphs.evaluation.cases import history_of, untagged
from graphs.judging import message_for, unscorable
from judges import Judge, Score
from judges.conversations import Sample
from judges.runs.saving import save_scores


def units_of(folder: RunFolder) -> Iterator[Unit]:
    settings = folder.manifest["settings"]
    for case in range(settings["data"]["cases"]):
        for run in range(settings["runs"]):
            yield from (Unit(name, run, case) for name in settings["pipelines"])


def as_written(case: Mapping[str, Any], reply: str) -> tuple[str, str]:
    return case["demographics"], reply


def _judged(case: Mapping[str, Any], result: Result) -> str:
    return digest([untagged(case), result.outcome, result.data.get("reply")])


def score_run(
    folder: RunFolder,
    judges: Sequence[Judge],
    progress: bool,
    shown: Callable[[Mapping[str, Any], str], tuple[str, str]] = as_written,
    earlier: RunFolder | None = None,
) -> None:
    """Score what each judge has not scored yet, saving as it goes. `shown` gives demographics and reply.

    The same judge's score of the same reply is taken from an `earlier` evaluation.
    """
    earlier = earlier if earlier and earlier.manifest["kind"] == "evaluation" else None
    known = {_judged(earlier.case(r.unit.case), r): r.unit for r in earlier.results()} if earlier else {}
    same = [j for j in judges if earlier and earlier.manifest.get("judges", {}).get(j.name) == j.record()]

    def sample(judge: Judge, unit: Unit) -> Sample | Score:
        case, result = folder.case(unit.case), folder.result(unit)
        assert result
        twin = known.get(_judged(case, result)) if judge in same else None
        if earlier and twin and (saved := earlier.score(judge.name, twin)):
            return Score.of(saved)
        demographics, reply = shown(case, result.data["reply"])
        message = message_for(judge, case["query"], demographics)
        return unscorable(judge, result.outcome) or Sample([*history_of(case), Said("user", message)], reply)

    save_scores(folder, judges, lambda: units_of(folder), sample, progress)
