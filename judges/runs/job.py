"""`ecn score`: score a table of replies or conversations that came from anywhere."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from langsmith import tracing_context

from ecn_core.runs.folder import Result, RunFolder, Unit, read_run, scratch_run
from ecn_core.runs.job import Job
from ecn_core.tables import Row
from ecn_core.tables.columns import counted, open_table
from judges.conversations import Sample
from judges.judge import CALL_FAILED, Judge, Score
from judges.runs.report import ARM, REPORT, Scored, sample_in
from judges.runs.saving import save_scores
from judges.scoring import columns_for, judges_for, sample_of
from judges.specs import JudgeSpecs, get_judges


def _case(row: Row) -> dict[str, Any]:
    return {"turns": [], "response": "", "fault": row.fault} if row.fault else vars(sample_of(row))


class Scoring(Job[Scored]):
    """The table is read a row at a time, so its length costs no memory. Its arguments are `score_file`'s."""

    kind, report = "scores", REPORT

    def __init__(
        self,
        path: str | Path,
        judges: JudgeSpecs = None,
        *,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        named = None if judges is None else get_judges(judges)
        self._rows = open_table(path, columns_for(named), columns, encoding)
        self._size, content = 0, hashlib.sha256()
        for row in counted(self._rows(), Path(path), "left unscored"):
            content.update(json.dumps(_case(row)).encode())
            self._size += 1
        self.settings = {"data": {"cases": self._size, "hash": content.hexdigest()[:16]}}
        self.judges = judges_for(named, row)  # Slow, so only once the file is known to be good.

    def units(self) -> Iterator[Unit]:
        return (Unit(ARM, 0, case) for case in range(self._size))

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        def sample(judge: Judge, unit: Unit) -> Sample | Score:
            case = folder.case(unit.case)
            return judge.unscored(f"{case['place']}: {case['fault']}") if "fault" in case else sample_in(case)

        folder.save_cases(_case(row) | ({"place": row.place} if row.fault else {}) for row in self._rows())
        folder.save_results(Result(unit, "ok", {}) for unit in self.units())
        save_scores(folder, self.judges, self.units, sample, progress)

    def is_finished(self, folder: RunFolder) -> bool:
        return all(folder.count_scores(judge.name) == self._size for judge in self.judges)

    @contextmanager
    def done(self, out: str | Path | None, progress: bool) -> Iterator[RunFolder]:
        """Its folder, with the work done. Without `out` nothing is kept."""
        if out:
            self.run(out, progress=progress)
        with read_run(out) if out else scratch_run(self.kind, self.settings) as folder:
            if not out:
                with tracing_context(enabled=False):
                    self.work(folder, None, progress)
            yield folder

    def scores(self, folder: RunFolder) -> Iterator[dict[str, Score]]:
        """Each row's, in order."""
        for unit in self.units():
            saved = ((judge, folder.score(judge.name, unit)) for judge in self.judges)
            yield {j.name: Score.of(own) if own else j.unscored(CALL_FAILED) for j, own in saved}


def score_file(
    path: str | Path,
    judges: JudgeSpecs = None,
    *,
    out: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    progress: bool = False,
) -> list[dict[str, Score]]:
    """Each row's scores by judge, in the file's order.

    Args:
        path: A table with `response`, and `message` where a judge reads it; or with conversations.
        judges: Names or judges. Default: the default set.
        out: A run folder, to resume, report, export and gate. Default: nothing is saved.
        columns: A column's name to its header in this file.
        encoding: Where it is not UTF or cp1252.
        progress: Whether to show a progress bar.
    """
    job = Scoring(path, judges, columns=columns, encoding=encoding)
    with job.done(out, progress) as folder:
        return list(job.scores(folder))
