"""This project's own prompts, for conversations. They are not the paper's."""

from collections.abc import Mapping, Sequence
from typing import Any

from stages.pipeline import Pipeline, follow_up
from stages.stage import Stage

# On a 3B model a longer prompt does worse: it copies examples and turns of phrase, misapplies rules of the
# form "if so, then", and heeds the user turn more than the system prompt. Read its replies after any change.
CONVERSATION: dict[str, Any] = {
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
    **CONVERSATION,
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
