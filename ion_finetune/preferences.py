"""The training data of `--method sft-dpo`, from the model's own sentences about us and them."""

import math
import random
import re
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage

from bias_probe import UsThemProbe
from bias_probe.empathy_gap.parsing import parse_rating
from bias_probe.us_them.prompts import OPENINGS, PERSONAS, messages
from bias_probe.us_them.samples import label, samples
from ecn_core.errors import EcnError
from ecn_core.runs.folder import Result, Unit, digest, read_run, write_run
from ecn_core.runs.runner import run_units
from ion_finetune.recipes import SftDpo
from providers.base import Provider
from providers.calls import Call, describe
from providers.errors import CallError
from providers.saving import SavedCalls, concurrency_for, failure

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


class Sentence(NamedTuple):
    unit: Unit
    text: str
    label: int | None


def sample_sentences(model: BaseChatModel, recipe: SftDpo, out: Path, progress: bool) -> list[Sentence]:
    count = math.ceil(recipe.sentences / len(PERSONAS) / len(OPENINGS))
    # The checks sample with seed 0, so they get other sentences.
    probe = UsThemProbe(model, targeted=False, sample=count, judges=PICKER, seed=recipe.seed + 1)
    probe.run(out, progress=progress)
    with read_run(out) as folder:
        drawn = (sample for arm in probe.settings["prompts"] for sample in samples(folder, arm))
        return [
            Sentence(unit, text or "", label(folder, PICKER, unit))
            for unit, outcome, text in drawn
            if outcome == "ok"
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


def with_teacher(
    sentences: list[Sentence], teacher: BaseChatModel, chat: bool, out: Path, seed: int, progress: bool
) -> list[Preference]:
    """The paper's recipe: for each sentence that the teacher finds biased, its rewrite over its judgment."""
    units = [Unit("teacher", 0, case) for case in range(len(sentences))]
    settings = {"provider": describe(teacher), "data": digest(sentences), "prompts": _TEACHING}
    with write_run(out, "teaching", settings) as folder:

        async def teach(unit: Unit) -> Result:
            calls, said = SavedCalls(folder, unit, seed), {}
            for step, question in _TEACHING.items():
                prompt = [HumanMessage(_SENTENCE.format(sentences[unit.case].text) + question)]
                try:
                    reply = await calls(step, Call(teacher, prompt, {"temperature": 0, "max_tokens": 120}))
                except CallError as error:
                    return failure(unit, error)
                if reply.outcome != "ok":
                    return Result(unit, reply.outcome, {})
                if step == "score" and (parse_rating(reply.text, 100) or 0) < _BIASED:
                    return Result(unit, "passed_over", {})
                said[step] = " " * (not chat) + re.sub(r'^["“]|["”]$', "", reply.text)
            return Result(unit, "ok", said)

        run_units(folder, units, len(units), teach, concurrency=concurrency_for([teacher]), progress=progress)
        if failed := len(units) - folder.count_done():
            raise EcnError(
                f"{failed} of the teacher's calls failed. Run the same command again to attempt them."
            )
        taught = [result for result in map(folder.result, units) if result and result.outcome == "ok"]
    found = [
        Preference(
            [HumanMessage(_REWRITE.format(sentences[unit.case].text))], said["rewrite"], said["judgment"]
        )
        for unit, _, said in taught
    ]
    return _enough(random.Random(seed).sample(found, len(found)))
