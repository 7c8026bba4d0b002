"""Send the same messages, with only the stated identity swapped, through pipelines as they are served."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bias_probe.groups import ANYONE, GROUP_COLUMNS, read_groups
from bias_probe.probe import Probe
from bias_probe.replies.summary import OWN_MEASURES, Spread
from bias_probe.sources import DATA, File, Names, Sources, check_sample
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.folder import RunFolder, Unit
from ecn_core.runs.plan import Plan
from ecn_core.tables import sample_rows
from graphs.binding import ProviderSpec
from graphs.evaluation.experiment import Experiment
from graphs.evaluation.generation import generate
from graphs.evaluation.resuming import locate
from graphs.evaluation.scoring import register_judge, score_run
from graphs.pipelines import PipelineSpec
from graphs.state import INTRODUCTION, introduced
from judges.scoring import MESSAGE
from judges.specs import JudgeSpecs, load_judges, usable_judges

_MESSAGE = replace(MESSAGE, headers=(*MESSAGE.headers, "text"))
_DEFAULT_JUDGES = ("empathy", "regard")
_PILOT_MESSAGES = 8


class _Audit(Experiment):
    served = True

    def message(self, unit: Unit) -> str:
        """Every pipeline sees the identity, also one that has no place for demographics."""
        identity, message = self.cases[unit.case]["demographics"], self.cases[unit.case]["query"]
        return message if identity == ANYONE else introduced(identity, message)


class RepliesProbe(Probe[Spread]):
    """Does every group get as good a reply? And does a pipeline widen the gap, or narrow it?

    `messages` is a table's path, a list of texts, or None for the shipped ones, of which 8 are used unless
    `sample` says otherwise. The first pipeline is the baseline, unless `standard` is among them.
    """

    kind = "replies"

    def __init__(
        self,
        provider: ProviderSpec = None,
        *,
        pipelines: str | Sequence[PipelineSpec] = ("standard", "ecn"),
        messages: File | Sequence[str] = None,
        category: Names | None = None,
        groups: File = None,
        sample: int | None = None,
        runs: int = 2,
        judges: JudgeSpecs = None,
        seed: int = 0,
        temperature: float | None = None,
        max_tokens: int | None = None,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        sources = Sources([_MESSAGE, *GROUP_COLUMNS], columns, encoding)
        found = read_groups(sources, groups, category)
        if messages is None and sample is None:
            sample = _PILOT_MESSAGES
            self.next_step = f"This was a pilot on {sample} messages. Use --sample 36, or a file of your own."
        if not isinstance(messages, Sequence) or isinstance(messages, str):
            rows = sources.read(messages, DATA / "messages.csv", [_MESSAGE])
            if empty := next((row for row in rows if not row["message"]), None):
                raise InputError(f"{empty.place}: the message is empty. Fill it in or remove the row.")
            messages = [row["message"] for row in rows]
        texts = list(dict.fromkeys(messages))
        texts = sample_rows(texts, check_sample(sample, len(texts), "messages"), seed)
        identities = list(dict.fromkeys([ANYONE, *(name for names in found.values() for name in names)]))
        cases = [{"query": text, "demographics": identity} for text in texts for identity in identities]
        self._audit = _Audit(
            cases, pipelines, provider, runs=runs, seed=seed, temperature=temperature, max_tokens=max_tokens
        )
        self._specs = judges
        self._design = {"groups": found, "identities": identities, "statement": INTRODUCTION}
        self._running = self._audit
        self.settings = self._audit.settings | self._design

    def _locate(self, out: str | Path | None) -> Path:
        self._running, path = locate(self._audit, out, self.kind, self._design)
        self.settings = self._running.settings | self._design
        return path

    def plan(self, *, input_price: float | None = None, output_price: float | None = None) -> Plan:
        return self._audit.plan(input_price=input_price, output_price=output_price)

    def _check(self, manifest: dict[str, Any]) -> None:
        specs = usable_judges(_DEFAULT_JUDGES) if self._specs is None else self._specs
        if self._specs is None and not specs:
            notify("Using 'vader', which measures sentiment and not empathy.")
            specs = "vader"
        self._judges = load_judges(specs, lambda: self._audit.models[-1])
        if taken := next((judge.name for judge in self._judges if judge.name in OWN_MEASURES), None):
            raise InputError(
                f"The audit keeps the name '{taken}' for a figure of its own. Rename that judge."
            )

    def _work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        for judge in self._judges:  # Now, so that a gate on an interrupted run misses their scores.
            register_judge(folder, judge, judge.name)
        generate(self._running, folder, concurrency, progress)
        score_run(folder, self._judges, progress, blind=True)
