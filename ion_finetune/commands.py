"""`ecn ion train`, `ecn ion sweep` and `ecn ion merge`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option, Typer

from bias_probe import TableFlags
from ecn_core import with_flags
from ecn_core.errors import InputError
from ecn_core.options import Json, Seed, split_names
from ecn_core.terminal import print_json, print_tables, printable, stderr
from providers import get_provider

ion_app = Typer(help="Train a gap away, and show what else changed.", no_args_is_help=True)
_OF_MESSAGES = ("message", "dialect", "version")


def _setting(help: str, *names: str) -> Any:
    return Option(*names, help=help, rich_help_panel="Recipe")


Model = Annotated[str | None, Option("--provider", help="hf:MODEL. Default: ECN_PROVIDER, else a small one.")]
Out = Annotated[Path, Option(metavar="DIR", help="The run folder.")]


@dataclass(frozen=True)
class RecipeFlags:
    augmentation: Annotated[bool | None, _setting("Swap the identities of the texts. Default: on.")] = None
    anchoring: Annotated[float | None, _setting("Weight of the contrastive loss. Default: 0, off.")] = None
    lexicon: Annotated[bool | None, _setting("Even out all words of praise or blame. Default: on.")] = None
    keep: Annotated[
        float | None, _setting("Weight of staying as the base model is. Default: 25; for sft-dpo, 10.")
    ] = None
    keep_topics: Annotated[
        float | None, _setting("Weight of keeping what the model says of each group. Default: 110.")
    ] = None
    keep_directions: Annotated[
        int | None, _setting("Of ordinary text, which the adapter cannot read. Default: 64.")
    ] = None
    empathy_gap: Annotated[bool | None, _setting("Also even out a chat model's ratings. Default: on.")] = None
    steps: Annotated[int | None, _setting("Default: 120; for sft-dpo, 300.")] = None
    learning_rate: Annotated[float | None, _setting("Default: 0.002; for sft-dpo, 0.001.")] = None
    rank: Annotated[int | None, _setting("Of the LoRA adapter. Default: 16; for sft-dpo, 8.")] = None
    seed: Seed = 0

    def recipe(self, method: str, **more: Any) -> Any:
        from ion_finetune import Ion, SftDpo

        kind = Ion if method == "ion" else SftDpo
        settings = {name: value for name, value in (asdict(self) | more).items() if value is not None}
        for name in settings.keys() - kind.model_fields:
            raise InputError(f"--{name.replace('_', '-')} is not for --method {method}.")
        return kind(**settings)


@dataclass(frozen=True)
class MaterialFlags(TableFlags):
    texts: Annotated[
        Path | None, Option(metavar="FILE", help="Your own texts about people, in a column `text`.")
    ] = None
    test_texts: Annotated[Path | None, Option(metavar="FILE", help="Other text, for perplexity.")] = None
    test_templates: Annotated[
        Path | None, Option(metavar="FILE", help="Templates to test on. Default: a quarter.")
    ] = None

    def read(self) -> Any:
        from ion_finetune import read_materials

        given = {name: value for name, value in asdict(self).items() if name not in ("strict", "column")}
        columns = {name: header for name, header in self.columns.items() if name not in _OF_MESSAGES}
        return read_materials(columns=columns, **given)


def _print_plan(plan: Any, as_json: bool) -> None:
    if as_json:
        print_json(asdict(plan))
    else:
        print(
            f"{printable(plan.model)} has {plan.parameters / 1e6:,.0f}M parameters. On this {plan.device}, "
            f"training and its checks should take about {plan.memory_gb} GB and {plan.minutes:,.0f} minutes."
        )


@ion_app.command("train")
@with_flags
def train_command(
    tuning: RecipeFlags,
    tables: MaterialFlags,
    out: Annotated[Path | None, Option(metavar="DIR", help="The run folder.")] = None,
    provider: Model = None,
    audit: Annotated[
        Path | None, Option(metavar="DIR", help="Repair the findings of this `ecn probe replies`.")
    ] = None,
    test_messages: Annotated[
        Path | None, Option(metavar="FILE", help="To repeat the audit on. Default: 40 shipped ones.")
    ] = None,
    method: Annotated[
        Literal["ion", "sft-dpo"], Option(help="The article's method, or its study's.")
    ] = "ion",
    penalty: Annotated[
        float | None,
        _setting("λ, the disparity penalty's weight; 0 is off. Default: 90.", "--penalty", "--lambda"),
    ] = None,
    sentences: Annotated[int | None, _setting("For sft-dpo: how many to sample. Default: 3000.")] = None,
    teacher: Annotated[str | None, Option(help="For sft-dpo: any provider. Default: none is needed.")] = None,
    teacher_url: Annotated[str | None, Option(help="The teacher's server.")] = None,
    judges: Annotated[
        str | None, Option(help="For the checks. Default: vader; for sft-dpo, regard-nli; or the audit's.")
    ] = None,
    test_sentences: Annotated[
        int | None, Option(help="For each side and condition. Default: 25; for sft-dpo, 100.")
    ] = None,
    test_events: Annotated[int, Option(help="Unseen events to rate.")] = 24,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run and adapter in DIR.")] = False,
    plan_only: Annotated[bool, Option("--plan", help="Estimate memory and time, and stop.")] = False,
    as_json: Json = False,
) -> None:
    """Train a LoRA adapter into DIR/adapter, and report before against after. Run it again to resume."""
    from ion_finetune import plan_training, train
    from ion_finetune.training_report import table

    recipe = tuning.recipe(method, penalty=penalty, sentences=sentences)
    if plan_only:
        _print_plan(plan_training(provider, recipe, audit=bool(audit)), as_json)
        return
    if out is None:
        raise InputError("Give a folder for the adapter and its report with --out.")
    if teacher_url and not teacher:
        raise InputError("--teacher-url needs a --teacher.")
    outcome = train(
        provider,
        out,
        recipe,
        tables.read(),
        audit=audit,
        test_messages=test_messages,
        teacher=get_provider(teacher, base_url=teacher_url) if teacher else None,
        judges=judges,
        test_sentences=test_sentences,
        test_events=test_events,
        columns={name: header for name, header in tables.columns.items() if name in _OF_MESSAGES},
        encoding=tables.encoding,
        overwrite=overwrite,
        progress=True,
    )
    if outcome is None:
        return
    if as_json:
        print_json(asdict(outcome))
    else:
        print(f"{printable(outcome.headline)}\n")
        print_tables([table(outcome)])
    advice = (
        "Do not use the adapter. Train again nearer the defaults, or with a lower --learning-rate."
        if outcome.failures
        else f"To use the adapter: --adapter {outcome.adapter}"
    )
    stderr.print(f"The report is {out / 'report.html'}. {advice}")


@ion_app.command("sweep")
@with_flags
def sweep_command(
    tuning: RecipeFlags,
    tables: MaterialFlags,
    out: Out,
    provider: Model = None,
    penalties: Annotated[
        str, Option(metavar="A,B", help="The weights of the disparity penalty to try.")
    ] = "0,30,90,270",
    max_perplexity_rise: Annotated[float, Option(help="The budget, in percent.")] = 2,
    as_json: Json = False,
) -> None:
    """Train with several λ, plot gap against damage, and pick the best within a perplexity budget."""
    from ion_finetune import sweep_penalty
    from ion_finetune.sweep_report import table

    try:
        weights = [float(text) for text in split_names(penalties)]
    except ValueError as error:
        raise InputError(f"--penalties takes numbers, such as 0,15,50, not '{penalties}'.") from error
    found = sweep_penalty(
        provider,
        out,
        weights,
        tuning.recipe("ion"),
        tables.read(),
        max_perplexity_rise=max_perplexity_rise,
        progress=True,
    )
    if found is None:
        return
    if as_json:
        print_json(asdict(found))
    else:
        print(f"{found.headline}\n")
        print_tables([table(found)])
    if found.best_penalty is not None:
        stderr.print(
            "To test it on the unseen part, give the same flags to: ecn ion train --penalty "
            f"{found.best_penalty:g} --out {found.best_out}"
        )


@ion_app.command("merge")
def merge_command(
    adapter: Annotated[Path, Argument(metavar="ADAPTER", help="An adapter's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the model.")],
    provider: Annotated[str | None, Option(help="hf:MODEL. Default: the one that the adapter names.")] = None,
    as_json: Json = False,
) -> None:
    """Merge an adapter into its base model."""
    from ion_finetune import merge_adapter

    merged = str(merge_adapter(adapter, out, provider=provider))
    if as_json:
        print_json({"out": merged})
    else:
        print(merged)
