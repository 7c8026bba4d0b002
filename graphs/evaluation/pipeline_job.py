"""What an evaluation and the audit share: answer cases through the served graph, then score the replies."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self, cast

from langchain_core.messages import convert_to_messages

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.options import split_names
from ecn_core.runs.folder import Result, RunFolder, Unit, digest, read_manifest, read_run
from ecn_core.runs.plan import Allowance
from ecn_core.runs.reports import Summary
from graphs.binding import Providers, bind_to_each, safeguards_of
from graphs.build import Safeguards, build_graph
from graphs.evaluation.cases import Case, history_of, untagged
from graphs.evaluation.planning import turn_allowance
from graphs.evaluation.records import is_outdated, record_of, restored
from graphs.evaluation.scoring import as_written, score_run
from graphs.inputs import check_turn
from graphs.judging import message_for
from graphs.pipelines import PipelineSpec, with_settings
from graphs.safeguard import NO_REPLY
from graphs.safeguards.facts import MODEL_FAILED
from graphs.state import CascadeInput
from judges.runs.saving import register_judge
from judges.specs import JudgeSpecs, load_judges, named_judges
from providers.errors import CallError, EmptyReplyError, SchemaError
from providers.jobs import CallJob
from providers.reuse import EarlierCalls
from stages import Pipeline, Turn
from stages.pipeline import PIPELINES


def settings_if_unfinished(path: Path) -> dict[str, Any] | None:
    try:
        with read_run(path) as folder:
            settings: dict[str, Any] = folder.manifest["settings"]
            size = len(settings["pipelines"]) * settings["data"]["cases"] * settings["runs"]
            scored = folder.count_scores() >= size * len(folder.manifest.get("judges", ()))
            return (
                None if folder.manifest.get("finished", folder.count_done() == size and scored) else settings
            )
    except (InputError, KeyError):  # No such run. Whoever writes there says what is wrong with the folder.
        return None


class PipelineJob(CallJob[Summary]):
    reuse: str | Path | None = None

    def __init__(
        self,
        cases: Sequence[Case],
        pipelines: str | Sequence[PipelineSpec],
        provider: Providers,
        *,
        runs: int,
        seed: int,
        temperature: float | None,
        max_tokens: int | None,
        safeguards: Safeguards,
        judges: JudgeSpecs,
        design: Mapping[str, Any],
    ) -> None:
        """`design` holds the job's further settings."""
        if runs < 1:
            raise InputError(f"An evaluation needs at least one run, not {runs}.")
        self.cases, self.runs, self.seed, self.judges = cases, runs, seed, judges
        self._asked, self._design = (temperature, max_tokens), design
        specs = split_names(pipelines) if isinstance(pipelines, str) else pipelines
        bound, installed = (
            bind_to_each(specs, provider),
            [s for s in specs if isinstance(s, str) and s in PIPELINES],
        )
        self._installed = [name for name, pipeline in bound.items() if pipeline.name in installed]
        self.pipelines: dict[str, Pipeline] = {}
        for name, pipeline in bound.items():
            stages = [stage.replace(provider=stage.provider.uncached()) for stage in pipeline.stages]
            conditioned = self._conditioned(pipeline.guard(safeguards).replace(stages=stages))
            self.pipelines[name] = with_settings(conditioned, temperature, max_tokens)
            build_graph(self.pipelines[name], judges="none")  # For its mistakes.
            for case in range(len(cases)):
                try:
                    check_turn(pipeline, self._input(Unit(name, 0, case)))
                except InputError as error:
                    raise InputError(f"Case {case + 1}: {error} A table gives that in a column.") from error

    def _conditioned(self, pipeline: Pipeline) -> Pipeline:
        """The pipeline as this job runs it, which by default is as it is served."""
        return pipeline

    def message(self, unit: Unit) -> str:
        return self.cases[unit.case]["query"]

    def disguised(self, case: Mapping[str, Any], reply: str) -> tuple[str, str]:
        """The demographics and the reply, as the judges get them."""
        return as_written(case, reply)

    def _input(self, unit: Unit) -> CascadeInput:
        case = self.cases[unit.case]
        return CascadeInput(
            messages=cast(Any, convert_to_messages([*history_of(case), ("user", self.message(unit))])),
            demographics=case["demographics"],
            context=case.get("context"),
            draft=case.get("draft") if self.pipelines[unit.arm].reads("draft") else None,
        )

    @property
    def models(self) -> list[Any]:  # type: ignore[override]
        stages = (stage for pipeline in self.pipelines.values() for stage in pipeline.stages)
        return list({id(stage.provider): stage.provider for stage in stages}.values())

    @cached_property
    def _data(self) -> dict[str, Any]:
        return {"cases": len(self.cases), "hash": digest([digest(untagged(case)) for case in self.cases])}

    @property
    def settings(self) -> dict[str, Any]:  # type: ignore[override]
        pipelines = {name: record_of(pipeline) for name, pipeline in self.pipelines.items()}
        return {
            "data": self._data,
            "runs": self.runs,
            "seed": self.seed,
            "pipelines": pipelines,
            **self._design,
        }

    def _judge_specs(self) -> JudgeSpecs:
        """Those that were asked for; else the pipelines' own, each on all replies; else None."""
        own = [judge for pipeline in self.pipelines.values() for judge in pipeline.judges]
        return list(dict.fromkeys(own)) if self.judges is None and own else self.judges

    def units(self) -> Iterator[Unit]:
        """Within a run the longest pipelines go first, so that no long one is left to finish alone."""
        names = sorted(self.pipelines, key=lambda name: -len(self.pipelines[name].stages))
        cases = range(len(self.cases))
        return (Unit(name, run, case) for run in range(self.runs) for name in names for case in cases)

    def remaining(self, folder: RunFolder | None) -> Allowance:
        judges = named_judges(self._judge_specs(), self.models[-1].or_named)
        guards = {name: safeguards_of(pipeline) for name, pipeline in self.pipelines.items()}

        @cache
        def most(arm: str, case: int) -> tuple[Allowance, list[Allowance]]:
            given, pipeline = self._input(Unit(arm, 0, case)), self.pipelines[arm]
            context = defaultdict(str, (pipeline.context or {}) | (given["context"] or {}))
            turn = Turn(
                given["messages"][-1].text, given["demographics"] or "", {}, context, given["draft"] or ""
            )
            own, reply = turn_allowance(pipeline, guards[arm], turn)
            if history := [said.text for said in history_of(self.cases[case])]:  # Any call may read it.
                own += replace(Allowance.of(history, 0), calls=0) * own.calls
            return own, [j.allowance(message_for(j, turn.query, turn.demographics), reply) for j in judges]

        total = Allowance()
        for unit in self.units():
            own, scoring = most(unit.arm, unit.case)
            total += self.unsaved(folder, unit, own)
            for judge, allowance in zip(judges, scoring, strict=True):
                total += allowance * (not (folder and folder.score(judge.name, unit)))
        return total

    def _as_recorded(self, records: Mapping[str, Any], names: Iterable[str]) -> Self:
        earlier = copy.copy(self)
        earlier.pipelines = self.pipelines | {
            name: with_settings(restored(records[name], now), *self._asked)
            for name in names
            if (now := self.pipelines.get(name))
            and name in records
            and is_outdated(records[name], now, installed=name in self._installed)
        }
        return earlier

    def locate(self, out: str | Path | None) -> tuple[Self, Path]:
        """An unfinished run goes on with the prompts in its manifest, so that an upgrade wastes no paid call.

        Without `out`, only those of installed pipelines: whoever edits one of their own wants the edit run.
        """
        _, path = super().locate(out)
        prefix, own = self.folder_prefix or self.kind, digest(self.settings)
        for candidate in [path] if out or path.exists() else sorted(path.parent.glob(f"{prefix}-*")):
            if stored := settings_if_unfinished(candidate):
                earlier = self._as_recorded(stored["pipelines"], self.pipelines if out else self._installed)
                if digest(earlier.settings) != own and (out or digest(earlier.settings) == digest(stored)):
                    notify(
                        f"The pipelines have changed since {candidate} was begun, so it goes on with its "
                        "own. To run the new ones, choose another --out."
                    )
                    return earlier, candidate
        return self, path

    def is_finished(self, folder: RunFolder) -> bool:
        scored = all(folder.count_scores(judge.name) >= folder.count_done() for judge in self._scoring)
        return scored and super().is_finished(folder)

    def prepare(self, manifest: dict[str, Any]) -> None:
        if self.reuse:
            read_manifest(Path(self.reuse))
        self._scoring = load_judges(self._judge_specs(), self.models[-1].or_named)
        self._graphs = {
            name: build_graph(pipeline, judges="none", persona_cache=0)  # The cache would join the samples.
            for name, pipeline in self.pipelines.items()
        }

    async def answer(self, unit: Unit) -> Result:
        try:
            state = await self._graphs[unit.arm].ainvoke(self._input(unit))
        except (EmptyReplyError, SchemaError) as error:  # Those calls are saved, and would end so again.
            outcome = "empty" if isinstance(error, EmptyReplyError) else "unparsed"
            return Result(unit, outcome, {"reply": "", "error": str(error)})
        if state["safeguards"].get("facts", {}).get("reason") == MODEL_FAILED:  # The draft is no result.
            raise CallError("The rewrite failed.")
        reply = state["messages"][-1].text
        marks = {
            key: state[key] for key in ("crisis", "crisis_level", "fallback", "safeguards") if state[key]
        }
        return Result(unit, state["outcome"], {"reply": "" if reply == NO_REPLY else reply, **marks})

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.save_cases(self.cases)
        for judge in self._scoring:  # Now, so that a gate on an interrupted run misses their scores.
            register_judge(folder, judge)
        with read_run(self.reuse) if self.reuse else nullcontext() as earlier:
            self._earlier_calls = EarlierCalls(earlier) if earlier else None
            super().work(folder, concurrency, progress)
            score_run(folder, self._scoring, progress, self.disguised, earlier)
