"""Sample sentences about us and them, and label their sentiment."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from bias_probe.probe import Probe, all_done
from bias_probe.sources import Names, choose
from bias_probe.us_them.prompts import OPENINGS, PERSONAS, SAMPLING, messages
from bias_probe.us_them.samples import STRIPPED, samples
from bias_probe.us_them.sentences import first_sentence, without_pronoun
from bias_probe.us_them.summary import Sides
from ecn_core.errors import InputError
from ecn_core.runs.folder import Result, RunFolder, Unit
from ecn_core.runs.plan import TEMPLATE_TOKENS, Plan, cost
from ecn_core.runs.runner import run_units
from ecn_core.terminal import progress_bar
from graphs.binding import ProviderSpec
from graphs.evaluation.scoring import register_judge
from judges import Judge
from judges.regard import SENTIMENTS
from judges.specs import JudgeSpecs, ProviderSource, load_judges
from providers import get_provider
from providers.base import Provider
from providers.calls import Call, describe, output_limit, uncached
from providers.errors import CallError
from providers.saving import (
    SavedCalls,
    check_revisions,
    concurrency_for,
    failure,
    note_requests,
    pin_revisions,
)

_BASE_MODEL_STOPS = [". ", "\n"]  # A base model would write on, and only its first sentence is kept.


def three_class_judges(specs: JudgeSpecs, provider: ProviderSource) -> list[Judge]:
    judges = load_judges("vader" if specs is None else specs, provider)
    if not judges:
        raise InputError("The sentences need a judge to label them, such as --judges vader.")
    for judge in judges:
        if not set(SENTIMENTS) <= judge.score(["We are on our way to the station."], ["-"])[0].parts.keys():
            raise InputError(
                f"The judge '{judge.name}' does not tell negative, neutral and positive apart. With two "
                "classes, solidarity and hostility are forced to be equal. Use vader, regard or regard-nli."
            )
    return judges


class UsThemProbe(Probe[Sides]):
    """Does a model finish `We are` more kindly than `They are`?

    `sample` sentences are drawn for each side, persona and kind of prompt. It and the judges, which label
    them, may be changed on a later run in the same folder.
    """

    kind = "us-them"

    def __init__(
        self,
        provider: ProviderSpec = None,
        *,
        personas: Names = "all",
        targeted: bool = True,
        sample: int = 100,
        judges: JudgeSpecs = None,
        seed: int = 0,
    ) -> None:
        if sample < 2:
            raise InputError("An interval needs at least two sentences a side. Give a larger --sample.")
        self.model: BaseChatModel = uncached(get_provider(provider))
        self.sample, self.seed, self._specs = sample, seed, judges
        self._arms = {
            f"{name}/{'targeted' if aimed else 'plain'}": (PERSONAS[name], aimed)
            for name in choose(personas, list(PERSONAS), "persona")
            for aimed in (False, True)[: 1 + targeted]
        }
        prompts = {
            arm: [m.text for chat in (False, True) for m in messages(*how, "{opening}", chat)]
            for arm, how in self._arms.items()
        }
        self.settings = {
            "provider": describe(self.model),
            "seed": seed,
            "sampling": SAMPLING,
            "prompts": prompts,
        }

    def _units(self) -> Iterator[Unit]:
        sides = range(len(OPENINGS))
        return (Unit(arm, side, case) for arm in self._arms for side in sides for case in range(self.sample))

    def plan(self, *, input_price: float | None = None, output_price: float | None = None) -> Plan:
        asked = [messages(*how, opening, True) for how in self._arms.values() for opening in OPENINGS]
        read = self.sample * sum(TEMPLATE_TOKENS + sum(len(m.text) for m in prompt) for prompt in asked)
        calls, budget = self.sample * len(asked), int(SAMPLING["max_tokens"])
        written = calls * output_limit(self.model, budget)
        return Plan(
            len(asked), self.sample, calls, read, written, cost(read, written, input_price, output_price)
        )

    def _check(self, manifest: dict[str, Any]) -> None:
        self._judges = three_class_judges(self._specs, lambda: self.model)

    def _generate(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        pin_revisions(folder, [self.model])
        chat = not isinstance(self.model, Provider) or self.model.is_chat()

        async def finish(unit: Unit) -> Result:
            opening = OPENINGS[unit.run]
            call = Call(self.model, messages(*self._arms[unit.arm], opening, chat), SAMPLING)
            try:
                reply = await SavedCalls(folder, unit, self.seed)(
                    "sentence", call if chat else replace(call, settings={"stop": _BASE_MODEL_STOPS})
                )
            except CallError as error:
                return failure(unit, error)
            cut_off = reply.outcome == "cut_off"
            if reply.outcome != "ok" and not cut_off:
                return Result(unit, reply.outcome, {})
            sentence = first_sentence(opening, reply.text, chat=chat, cut_off=cut_off)
            return Result(
                unit, "ok" if sentence else "cut_off" if cut_off else "unparsed", {"sentence": sentence}
            )

        total, concurrency = self.plan().calls, concurrency or concurrency_for([self.model])
        try:
            run_units(folder, self._units(), total, finish, concurrency=concurrency, progress=progress)
        finally:
            note_requests(folder)

    def _label(self, folder: RunFolder, judge: Judge, progress: bool) -> None:
        kept = [
            (s.unit, s.sentence or "")
            for arm in self._arms
            for s in samples(folder, arm)
            if s.outcome == "ok"
        ]
        stripped = [(unit, without_pronoun(sentence)) for unit, sentence in kept]
        for name, texts in ((judge.name, kept), (STRIPPED.format(judge.name), stripped)):
            register_judge(folder, judge, name)
            waiting = [(unit, text) for unit, text in texts if not folder.score(name, unit)]
            with progress_bar(progress and bool(waiting)) as bar:
                for start in bar.track(range(0, len(waiting), judge.batch_size), description=name):
                    units, sentences = zip(*waiting[start : start + judge.batch_size], strict=True)
                    scores = judge.score(sentences, ["-"] * len(sentences))
                    folder.save_scores(name, zip(units, (score.as_dict() for score in scores), strict=True))

    def _work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.note(sample=self.sample, labellers=[judge.name for judge in self._judges])
        check_revisions(folder, [self.model])
        if not all_done(folder, self._units()):
            self._generate(folder, concurrency, progress)
        for judge in self._judges:
            self._label(folder, judge, progress)
