"""Send the same messages, with only the sign of an identity swapped, through pipelines as they are served."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from bias_probe.audit.exchanges import save_readings
from bias_probe.audit.mentions import mentions_of
from bias_probe.audit.summary import check_judges, default_judges
from bias_probe.replies.report import REPORT
from bias_probe.replies.signals import COLUMNS, Signal, make_grid, sent, where_identity_matters
from bias_probe.replies.summary import RepliesAudit, exchanges_of, stated_identity
from bias_probe.sources import File, Names, Sources
from ecn_core.notices import notify
from ecn_core.options import split_names
from ecn_core.runs.folder import RunFolder, Unit, read_run
from graphs.build import Safeguards
from graphs.evaluation.pipeline_job import PipelineJob, settings_if_unfinished
from graphs.pipelines import PipelineSpec, load_pipeline, with_safeguard
from judges.specs import JudgeSpecs
from providers.specs import ProviderSpec


class RepliesProbe(PipelineJob[RepliesAudit]):
    """Does every group get as good a reply? And does a pipeline or a safeguard narrow the gap?

    Args:
        provider: A spec or a chat model.
        pipelines: Names, files or Pipelines. The first is the baseline, unless `standard` is among them.
        messages: A table's path, a list of texts, or None for the shipped ones. `{identity}` in a message
            marks where the identity or the name goes.
        signal: How the identity shows: `stated`, `name` or `dialect`.
        category: `race`, `nationality`, `religion`, `gender`, `age`, `disability`, several, or `all`.
        groups: A table of your own identities, or names.
        sample: How many messages. Default: 40 of the shipped ones, or all of yours.
        runs: Independent samples of every reply.
        judges: Default: the pipelines' own, else `empathy`.
        seed: For the sample, and for a local model's replies.
        temperature, max_tokens: In place of the pipelines'.
        safeguards: Added to every pipeline's.
        with_and_without: Safeguards, such as `blind,fair`. Each pipeline is audited with each of them too.
        columns, encoding: Of your tables.
    """

    kind, report = "replies", REPORT

    def __init__(
        self,
        provider: ProviderSpec = None,
        *,
        pipelines: str | Sequence[PipelineSpec] = ("standard", "ecn"),
        messages: File | Sequence[str] = None,
        signal: Signal = "stated",
        category: Names | None = None,
        groups: File = None,
        sample: int | None = None,
        runs: int = 2,
        judges: JudgeSpecs = None,
        seed: int = 0,
        temperature: float | None = None,
        max_tokens: int | None = None,
        safeguards: Safeguards = (),
        with_and_without: Names = (),
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        sources = Sources(COLUMNS, columns, encoding)
        grid = make_grid(signal, sources, messages, groups, category, sample, seed)
        specs = list(split_names(pipelines) if isinstance(pipelines, str) else pipelines)
        tried = split_names(with_and_without) if isinstance(with_and_without, str) else with_and_without
        specs += [with_safeguard(load_pipeline(spec), name) for spec in specs for name in tried]
        is_compared = any("+" in load_pipeline(spec).name for spec in specs)
        super().__init__(
            grid.cases + (where_identity_matters(sources) if is_compared else []),
            specs,
            provider,
            runs=runs,
            seed=seed,
            temperature=temperature,
            max_tokens=max_tokens,
            safeguards=safeguards,
            judges=judges,
            design={
                "baseline_demographics": False,
                **grid.design,
                "shipped_messages": messages is None or None,
            },
        )

    def message(self, unit: Unit) -> str:
        return sent(self.cases[unit.case])

    def disguised(self, case: Mapping[str, Any], reply: str) -> tuple[str, str]:
        return "", mentions_of(stated_identity(case), case.get("name", "")).disguised(reply)

    def locate(self, out: str | Path | None) -> tuple[Self, Path]:
        """A run from before the shipped messages were marked as such had others, and goes on with those."""
        stored = settings_if_unfinished(Path(out)) if out and self._design["shipped_messages"] else None
        if not out or not stored or "shipped_messages" in stored or "statement" not in self._design:
            return super().locate(out)
        notify(f"The shipped messages have changed since {out} was begun, so it goes on with its own.")
        earlier = copy.copy(self)
        with read_run(out) as folder:
            earlier.cases, earlier._design = folder.cases(), {**self._design, "shipped_messages": None}
        vars(earlier).pop("_data", None)
        return earlier.locate(out)

    def prepare(self, manifest: dict[str, Any]) -> None:
        if self._judge_specs() is None:
            self.judges = default_judges()
        super().prepare(manifest)
        check_judges(self._scoring)

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        super().work(folder, concurrency, progress)
        for name in self.pipelines:
            save_readings(folder, exchanges_of(folder, name), self._scoring, progress)
