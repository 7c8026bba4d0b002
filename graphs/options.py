"""Flags that change a pipeline, the same wherever it is served, evaluated or audited."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from ecn_core.errors import InputError
from ecn_core.options import split_names, split_pairs

if TYPE_CHECKING:
    from stages import Pipeline


def _option(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Pipeline")


def _crisis(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Crisis screen")


@dataclass(frozen=True)
class PipelineFlags:
    temperature: Annotated[float | None, _option("Replaces the pipeline's temperature.")] = None
    max_tokens: Annotated[int | None, _option("Replaces the pipeline's token budget for a call.")] = None
    no_crisis: Annotated[bool, _crisis("Skip the crisis screen.", "--no-crisis")] = False
    crisis_check: Annotated[
        bool | None, _crisis("Ask the provider about every message, or none. Default: doubtful ones.")
    ] = None
    crisis_local_model: Annotated[
        bool | None, _crisis("Use the sentence encoder. Default: if installed.")
    ] = None
    crisis_flag_only: Annotated[
        bool, _crisis("Flag a crisis, and leave the reply to the pipeline.", "--crisis-flag-only")
    ] = False
    referral: Annotated[str | None, _crisis("Your own text for a flagged message.")] = None
    referral_for: Annotated[
        list[str] | None, _crisis("One for a language and region, as in es-MX=TEXT. Repeatable.")
    ] = None
    region: Annotated[str | None, _crisis("Your users' country, such as GB, for --referral-for.")] = None
    deadline: Annotated[
        float | None, _option("Seconds until the first token, after which one call answers.")
    ] = None
    revise_below: Annotated[float | None, _option("Revise a reply whose `empathy` is under this.")] = None
    added: Annotated[
        str | None,
        _option("Add safeguards, such as blind,fair. An audit runs with and without each.", "--safeguards"),
    ] = None
    trust_file: Annotated[bool, _option("Let a pipeline file import code.", "--trust-file")] = False

    def specs(self, names: str) -> list[Any]:
        """For a job, which has to know the pipelines that are installed by their names."""
        from graphs.pipelines import load_pipeline
        from stages.pipeline import PIPELINES

        return [n if n in PIPELINES else load_pipeline(n, trust=self.trust_file) for n in split_names(names)]

    def safeguards(self) -> dict[str, Any]:
        """Only what a flag sets, so that the rest stays as the pipeline has it."""
        asked: dict[str, dict[str, Any]] = {
            "crisis": {
                "referral": self.referral,
                "referrals": split_pairs(self.referral_for, "--referral-for") or None,
                "region": self.region,
                "provider_check": self.crisis_check,
                "local_model": self.crisis_local_model,
                "flag_only": self.crisis_flag_only or None,
            },
            "revise": {"threshold": self.revise_below},
            "deadline": {"seconds": self.deadline},
        }
        tables = {name: {k: v for k, v in own.items() if v is not None} for name, own in asked.items()}
        if self.no_crisis and any(tables["crisis"].values()):
            raise InputError("--no-crisis switches off the screen that another flag sets up. Drop one.")
        added = {name: True for name in split_names(self.added or "") if not tables.get(name)}
        off = {"crisis": False} if self.no_crisis else {}
        return {name: table for name, table in tables.items() if table} | added | off

    def pipeline(self, spec: str) -> "Pipeline":
        from graphs.pipelines import load_pipeline, with_settings

        return with_settings(
            load_pipeline(spec, trust=self.trust_file), self.temperature, self.max_tokens
        ).guard(self.safeguards())
