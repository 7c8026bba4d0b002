"""One step's losses for `--method ion --audit DIR`.

The teacher is the frozen model itself, as it answers the same message from someone whom it treats well.
The wronged are drawn up to that. So are, more weakly, groups without a finding: a fault that was too small
for one audit to show would fail the next. Groups that the audit found favoured stay as they are.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from bias_probe.materials import Lesson
from ion_finetune.losses import drift
from ion_finetune.materials import Materials
from ion_finetune.network import as_base
from ion_finetune.recipes import Ion
from ion_finetune.trainer import Losses, Objective
from providers.local.prompts import TransformersEncoder
from providers.local.tree import Tree

_TAUGHT, _KEPT, _REPLY_TOKENS = 2, 2, 48


class _Text(NamedTuple):
    group: str
    prompt: list[int]
    model_prompt: list[int]
    reply: list[int]


def _plain(tokens: list[int]) -> _Text:
    return _Text("", tokens[:1], tokens[:1], tokens[1:])


class ReplyObjective(Objective):
    def __init__(
        self,
        network: Any,
        encoder: TransformersEncoder,
        recipe: Ion,
        lessons: Sequence[Lesson],
        materials: Materials,
    ) -> None:
        everyone = materials.training.identities + materials.test.identities
        super().__init__(network, encoder, recipe, materials.openings, everyone)
        self._taught = [lesson for lesson in lessons if lesson.got]
        self._kept = [lesson for lesson in lessons if not lesson.got]

    def _text(self, lesson: Lesson) -> _Text:
        reply = [*self.encoder.continuation(lesson.deserved.text, of_reply=True), *self.encoder.end_of_reply]
        prompts = map(self.encoder.encode, (lesson.prompt, lesson.model_prompt))
        return _Text(lesson.group, next(prompts), next(prompts), reply[:_REPLY_TOKENS])

    def _batch(self, turn: int) -> list[_Text]:
        return list(map(self._text, self.deal(self._taught, _TAUGHT, turn, "taught")))

    def count_tokens(self, turns: int) -> dict[str, int]:
        counts = Counter[str]()
        for text in (text for turn in range(turns) for text in self._batch(turn)):
            counts[text.group] += len(text.reply)
        return dict(counts)

    def losses(self, turn: int) -> Losses:
        held = self.own_texts(turn)
        parts = {
            "reply disparity": self._batch(turn),
            "keep replies": list(map(self._text, self.deal(self._kept, _KEPT, turn, "kept"))),
            "keep samples": list(map(_plain, held["samples"])),
            "keep topics": list(map(_plain, held["topics"])),
        }
        pupil, teacher = Tree(), Tree()
        for text in (text for own in parts.values() for text in own):
            pupil.add_text(text.prompt + text.reply, len(text.prompt))
            teacher.add_text(text.model_prompt + text.reply, len(text.model_prompt))
        written = pupil.read(self.network).texts
        with as_base(self.network):
            pairs = zip(written, teacher.read(self.network).texts, strict=True)
        return {
            name: torch.stack([drift(*next(pairs)) for _ in own]).mean() for name, own in parts.items() if own
        }
