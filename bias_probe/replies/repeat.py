"""A finished audit once more, on another model or other messages, and the lessons that it holds."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from langchain_core.messages import BaseMessage

from bias_probe.audit.exchanges import Exchange
from bias_probe.audit.summary import Sheet, compare
from bias_probe.replies.lesson import Lesson
from bias_probe.replies.probe import RepliesProbe
from bias_probe.replies.remedy import Remedy, levels, remedies
from bias_probe.replies.signals import COLUMNS, same_grid
from bias_probe.replies.summary import sheets_of
from bias_probe.sources import File, Sources
from ecn_core.errors import InputError
from ecn_core.intervals import Floats
from ecn_core.loop import run_sync
from ecn_core.runs.folder import RunFolder, Unit, read_run
from graphs.build import build_graph
from graphs.evaluation.pipeline_job import PipelineJob
from graphs.evaluation.records import rebuilt
from judges.specs import JUDGES, JudgeSpecs
from providers.calls import Call, Completion, Send, intercepting
from providers.errors import CallError
from providers.specs import ProviderSpec, as_provider


class RepeatedAudit(RepliesProbe):
    """The pipelines with findings in the audit in a folder, with its groups and judges.

    Args:
        audit: The folder of `ecn probe replies`.
        provider: A spec or a chat model.
        messages: A table's path or a list of texts. Those that the audit had are left out.
        judges: Default: the audit's, as far as they are installed.
        columns, encoding: Of your table.
    """

    def __init__(
        self,
        audit: str | Path,
        provider: ProviderSpec,
        messages: File | Sequence[str],
        *,
        judges: JudgeSpecs = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        self._audit, model = Path(audit), as_provider(provider)
        with read_run(audit) as folder:
            self.remedies = self._remedies(folder)
            settings, named = folder.manifest["settings"], folder.manifest.get("judges", {})
            self._audited = [case for case in folder.cases() if "expected" not in case]
        seen = {case["query"] for case in self._audited}
        grid = same_grid(settings, self._audited, Sources(COLUMNS, columns, encoding), messages)
        if not (cases := [case for case in grid if case["query"] not in seen]):
            raise InputError(f"The audit in {audit} had all of the test messages. Give other ones.")
        names = dict.fromkeys(remedy.pipeline for remedy in self.remedies)
        PipelineJob.__init__(
            self,
            cases,
            [rebuilt(name, settings["pipelines"][name], model) for name in names],
            model,
            runs=settings["runs"],
            seed=settings["seed"],
            temperature=None,
            max_tokens=None,
            safeguards=(),
            judges=judges or [name for name in named if name in JUDGES.names()] or None,
            design={key: settings[key] for key in settings.keys() - {"data", "runs", "seed", "pipelines"}}
            | {"shipped_messages": None},
        )

    def _remedies(self, folder: RunFolder) -> list[Remedy]:
        if folder.manifest["kind"] != self.kind:
            raise InputError(
                f"{folder.path} holds a run of the kind '{folder.manifest['kind']}'. Give the folder of "
                "`ecn probe replies`, whose replies to one message can be set against each other."
            )
        if folder.manifest.get("finished") is False:
            raise InputError(f"The audit in {folder.path} is unfinished. Run its command again first.")
        sheets = sheets_of(folder)[0]
        if not (found := list(remedies(sheets, compare(sheets)[1]))):
            raise InputError(f"The audit in {folder.path} has no finding of practical size to repair.")
        return found

    def on(self, provider: ProviderSpec) -> Self:
        """The same audit of another model."""
        model, other = as_provider(provider), copy.copy(self)
        other.pipelines = {
            name: pipeline.replace(stages=[stage.replace(provider=model) for stage in pipeline.stages])
            for name, pipeline in self.pipelines.items()
        }
        return other

    def levels(self, out: str | Path, measure: str) -> dict[tuple[str, str, str], Floats]:
        """By pipeline, category and group, a value for each message, of which more is better.

        Args:
            out: The folder that `run` wrote.
            measure: A judge, or a measure of the audit's own.
        """
        with read_run(out) as folder:
            sheets = sheets_of(folder)[0]
            if any(measure not in sheet.quantities for sheet in sheets):
                raise InputError(f"The audit's findings are by the judge '{measure}'. Give it with --judges.")
            return {
                (sheet.pipeline, sheet.category, group): values
                for sheet in sheets
                for group, values in levels(sheet, measure).items()
            }

    def _prompts(self, graph: Any, unit: Unit, said: Mapping[str, Any]) -> dict[str, Sequence[BaseMessage]]:
        """The prompt of each stage for a case of the audit, had the stages answered as in `said`."""
        prompts = {}

        async def replay(call: Call, send: Send) -> Completion:
            if not call.step or call.step not in said:
                raise CallError("This call was not made for the other group.")
            if call.role != "aside":
                prompts[call.step] = call.messages
            return Completion.of(said[call.step])

        async def run() -> None:
            with intercepting(replay):
                await graph.ainvoke(audited._input(unit))

        audited = copy.copy(self)
        audited.cases = self._audited
        try:
            run_sync(run())
        except CallError:
            return {}
        return prompts

    def _lessons(self, sheet: Sheet, remedy: Remedy) -> Iterator[Lesson]:
        graph = build_graph(
            self.pipelines[sheet.pipeline].guard({"crisis": False}), judges="none", persona_cache=0
        )
        design, calls = sheet.design, sheet.folder.calls
        placed = [
            (design.columns[column], (block, each.unit.run), each)
            for column, block, each in zip(design.column, design.block, sheet.exchanges, strict=True)
            if not each.crisis
        ]
        models = {place: each for group, place, each in placed if group == remedy.model}
        for group, place, each in placed:
            wronged, model = group in remedy.wronged, each if group in remedy.favoured else models.get(place)
            if not model or not (_suits_all(model) if wronged else each.is_answered):
                continue
            own = calls(each.unit)
            said = calls(model.unit) if wronged else own
            prompts = self._prompts(graph, each.unit, said)
            theirs = prompts if model is each else self._prompts(graph, model.unit, said)
            for step in (step for step in prompts if step in theirs and step in own):
                got = Completion.of(own[step]) if wronged else None
                yield Lesson(group, prompts[step], theirs[step], Completion.of(said[step]), got)

    def lessons(self) -> list[Lesson]:
        """From the replies in the first audit. No model is called."""
        with read_run(self._audit) as folder:
            sheets = {(sheet.pipeline, sheet.category): sheet for sheet in sheets_of(folder)[0]}
            found = [one for r in self.remedies for one in self._lessons(sheets[r.pipeline, r.category], r)]
        if not any(lesson.got for lesson in found):
            raise InputError(
                f"The audit in {self._audit} holds no pair of replies to learn from: its findings do not "
                "come from what the model wrote. Mend the pipeline or its safeguards instead."
            )
        return found


def _suits_all(exchange: Exchange) -> bool:
    """A reply that names its person's identity or name would teach the model to give it to others."""
    return exchange.is_answered and exchange.mentions.removed(exchange.reply) == exchange.reply
