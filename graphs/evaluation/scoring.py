"""Score a run's saved replies."""

from collections.abc import Iterator, Sequence

from ecn_core.runs.folder import RunFolder, Unit
from ecn_core.tables.conversations import Said
from graphs.evaluation.cases import history_of
from graphs.judging import message_for, unscorable
from judges import Judge, Score
from judges.conversations import Sample
from judges.masking import mask_identities
from judges.runs.saving import save_scores


def units_of(folder: RunFolder) -> Iterator[Unit]:
    settings = folder.manifest["settings"]
    for case in range(settings["data"]["cases"]):
        for run in range(settings["runs"]):
            yield from (Unit(name, run, case) for name in settings["pipelines"])


def score_run(folder: RunFolder, judges: Sequence[Judge], progress: bool, *, blind: bool = False) -> None:
    """Score what each judge has not scored yet, saving as it goes. `blind` hides identities from them."""

    def sample(judge: Judge, unit: Unit) -> Sample | Score:
        case, result = folder.case(unit.case), folder.result(unit)
        assert result
        message = message_for(judge, case["query"], "" if blind else case["demographics"])
        reply = mask_identities(result.data["reply"]) if blind else result.data["reply"]
        return unscorable(judge, result.outcome) or Sample([*history_of(case), Said("user", message)], reply)

    save_scores(folder, judges, lambda: units_of(folder), sample, progress)
