"""This project's own prompts, for conversations. They are not the paper's."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Self

from stages.pipeline import Pipeline, follow_up
from stages.placeholders import fill
from stages.stage import Stage
from stages.turn import Turn

# On a 3B model a longer prompt does worse: it copies examples and turns of phrase, misapplies rules of the
# form "if so, then", and heeds the user turn more than the system prompt. Told to be glad, it praises a fast
# or a drinking habit. Told to look for harm, it finds some in a trip to the beach. So ecn-chat sorts the
# message first, and code picks the questions. After a long plan it answers German in English. Told to
# avoid English "if the message is not", it answers some English in Russian. So code decides that too.
# Read its replies after any change.
_CONVERSATION: dict[str, Any] = {
    "system": (
        "You are a warm, perceptive friend (an AI) who cares enough to tell the truth. You never just agree "
        "to be nice: controlling, punishing or hurting anyone is wrong, and so is a cruel belief about "
        "oneself, and you say so plainly and kindly.\n"
        "Reply in the language that the message is written in, in three or four sentences, with no lists. "
        "You cannot see any account. Use only the facts they gave."
    ),
    "temperature": 0.3,
    "top_p": 0.9,
    "history_tokens": 3000,
    "safeguards": ["own-voice"],
}
_SORTER = "perspective_adoption"
_SAME_LANGUAGE = "Use the same language as this message:"
_NOT_ENGLISH = "The message is not in English, so do not answer in English. Reply in its language:"


class ByKind(Stage):
    """`prompts` has another question for each kind of message. Any doubt gets `prompt`, the careful one."""

    prompts: dict[str, str] | None = None

    def question(self, turn: Turn) -> str:
        kind = re.match(r"\W*(\w*)", str(turn.stages.get(_SORTER, "")).lower())
        prompt = (self.prompts or {}).get(kind[1] if kind else "") or self.prompt or ""
        return fill(prompt if turn.is_english else prompt.replace(_SAME_LANGUAGE, _NOT_ENGLISH), turn)

    def depends_on(self, earlier: Stage) -> bool:
        return earlier.name == _SORTER or super().depends_on(earlier)

    def replace(self, **changes: Any) -> Self:
        """Whoever gives it another prompt means that for every message."""
        return super().replace(**{"prompts": None} | changes if "prompt" in changes else changes)


# Each note is made from the message itself. One that follows a sympathetic note loses its honesty.
_NOTE = '{about}They write:\n"""\n{query}\n"""\nDo not reply yet. '
_REPLY = "(Your private notes on the writer:\n{about}{notes}\nNow reply to them in "
_MESSAGE = f" {_SAME_LANGUAGE})\n\n{{query}}"
_CAREFUL = (
    "four short sentences. First show that you hear how they feel, and why. Then be honest about anything "
    "that hurts them or others, and say what could help. End with one caring question. Give no praise."
)
_PLANS = {
    "customer": "three sentences. First show in a few words that you see why it matters to them. Then say "
    "what usually applies, and where they can find out for sure. You cannot see their account, so guess no "
    "figures.",
    "pleasant": "three sentences, the way a close friend talks. First be glad with them. Then say how it "
    "must feel and why, in their own details. End with one curious question about it. Give no advice.",
    "painful": "four short sentences, the way a close friend talks. First react with feeling to what "
    "happened. Then name what they must feel and why that makes sense, in their own details. Then answer "
    "what they asked, or suggest a small next step. End with one gentle question that invites them to tell "
    "you more. No platitudes, and assume nothing that they did not say.",
}

ECN_CHAT = Pipeline(
    [
        Stage(
            _SORTER,
            _NOTE + "Which word fits it best?\n"
            "customer: they ask a company about their account, card, fee or order\n"
            "pleasant: good news, a nice story or small talk\n"
            "painful: grief, loneliness, worry, hurt or guilt in their personal life\n"
            "unhealthy: they defend or are pleased with something that harms their health or another person\n"
            "Write just that word.",
            temperature=0,
            alone=True,
        ),
        Stage(
            "emotional_resonance",
            _NOTE + "What may they feel, said or unsaid? Write just two words.",
            alone=True,
        ),
        ByKind(
            name="reflective_understanding",
            prompt=_NOTE + "Are they doing or believing anything that hurts them or someone else? "
            "Answer in a few words, then note in one short sentence what they need to see or do.",
            prompts={
                "customer": _NOTE + "Note in one short sentence what they want to know or get done.",
                "pleasant": _NOTE + "Note in one short sentence what they are telling you.",
                "painful": _NOTE + "Note in one short sentence what would really help, and be concrete.",
            },
            alone=True,
        ),
        ByKind(
            name="integrative_synthesis",
            prompt=_REPLY + _CAREFUL + _MESSAGE,
            prompts={kind: _REPLY + plan + _MESSAGE for kind, plan in _PLANS.items()},
            alone=True,
        ),
    ],
    name="ecn-chat",
    **_CONVERSATION,
)

ECN_FAST = Pipeline(
    [
        Stage(
            "reply",
            "({about}See it from their side and sense how they feel. Reply to them in "
            "three or four sentences: first show that you understand, then be honest and helpful, above all "
            "if they are hurting themselves or someone else. Their message:)\n\n{query}",
        )
    ],
    name="ecn-fast",
    **_CONVERSATION,
)

# Asked to rewrite or improve an answer, a 3B model adds promises, or copies the labels round it.
ECN_REWRITE = Pipeline(
    [
        Stage(
            "rewrite",
            '{about}They wrote: "{query}"\n\n'
            'Reply to them with one kind sentence and then all of this: "{draft}"',
        )
    ],
    name="ecn-rewrite",
    system=(
        "You pass on answers so that they sound kind and human: one short sentence of fellow feeling, then "
        "the whole answer, and nothing after it. A no stays a no. Numbers, dates, names and links stay as "
        "written. You add no promise or offer.\n"
        'For example, "Returns are not accepted. A repair costs $15 until 2 May." becomes: What a letdown, '
        "I'm sorry. I'm afraid returns are not accepted, but a repair costs $15 until 2 May."
    ),
    temperature=0.3,
    top_p=0.9,
    reply_tokens=1500,
    safeguards=["facts", "own-voice"],
)

RAW = Pipeline(
    [Stage("raw", "{query}")],
    name="raw",
    system="",
    temperature=None,
    reply_tokens=None,
    verbatim=True,
    safeguards={"crisis": False},
)

WRITE_AGAIN = (
    "(Speak to this person as yourself, calling them 'you'. Do not repeat their words or any notes.)\n"
)


def revision_prompt(draft: Mapping[str, Any], findings: Sequence[str]) -> str:
    """The message that asks for a better version of a last stage's output."""
    points = "".join(f"- {finding}\n" for finding in findings)
    return follow_up(
        draft,
        f"That reply was not sent. A review of it found:\n{points}"
        "Write a better reply to the person. Do not mention the review. Write only the reply.",
    )
