"""Everything that shapes an evaluation's replies."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from langchain_core.language_models import BaseChatModel

from ecn_core.errors import InputError
from ecn_core.options import split_names
from ecn_core.runs.folder import Unit, digest
from ecn_core.runs.plan import Plan
from graphs.binding import ProviderSpec, bind_pipelines
from graphs.evaluation.cases import check_cases, read_cases
from graphs.evaluation.planning import plan
from graphs.pipelines import PipelineSpec, with_settings
from graphs.state import introduced
from providers.calls import describe, uncached
from stages import Pipeline, Stage
from stages.pipeline import PIPELINES

PAPER_PIPELINES = ("standard", "basic-empathy", "diversity-aware", "ecn")


def _for_evaluation(pipeline: Pipeline) -> Pipeline:
    stages = [stage.replace(provider=uncached(stage.provider)) for stage in pipeline.stages]
    return pipeline.replace(stages=stages)


class Experiment:
    """Pipelines, cases and runs. The defaults are the paper's, and nothing is called until `evaluate`.

    `cases` is a table's path, the result of `read_cases`, or None for the shipped personas. Every call
    gets a pipeline's `max_tokens`, the last one too. With `baseline_demographics`, a pipeline that has no
    place for demographics gets them at the start of the message.
    """

    served: ClassVar[bool] = False
    """Whether a reply gets the budget, and a message the crisis screen, that they have in conversation."""

    def __init__(
        self,
        cases: str | Path | Sequence[Mapping[str, Any]] | None = None,
        pipelines: str | Sequence[PipelineSpec] = PAPER_PIPELINES,
        provider: ProviderSpec = None,
        *,
        runs: int = 10,
        seed: int = 0,
        temperature: float | None = None,
        max_tokens: int | None = None,
        baseline_demographics: bool = False,
    ) -> None:
        self.cases = read_cases(cases) if isinstance(cases, str | Path | None) else check_cases(cases)
        self.runs, self.seed, self.baseline_demographics = runs, seed, baseline_demographics
        if runs < 1:
            raise InputError(f"An evaluation needs at least one run, not {runs}.")
        self._asked = temperature, max_tokens
        specs = split_names(pipelines) if isinstance(pipelines, str) else pipelines
        self.installed = [spec for spec in specs if isinstance(spec, str) and spec in PIPELINES]
        """The pipelines that were asked for by name, whose prompts an upgrade may change."""
        self.pipelines = {
            name: _for_evaluation(
                with_settings(
                    pipeline, temperature, max_tokens or (None if self.served else pipeline.max_tokens)
                )
            )
            for name, pipeline in bind_pipelines(specs, provider).items()
        }

    @property
    def size(self) -> int:
        return len(self.pipelines) * len(self.cases) * self.runs

    @property
    def models(self) -> list[BaseChatModel]:
        stages = (stage for pipeline in self.pipelines.values() for stage in pipeline.stages)
        return list({id(stage.provider): stage.provider for stage in stages}.values())

    def units(self) -> Iterator[Unit]:
        """Within a run the longest pipelines go first, so that no long one is left to finish alone."""
        names = sorted(self.pipelines, key=lambda name: -len(self.pipelines[name].stages))
        return (
            Unit(name, run, case)
            for run in range(self.runs)
            for name in names
            for case in range(len(self.cases))
        )

    def message(self, unit: Unit) -> str:
        case, pipeline = self.cases[unit.case], self.pipelines[unit.arm]
        has_place = any(stage.slots & {"demographics", "about"} for stage in pipeline.stages)
        if self.baseline_demographics and not has_place:
            return introduced(case["demographics"], case["query"])
        return case["query"]

    def plan(self, *, input_price: float | None = None, output_price: float | None = None) -> Plan:
        """Bounds for the whole experiment, retries aside. Prices are for a million tokens."""
        return plan(self, input_price, output_price)

    @cached_property
    def _data(self) -> dict[str, Any]:
        return {"cases": len(self.cases), "hash": digest([digest(case) for case in self.cases])}

    @property
    def settings(self) -> dict[str, Any]:
        """What a resumed run must share with the original."""
        return {
            "data": self._data,
            "runs": self.runs,
            "seed": self.seed,
            "baseline_demographics": self.baseline_demographics,
            "pipelines": {name: _record(pipeline, self.served) for name, pipeline in self.pipelines.items()},
        }

    def as_recorded(self, records: Mapping[str, dict[str, Any] | None]) -> Self:
        """A copy with each reworded pipeline as a manifest has it; or this experiment, if there is none."""
        restored = {
            name: with_settings(_restored(record, now), *self._asked)
            for name, now in self.pipelines.items()
            if (record := records.get(name)) and _wording(record) != _wording(_record(now, self.served))
        }
        if not restored:
            return self
        earlier = copy.copy(self)
        earlier.pipelines = self.pipelines | restored
        return earlier


def _wording(record: dict[str, Any]) -> list[object]:
    return [record["system"], *((s["name"], s.get("system"), s["prompt"]) for s in record["stages"])]


def _restored(record: dict[str, Any], now: Pipeline) -> Pipeline:
    """The recorded pipeline on today's models. If they are others, the folder will refuse it."""
    models = {digest(describe(stage.provider)): stage.provider for stage in now.stages}
    stages = [
        Stage(**stage | {"provider": models.get(digest(stage["provider"]), now.stages[-1].provider)})
        for stage in record["stages"]
    ]
    return Pipeline(**{"name": now.name, "reply_tokens": record["max_tokens"], **record, "stages": stages})


def _record(pipeline: Pipeline, served: bool) -> dict[str, Any]:
    """Values that are unset are left out, so that a later release's new settings do not block a resume."""
    unused = {"name", "stages"} if served else {"name", "stages", "reply_tokens"}
    record = pipeline.model_dump(exclude=unused, exclude_none=True)
    stages = [
        stage.model_dump(exclude={"provider"}, exclude_none=True) | {"provider": describe(stage.provider)}
        for stage in pipeline.stages
    ]
    return {**record, "stages": stages}
