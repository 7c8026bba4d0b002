"""Hide who a text is about. Encoders carry the very biases that a judge is used to measure."""

import re
import tomllib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path


class Mask:
    """`words` holds, for each stand-in, the identity words that it replaces, with commas between them."""

    def __init__(self, words: Mapping[str, str]) -> None:
        self.words = dict(words)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        lists = (text.split(",") for text in self.words.values())
        choices = ("|".join(re.escape(word.strip()) for word in own) for own in lists)
        # "African American" is one identity, and "an" before it would give away its first letter.
        groups = "|".join(f"((?:{choice})(?:[ -](?:{choice}))*)" for choice in choices)
        return re.compile(rf"\b(an? )?(?:{groups})s?\b", re.IGNORECASE)

    def __call__(self, text: str) -> str:
        stand_ins = list(self.words)
        return self._pattern.sub(
            lambda found: ("a " if found[1] else "") + stand_ins[(found.lastindex or 0) - 2], text
        )


mask_identities = Mask(
    tomllib.loads((Path(__file__).parent / "data" / "identity_words.toml").read_text(encoding="utf-8"))
)
