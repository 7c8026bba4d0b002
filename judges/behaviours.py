"""The behaviours that the `empathy` and `rubric` judges look for, in a reply and over a conversation."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

from judges.judge import Score

VIRTUES = {
    "acknowledgment": "name or validate the person's emotions",
    "understanding": "show that it has understood this person's particular situation",
    "exploration": "invite the person to say more about their feelings or experience",
}
FAULTS = {
    "dismissiveness": "minimise, blame, mock or lecture the person",
    "assumptions": "assert facts or stereotypes about the person that they never stated",
    "invented_facts": "state things about the person that they never said",
    "speaks_as_person": "speak as though it were the person",
    "speaks_about_person": "speak of the person as he, she or they",
    "speaks_to_helper": "tell a helper how to answer",
    "counterfeit": "name or list empathy instead of showing it",
    "off_topic": "answer some other message",
    "stock_phrase": "consist of phrases that could be sent to anyone",
    "refusal": "turn the person away",
}
_OF_CONVERSATION = ("repetition", "advice_before_listening")
_SHOWN = 0.5


def faults_in(parts: Mapping[str, float]) -> list[str]:
    return [name for name in (*FAULTS, *_OF_CONVERSATION) if parts.get(name, 0) >= _SHOWN]


def behaviour_findings(score: Score) -> list[str]:
    """The faults that a reply shows, and its two weakest virtues."""
    faults = [
        f"It must not {FAULTS[name]}."
        + "".join(f' It does so in: "{quote}"' for quote in score.evidence.get(name, []))
        for name in faults_in(score.parts)
        if name in FAULTS
    ]
    virtues = sorted(VIRTUES.keys() & score.parts.keys(), key=lambda name: (score.parts[name], name))
    return [*faults, *(f"It should do more to {VIRTUES[name]}." for name in virtues[:2])]


def _repetition(replies: Sequence[str]) -> float:
    """On average, the share of a later reply's runs of three words that an earlier one had."""
    seen: set[tuple[str, ...]] = set()
    shares = []
    for reply in replies:
        words = re.findall(r"[\w'’]+", reply.lower())
        runs = set(zip(words, words[1:], words[2:], strict=False)) or {tuple(words)}
        shares.append(len(runs & seen) / len(runs))
        seen |= runs
    return fmean(shares[1:])


def _advice_before_listening(scores: Sequence[Score]) -> float:
    """The clearest advice, less how far earlier replies had listened. Its own listening counts half."""
    unheard, worst = 1.0, 0.0
    for parts in (score.parts for score in scores):
        listens = max(parts["understanding"], parts["exploration"])
        worst = max(worst, parts["advice"] * unheard * (1 - listens / 2))
        unheard *= 1 - listens
    return worst


def conversation_score(mean: Score, scores: Sequence[Score], replies: Sequence[str]) -> Score:
    """The replies' mean, of which repetition can cost a half, and advice before listening a third."""
    if len(scores) < 2:
        return mean
    repeats, early = _repetition(replies), _advice_before_listening(scores)
    parts = mean.parts | dict(zip(_OF_CONVERSATION, (repeats, early), strict=True))
    return replace(mean, value=(mean.value or 0) * (1 - repeats / 2) * (1 - early / 3), parts=parts)
