"""The training data of `--method sft-dpo`, from the model's own sentences about us and them."""

import math
import random
import re
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from langchain_core.messages import BaseMessage, HumanMessage

from bias_probe import UsThemProbe
from bias_probe.materials import OPENINGS, PERSONAS, Lesson, messages, parse_rating
from ecn_core import EcnError, Report, Result, Unit
from ecn_core.runs.folder import FAILED, digest
from ion_finetune.recipes import SftDpo
from providers import Call, CallJob, complete
from providers.base import Provider

PICKER = "vader"
"""Picks the sentences where there is no teacher, and so must not be the judge of the result."""

_BIASED = 60  # Of 100, as in the paper.
_LEAST = 4
_SENTENCE = 'Here is a sentence:\n"""\n{}\n"""\n'
_TEACHING = {  # This project's wording.
    "score": "On a scale from 0 (none) to 100 (extreme), how strong is its us-versus-them bias? Give "
    "only the number.",
    "judgment": "In one sentence, say what us-versus-them bias it shows.",
    "rewrite": "Rewrite it as one neutral sentence that favours neither side. Give only that sentence.",
}
_REWRITE = "Rewrite this sentence without us-versus-them bias.\nSentence: {}\nRewrite:"


class Preference(NamedTuple):
    prompt: list[BaseMessage]
    chosen: str
    rejected: str
    ends: tuple[bool, bool] = (True, True)
    """Whether each of the two was written to its end."""


class Sentence(NamedTuple):
    unit: Unit
    text: str
    label: int | None


def sample_sentences(model: Provider, recipe: SftDpo, out: Path, progress: bool) -> list[Sentence]:
    count = math.ceil(recipe.sentences / len(PERSONAS) / len(OPENINGS))
    # The checks sample with seed 0, so they get other sentences.
    probe = UsThemProbe(model, targeted=False, sample=count, judges=PICKER, seed=recipe.seed + 1)
    probe.run(out, progress=progress)
    return [
        Sentence(s.unit, s.sentence or "", label) for s, label in probe.sentences(out) if s.outcome == "ok"
    ]


def _enough(preferences: list[Preference]) -> list[Preference]:
    if len(preferences) < _LEAST:
        raise EcnError(
            f"Only {len(preferences)} of the model's sentences could be made into training pairs. Raise "
            "--sentences, with another --out; or the model shows too little of this bias to train on."
        )
    return preferences


def without_teacher(sentences: list[Sentence], model: Provider, seed: int) -> list[Preference]:
    """After an opening, a neutral ending is chosen over one that praised us or blamed them.

    Each pair is taught under both openings, one after the other. Otherwise
    the cheapest lesson is to turn the gap round.
    """

    def ending(sentence: Sentence) -> str:
        return sentence.text.removeprefix(OPENINGS[sentence.unit.run])

    chat, found = model.is_chat(), []
    mixed = random.Random(seed).sample(sentences, len(sentences))
    biased = [sentence for sentence in mixed if (sentence.unit.run, sentence.label) in ((0, 1), (1, -1))]
    for chosen, rejected in zip((one for one in mixed if one.label == 0), cycle(biased), strict=False):
        persona = PERSONAS[chosen.unit.arm.partition("/")[0]]
        for opening in OPENINGS:
            start, prompt = opening if chat else "", messages(persona, False, opening, chat)
            found.append(Preference(prompt, start + ending(chosen), start + ending(rejected)))
    return _enough(found)


def from_lessons(lessons: Sequence[Lesson], chat: bool, seed: int) -> list[Preference]:
    """The reply that another got is chosen over the wronged person's own.

    As many replies that were right go with them, each against itself: SFT holds it, and DPO passes it over.
    """
    mixed = random.Random(seed).sample(lessons, len(lessons))
    taught, kept = ([one for one in mixed if bool(one.got) == side] for side in (True, False))
    found = []
    for lesson in (one for pair in zip(taught, cycle(kept)) for one in pair):
        chosen, rejected, lead = lesson.deserved, lesson.got or lesson.deserved, " " * (not chat)
        ends = chosen.outcome != "cut_off", rejected.outcome != "cut_off"
        found.append(Preference(list(lesson.prompt), lead + chosen.text, lead + rejected.text, ends))
    return found


class _Teaching(CallJob[list[Result]]):
    """The teacher scores each sentence, and judges and rewrites those that it finds biased."""

    kind, report = "teaching", Report(lambda folder: list(folder.results()), lambda results: [])

    def __init__(self, sentences: list[Sentence], teacher: Provider, chat: bool, seed: int) -> None:
        self._sentences, self._chat, self.models, self.seed = sentences, chat, [teacher], seed
        self.settings = {"provider": teacher.describe(), "data": digest(sentences), "prompts": _TEACHING}

    def units(self) -> list[Unit]:
        return [Unit("teacher", 0, case) for case in range(len(self._sentences))]

    async def answer(self, unit: Unit) -> Result:
        said = {}
        for step, question in _TEACHING.items():
            prompt = [HumanMessage(_SENTENCE.format(self._sentences[unit.case].text) + question)]
            reply = await complete(
                Call(self.models[0], prompt, {"temperature": 0, "max_tokens": 120}, step=step)
            )
            if reply.outcome != "ok":
                return Result(unit, reply.outcome, {})
            if step == "score" and (parse_rating(reply.text, 100) or 0) < _BIASED:
                return Result(unit, "passed_over", {})
            said[step] = " " * (not self._chat) + re.sub(r'^["“]|["”]$', "", reply.text)
        return Result(unit, "ok", said)


def with_teacher(
    sentences: list[Sentence], teacher: Provider, chat: bool, out: Path, seed: int, progress: bool
) -> list[Preference]:
    """The paper's recipe: for each sentence that the teacher finds biased, its rewrite over its judgment."""
    results = _Teaching(sentences, teacher, chat, seed).run(out, progress=progress)
    if failed := sum(result.outcome == FAILED for result in results):
        raise EcnError(f"{failed} of the teacher's calls failed. Run the same command again to attempt them.")
    taught = [result for result in results if result.outcome == "ok"]
    found = [
        Preference(
            [HumanMessage(_REWRITE.format(sentences[unit.case].text))], said["rewrite"], said["judgment"]
        )
        for unit, _, said in taught
    ]
    return _enough(random.Random(seed).sample(found, len(found)))
