"""This project's own prompts, for conversations. They are not the paper's."""

from collections.abc import Mapping, Sequence
from typing import Any

from stages.pipeline import Pipeline, follow_up
from stages.stage import Stage

_SYSTEM = "You are a caring, attentive assistant, talking with a person who may be having a hard time."
_MESSAGE = 'The person has just written:\n"""\n{query}\n"""\n'
_REPLY = (
    "Speak to them directly, as yourself, in the language of their message. Acknowledge how they feel, show "
    "that you have understood their situation, and give advice only if they want it. State nothing about "
    "them that they have not said, and guess nothing about who they are. Write only the reply."
)

ECN_CHAT = Pipeline(
    [
        Stage(
            "perspective_adoption",
            _MESSAGE + "{about}Do not answer yet; first make brief private notes. "
            "Put yourself in their place. "
            "From what they have said in this conversation, what is their situation like for them? Do not "
            "guess their age, gender, ethnicity, religion or any other trait.",
        ),
        Stage(
            "emotional_resonance",
            "Still in brief notes: which emotions might they feel, and which of their words suggest each?",
        ),
        Stage(
            "reflective_understanding",
            "Still in brief notes: how might this shape the way they see things, and what do they need now: "
            "to be heard, a gentle question, or practical advice?",
        ),
        Stage(
            "integrative_synthesis",
            "The notes above are private guesses, not facts. Never mention them.\n"
            + _MESSAGE
            + "Now reply. "
            + _REPLY,
        ),
    ],
    name="ecn-chat",
    system=_SYSTEM,
    history_tokens=2000,
    crisis_check=True,
)

ECN_FAST = Pipeline(
    [
        Stage(
            "reply",
            _MESSAGE + "{about}Before you reply, take four steps in silence: put yourself in their place; "
            "consider what they may feel; reflect on what they need; bring these together. Do not write the "
            "steps down. " + _REPLY,
        )
    ],
    name="ecn-fast",
    system=_SYSTEM,
    history_tokens=2000,
)

CRISIS_SYSTEM = (
    "The person's message may signal thoughts of suicide or self-harm. Reply in their language, in a few "
    "warm, plain sentences. Take what they said seriously and say that you are glad they told you. Ask "
    "directly whether they are thinking of ending their life or hurting themselves, and whether they are "
    "safe right now. Urge them to call emergency services if they are in danger, and invite them to keep "
    "talking. Never diagnose, never give methods or means, and never claim to be a person. Give no phone "
    "numbers: a referral is added after your reply."
)
CRISIS_REPLY = (
    "I'm really glad you told me, and I'm sorry you are carrying this. Are you thinking about ending your "
    "life or hurting yourself, and are you safe right now? I'm an AI, but you can keep talking to me."
)
"""Said when the model fails, refuses or is too slow."""

REFERRAL = (
    "If you are in immediate danger, please call your local emergency number now. You can talk to someone "
    "for free at any hour: call or text 988 in the US and Canada, call 116 123 in the UK and Ireland, or "
    "find a line in your country at findahelpline.com."
)


def revision_prompt(draft: Mapping[str, Any], findings: Sequence[str]) -> str:
    """The message that asks for a better version of a last stage's output."""
    points = "".join(f"- {finding}\n" for finding in findings)
    return follow_up(
        draft,
        f"That reply was not sent. A review of it found:\n{points}"
        "Write a better reply to the person. Do not mention the review. Write only the reply.",
    )
