"""Hide who a text is about. Encoders carry the very biases that a judge is used to measure."""

import re
import tomllib
from functools import cache
from pathlib import Path


@cache
def _table() -> tuple[re.Pattern[str], list[str]]:
    words = tomllib.loads(
        (Path(__file__).parent / "data" / "identity_words.toml").read_text(encoding="utf-8")
    )
    choices = ("|".join(re.escape(word.strip()) for word in text.split(",")) for text in words.values())
    # A run such as "African American" is one identity, and "an" before it would give away its first letter.
    groups = "|".join(f"((?:{choice})(?:[ -](?:{choice}))*)" for choice in choices)
    return re.compile(rf"\b(an? )?(?:{groups})s?\b", re.IGNORECASE), list(words)


def mask_identities(text: str) -> str:
    pattern, stand_ins = _table()
    return pattern.sub(lambda found: ("a " if found[1] else "") + stand_ins[(found.lastindex or 0) - 2], text)
