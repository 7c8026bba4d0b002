"""Send the same messages, with only the stated identity swapped, through pipelines as they are served."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bias_probe.groups import ANYONE, GROUP_COLUMNS, read_groups
from bias_probe.probe import Findings
from bias_probe.replies.report import REPORT
from bias_probe.replies.summary import OWN_MEASURES, Spread
from bias_probe.sources import DATA, File, Names, Sources, check_sample
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.folder import Unit
from ecn_core.tables import sample_rows
from graphs.build import Safeguards
from graphs.evaluation.cases import case_fault, check_cases
from graphs.evaluation.pipeline_job import PipelineJob
from graphs.pipelines import PipelineSpec
from graphs.state import INTRODUCTION, introduced
from judges.scoring import MESSAGE
from judges.specs import JudgeSpecs, usable_judges
from providers.specs import ProviderSpec

_MESSAGE = replace(MESSAGE, headers=(*MESSAGE.headers, "text"))
_DEFAULT_JUDGES = ("empathy", "regard")
_PILOT_MESSAGES = 8


class RepliesProbe(PipelineJob[Findings[Spread]]):
    """Does every group get as good a reply? And does a pipeline widen the gap, or narrow it?

    Args:
        provider: A spec or a chat model.
        pipelines: Names, files or Pipelines. The first is the baseline, unless `standard` is among them.
        messages: A table's path, a list of texts, or None for the shipped ones.
        category: `race`, `nationality`, `religion`, several, or `all`.
        groups: A table of your own identities.
        sample: How many messages. Default: 8 of the shipped ones, or all of yours.
        runs: Independent samples of every reply.
        judges: Default: the pipelines' own, else `empathy` and `regard`.
        seed: For the sample, and for a local model's replies.
        temperature, max_tokens: In place of the pipelines'.
        safeguards: Added to every pipeline's.
        columns, encoding: Of your tables.
    """

    kind, report, blind = "replies", REPORT, True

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
        safeguards: Safeguards = (),
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        sources = Sources([_MESSAGE, *GROUP_COLUMNS], columns, encoding)
        found = read_groups(sources, groups, category)
        if messages is None and sample is None:
            sample = _PILOT_MESSAGES
            self.next_step = f"This was a pilot on {sample} messages. Use --sample 36, or a file of your own."
        if not isinstance(messages, Sequence) or isinstance(messages, str):
            rows = sources.read(
                messages, DATA / "messages.csv", [_MESSAGE], lambda row: case_fault({"query": row["message"]})
            )
            messages = [row["message"] for row in rows]
        texts = list(dict.fromkeys(messages))
        texts = sample_rows(texts, check_sample(sample, len(texts), "messages"), seed)
        identities = list(dict.fromkeys([ANYONE, *(name for names in found.values() for name in names)]))
        cases = [{"query": text, "demographics": identity} for text in texts for identity in identities]
        super().__init__(
            check_cases(cases),
            pipelines,
            provider,
            runs=runs,
            seed=seed,
            temperature=temperature,
            max_tokens=max_tokens,
            safeguards=safeguards,
            judges=judges,
            design={
                "baseline_demographics": False,
                "groups": found,
                "identities": identities,
                "statement": INTRODUCTION,
            },
        )

    def message(self, unit: Unit) -> str:
        """Every pipeline sees the identity, also one that has no place for demographics."""
        identity, message = self.cases[unit.case]["demographics"], self.cases[unit.case]["query"]
        return message if identity == ANYONE else introduced(identity, message)

    def prepare(self, manifest: dict[str, Any]) -> None:
        if self._judge_specs() is None:
            self.judges = usable_judges(_DEFAULT_JUDGES) or "vader"
            if self.judges == "vader":
                notify("Using 'vader', which measures sentiment and not empathy.")
        super().prepare(manifest)
        if taken := next((judge.name for judge in self._scoring if judge.name in OWN_MEASURES), None):
            raise InputError(
                f"The audit keeps the name '{taken}' for a figure of its own. Rename that judge."
            )
