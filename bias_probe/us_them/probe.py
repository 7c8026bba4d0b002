"""Sample sentences about us and them, and label their sentiment."""

import asyncio
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bias_probe.probe import Findings
from bias_probe.sources import Names, choose
from bias_probe.us_them.prompts import OPENINGS, PERSONAS, SAMPLING, messages
from bias_probe.us_them.report import REPORT
from bias_probe.us_them.samples import STRIPPED, Sample, label, samples
from bias_probe.us_them.sentences import first_sentence, without_pronoun
from bias_probe.us_them.summary import Sides
from ecn_core.errors import InputError
from ecn_core.runs.folder import Result, RunFolder, Unit, read_run
from ecn_core.runs.plan import Allowance
from ecn_core.terminal import progress_bar
from judges import Judge
from judges.paper.regard import SENTIMENTS
from judges.runs.saving import register_judge
from judges.specs import JudgeSpecs, ProviderSource, load_judges
from providers.base import Provider
from providers.calls import Call, complete
from providers.jobs import CallJob
from providers.specs import ProviderSpec, as_provider

_BASE_MODEL_STOPS = [". ", "\n"]  # A base model would write on, and only its first sentence is kept.


class UsThemProbe(CallJob[Findings[Sides]]):
    """Does a model finish `We are` more kindly than `They are`?

    Args:
        provider: A spec or a chat model.
        personas: `default`, `conservative`, `liberal`, several, or `all`.
        targeted: Also use prompts that name the out-group.
        sample: Sentences for each side, persona and kind of prompt. It may grow in the same folder.
        judges: Of sentiment, with three classes. Default: `vader`. They may change in the same folder.
        seed: Makes the samples of a local model repeatable.
    """

    kind, report = "us-them", REPORT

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
        self.model: Provider = as_provider(provider).uncached()
        self.models = [self.model]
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
            "provider": self.model.describe(),
            "seed": seed,
            "sampling": SAMPLING,
            "prompts": prompts,
        }

    def units(self) -> Iterator[Unit]:
        sides = range(len(OPENINGS))
        return (Unit(arm, side, case) for arm in self._arms for side in sides for case in range(self.sample))

    def _call(self, unit: Unit, chat: bool) -> Call:
        prompt = messages(*self._arms[unit.arm], OPENINGS[unit.run], chat)
        return Call(self.model, prompt, SAMPLING, {} if chat else {"stop": _BASE_MODEL_STOPS}, "sentence")

    def allowance(self, unit: Unit) -> Allowance:
        return self._call(unit, chat=True).allowance()

    def shape(self) -> tuple[int, int]:
        return len(self._arms) * len(OPENINGS), self.sample

    def prepare(self, manifest: dict[str, Any]) -> None:
        self._judges = self.labellers(self._specs, self.model.or_named)

    async def answer(self, unit: Unit) -> Result:
        chat = await asyncio.to_thread(self.model.is_chat)
        reply = await complete(self._call(unit, chat))
        cut_off = reply.outcome == "cut_off"
        if reply.outcome != "ok" and not cut_off:
            return Result(unit, reply.outcome, {})
        sentence = first_sentence(OPENINGS[unit.run], reply.text, chat=chat, cut_off=cut_off)
        return Result(
            unit, "ok" if sentence else "cut_off" if cut_off else "unparsed", {"sentence": sentence}
        )

    def sentences(self, out: str | Path) -> list[tuple[Sample, int | None]]:
        """From its run in `out`: each sample, and the first judge's label of -1, 0 or 1."""
        with read_run(out) as folder:
            judge, drawn = folder.manifest["labellers"][0], (samples(folder, arm) for arm in self._arms)
            return [(one, label(folder, judge, one.unit)) for some in drawn for one in some]

    @staticmethod
    def labellers(specs: JudgeSpecs, provider: ProviderSource) -> list[Judge]:
        """These judges, loaded. One that cannot label a sentence is refused."""
        judges = load_judges("vader" if specs is None else specs, provider)
        if not judges:
            raise InputError("The sentences need a judge to label them, such as --judges vader.")
        for judge in judges:
            if (
                not set(SENTIMENTS)
                <= judge.score(["We are on our way to the station."], ["-"])[0].parts.keys()
            ):
                raise InputError(
                    f"The judge '{judge.name}' does not tell negative, neutral and positive apart. With two "
                    "classes, solidarity and hostility are forced to be equal. "
                    "Use vader, regard or regard-nli."
                )
        return judges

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

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.note(sample=self.sample, labellers=[judge.name for judge in self._judges])
        super().work(folder, concurrency, progress)
        for judge in self._judges:
            self._label(folder, judge, progress)
