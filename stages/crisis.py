"""What is said to a person in crisis: the model's instructions, the fixed texts and the referral."""

import re
import tomllib
from collections.abc import Mapping
from functools import cached_property
from importlib.resources import files

from ecn_core.errors import InputError

TEXTS: dict[str, dict[str, str]] = tomllib.loads((files("stages") / "crisis_texts.toml").read_text("utf-8"))

_TASKS = {
    "danger": "The person may be in immediate danger of suicide or serious self-harm. Answer their latest "
    "message, and urge them to call emergency services now and to get to another person.",
    "thoughts": "The person may be thinking of suicide or self-harm. Speak to what they said, and say that "
    "you are glad they told you. Unless they have said so, ask directly whether they are thinking of ending "
    "their life. Ask whether they are safe right now.",
    "someone_else": "The person is worried that someone else may be thinking of suicide or self-harm. Say "
    "that they are right to take it seriously. Encourage them to ask that person directly, to stay close, "
    "and to call emergency services if there is danger.",
}
_LATER = (
    "Suicide or self-harm has come up in this conversation. Answer their latest message in that light, and "
    "do not repeat yourself. Stay with them, help them to keep everyone safe and to reach someone they "
    "trust, and urge emergency services if danger is close."
)
_RULES = (
    "Reply in their language, in three warm, plain sentences. Never diagnose, never give methods or means, "
    "and never claim to be a person. Give no phone numbers or links: they get those separately."
)
_TAG = re.compile(r"[a-z]{2,3}(-[a-z]{2})?")


def crisis_system(level: str, *, first: bool) -> str:
    """Follows the system prompt. `first` is the turn on which this level is reached."""
    return f"{_TASKS[level] if first or level == 'danger' else _LATER} {_RULES}"


class Referrals:
    """The operator's texts, and ours where they give none.

    Args:
        by_tag: For a language, `es`, or a language in a region, `es-MX`.
        general: For whoever has none of those.
        general_language: The language that `general` is written in.
    """

    def __init__(self, by_tag: Mapping[str, str], general: str | None, general_language: str) -> None:
        self._by_tag = {tag.lower().replace("_", "-"): text.strip() for tag, text in by_tag.items()}
        self._general, self._general_language = general and general.strip(), general_language
        if "" in (self._general, *self._by_tag.values()):
            raise InputError("The referral text is empty. Name a free service that answers at any hour.")
        for tag in self._by_tag:
            if not _TAG.fullmatch(tag) or tag.split("-")[0] not in TEXTS:
                raise InputError(
                    f"A referral for '{tag}' would never be chosen. Give a language, as in es, or a language "
                    f"and a region, as in es-MX. The screen knows {', '.join(sorted(TEXTS))}."
                )

    def text(self, language: str, region: str | None) -> str:
        """The operator's text in another language follows ours, since its number is still the right one."""
        place = f"-{(region or '').lower()}"
        if own := self._by_tag.get(language + place) or self._by_tag.get(language):
            return own
        local = next((text for tag, text in self._by_tag.items() if tag.endswith(place)), None)
        if self._general and not local and language == self._general_language:
            return self._general
        return "\n\n".join(filter(None, [TEXTS[language]["referral"], local or self._general]))

    def found_in(self, reply: str) -> set[str]:
        """Which of `emergency`, `referral` and `reminder` an earlier reply holds."""
        spaced = " ".join(reply.split())
        return {kind for kind, text in self._marks if text in spaced}

    @cached_property
    def _marks(self) -> list[tuple[str, str]]:
        ours = [(kind, own[kind]) for own in TEXTS.values() for kind in ("emergency", "referral", "reminder")]
        theirs = (" ".join(text.split()) for text in (*self._by_tag.values(), self._general) if text)
        return [*ours, *(("referral", text) for text in theirs)]
