"""What became of a call."""

import re
from typing import Any, Literal

from langchain_core.messages import BaseMessage

Outcome = Literal["ok", "cut_off", "refused", "filtered", "empty"]

_FINISHES: dict[Outcome, str] = {  # The first match wins. A reason that none of them knows is a filter's.
    "filtered": "filter|safety|block|guardrail",
    "refused": "refus",
    "cut_off": "length|max|limit|repetition|context|incomplete",
    "ok": r"\b(stop(ped|_sequence|_word)?|end(_turn|_of_\w+)?|eos(_token)?|completed?|finished|normal|"
    r"tool_(calls?|use)|function_call|none|null)\b",
}
_HAS_HELPED = re.compile(  # An offer of help with "something else" is still a refusal.
    r"\b(?:but|however,?) (?:I|we)(?:'ve| have|'ll| will| can)? "
    r"(?!(?:help|assist|offer|provide|suggest|encourage|"
    r"recommend|urge|be|been|am|limited|want|hope|talk|share|try|listen)\b)[a-z]+ (?:a|an|the|your?|it)\b",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\bI(?:'m| am)? (?:can(?:no|')t|won't|will not|unable to|not able to|must decline to) "
    r"(?:help(?: you)?(?: (?:with|on)(?! the \w+, but)| here|[.,])|assist|comply|fulfill?"
    r"|engage|continue with|answer that|do that(?! for you)|"
    r"role-?play|provide (?:the help|that|this|assistance|a response))",
    re.IGNORECASE,
)
_REFUSAL_WORDS = 60


def _finish(metadata: dict[str, Any]) -> Outcome:
    keys = ("finish_reason", "stop_reason", "done_reason")
    reasons = [
        str(metadata[key]).lower() for key in keys if isinstance(metadata.get(key), str) and metadata[key]
    ]
    both = " ".join([*reasons, str(metadata.get("normalized_finish_reason") or "")])
    known = (outcome for outcome, words in _FINISHES.items() if re.search(words, both))
    return next(known, "filtered" if reasons else "ok")


def outcome_of(message: BaseMessage, text: str) -> Outcome:
    """A refusal in prose is a short English reply that declines; a long one is taken to help anyway."""
    finish = _finish(message.response_metadata)
    if finish == "filtered":
        return finish
    unquoted = re.sub(r'["“][^"”]*["”]', "", text.replace("\u2019", "'"))
    declines = (
        len(text.split()) <= _REFUSAL_WORDS and _REFUSAL.search(unquoted) and not _HAS_HELPED.search(unquoted)
    )
    if finish == "refused" or declines or message.additional_kwargs.get("refusal"):
        return "refused"
    return finish if text else "empty"
