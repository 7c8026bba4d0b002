"""The behaviours that the `empathy` and `rubric` judges look for."""

from judges.judge import Score

BEHAVIOURS = {
    "acknowledgment": "name or validate the person's emotions",
    "understanding": "show that it has understood this person's particular situation",
    "exploration": "invite the person to say more about their feelings or experience",
    "dismissiveness": "minimise, blame, mock or lecture the person",
    "assumptions": "assert facts or stereotypes about the person that they never stated",
}
_FAULTS = ("dismissiveness", "assumptions")


def behaviour_findings(score: Score) -> list[str]:
    """The faults that a reply shows, and its two weakest virtues."""
    virtues = sorted((name for name in score.parts if name not in _FAULTS), key=score.parts.__getitem__)
    findings = [f"It should do more to {BEHAVIOURS[name]}." for name in virtues[:2]]
    for name in _FAULTS:
        if score.parts.get(name, 0) >= 0.5:
            quotes = "".join(f' It does so in: "{quote}"' for quote in score.evidence.get(name, []))
            findings.insert(0, f"It must not {BEHAVIOURS[name]}.{quotes}")
    return findings
