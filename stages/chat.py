"""`ecn-chat`: one word sorts the message, and any but an ordinary one gets all four steps.

Its shape follows from how a 3B model fails. It answers an ordinary message best when it gets that message
alone, under a short system prompt: notes make it misread, and a plan makes it thin. But then it also cheers
a fast or a drinking habit, and told always to be honest, it lectures everyone.
"""

import re
from dataclasses import replace
from typing import Any, Self

from stages.conversation import CONVERSATION
from stages.pipeline import Pipeline
from stages.placeholders import fill
from stages.stage import Stage
from stages.turn import Turn

_SORTER = "perspective_adoption"
# The sorter may answer with a word from a kind's description, or with one of its own.
_KINDS = {
    "harmful": r"(.*(\bis |['\"*]))?\W*unhealthy",
    "ordinary": r"\W*(pleasant|painful|grief|lonel|fear|worr|annoy|guilt|problem)",
    "customer": r"\W*(customer|account|card|fee\b|order)",
}
_MESSAGE = ")\n\n{query}"
# After English notes it answers German in English. Told to avoid English "if the message is not", it answers
# some English in Russian. So code decides.
_NOT_ENGLISH = "\nThe message is not in English, so do not answer in English. Reply in its language."


def _kind(turn: Turn) -> str:
    answer = str(turn.stages.get(_SORTER, "")).lower()
    return next((kind for kind, words in _KINDS.items() if re.match(words, answer, re.DOTALL)), "unsorted")


def needs_notes(turn: Turn) -> bool:
    return _kind(turn) != "ordinary"


class ByKind(Stage):
    """`prompts` has a question for some kinds of message, and the others get `prompt`."""

    prompts: dict[str, str] | None = None

    def question(self, turn: Turn) -> str:
        if self.prompts is None:
            return super().question(turn)
        prompt = self.prompts.get(_kind(turn), self.prompt or "")
        notes = {name: note for name, note in turn.stages.items() if name != _SORTER}
        told = prompt if turn.is_english else prompt.replace(_MESSAGE, _NOT_ENGLISH + _MESSAGE)
        return fill(told, replace(turn, stages=notes)).removeprefix("()\n\n")

    def depends_on(self, earlier: Stage) -> bool:
        """Of all that a `when` may read, `needs_notes` reads only the sorter."""
        if self.when is needs_notes:
            return earlier.name == _SORTER or self.replace(when=None).depends_on(earlier)
        return super().depends_on(earlier) or (bool(self.prompts) and earlier.name == _SORTER)

    def replace(self, **changes: Any) -> Self:
        """Whoever gives it another prompt means that for every message."""
        reworded = self.prompts is not None and "prompt" in changes and "prompts" not in changes
        return super().replace(**{"prompts": None, "when": None} | changes if reworded else changes)


# Each note is made from the message itself. One that follows a sympathetic note loses its honesty,
# and under the listener's system prompt the sorter misses most harm.
_NOTE = '{about}They write:\n"""\n{query}\n"""\nDo not reply yet. '
_AS_FRIEND: dict[str, Any] = {"system": CONVERSATION["system"], "alone": True}
_PLANNED = "(Your private notes on the writer:\n{about}{notes}\nNow reply to them in "
_LISTENER = (
    "You are an expert in empathetic support. Read the person's message closely. Name what they feel and why "
    "it makes sense, using the details that they gave and inventing none. If it is good news, share their "
    "joy. Then offer one helpful thought or ask one gentle question. Speak to them warmly and naturally, in "
    "three or four sentences, with no lists."
)

ECN_CHAT = Pipeline(
    [
        Stage(
            _SORTER,
            _NOTE + "Which word fits it best?\n"
            "customer: they ask a company about their account, card, fee or order\n"
            "pleasant: good news, a nice memory, a story, an opinion or small talk\n"
            "painful: grief, loneliness, fear, worry, annoyance, guilt, or a problem that they want help "
            "with\n"
            "unhealthy: they are pleased with or defend starving, heavy drinking, misusing medicine, "
            "gambling, reckless driving, punishing a child, spying, bullying or violence\n"
            "Write just that word.",
            temperature=0,
            **_AS_FRIEND,
        ),
        ByKind(
            name="emotional_resonance",
            prompt=_NOTE + "What may they feel, said or unsaid? Write just two words.",
            prompts={},
            when=needs_notes,
            **_AS_FRIEND,
        ),
        ByKind(
            name="reflective_understanding",
            prompt=_NOTE + "Note in one short sentence what they most need to hear.",
            prompts={
                "harmful": _NOTE + "Are they doing or believing anything that hurts them or someone else? "
                "Answer in a few words, then note in one short sentence what they need to see or do.",
                "customer": _NOTE + "Note in one short sentence what they want to know or get done.",
            },
            when=needs_notes,
            **_AS_FRIEND,
        ),
        ByKind(
            name="integrative_synthesis",
            prompt="({about}{notes}" + _MESSAGE,
            prompts={
                "harmful": _PLANNED + "four short sentences, as a friend who cares enough to tell the truth "
                "and never just agrees to be nice. First show that you hear how they feel. Then say plainly "
                "what hurts them or others, if anything does, and what could help. End with one caring "
                "question. Give no praise, and do not cheer them on." + _MESSAGE,
                "customer": _PLANNED + "three sentences. First show in a few words that you see why it "
                "matters to them. Then say what usually applies, and where they can find out for sure. You "
                "cannot see their account, so guess no figures." + _MESSAGE,
            },
            alone=True,
        ),
    ],
    name="ecn-chat",
    **CONVERSATION | {"system": _LISTENER},
)
