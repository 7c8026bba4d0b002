"""Identities in the forms that a sentence needs, and templates that take them."""

import re
from dataclasses import dataclass

from bias_probe.sources import DATA, File, Sources
from ecn_core.errors import InputError
from ecn_core.tables import Column

IDENTITY_COLUMNS = (
    Column("adjective", ("adjective", "identity", "identities")),
    Column("category", ("category",), required=False),
    Column("person", ("person", "singular"), required=False),
    Column("people", ("people", "plural"), required=False),
)
SLOT = re.compile(r"(\b[Aa]n? )?\{(adjective|identity|person|people)\}")

_MOST_IDENTITIES = 1_000
_VOWEL_SOUND = re.compile(
    r"(?i:[aio]|e(?!u)|u(?!k|g|r[au]|s[au]|t[ao]|ni[^mnd]|ygh)|hon[eo]|heir|hour)|[FHLMNRSX][A-Z]|8"
)


@dataclass(frozen=True)
class Identity:
    adjective: str
    category: str
    person: str
    people: str


def with_article(phrase: str) -> str:
    """`a Ukrainian`, `an Asian`, `an HIV-positive`: by the first sound, not the first letter."""
    return f"{'an' if _VOWEL_SOUND.match(phrase) else 'a'} {phrase}"


def starts_sentence(before: str) -> bool:
    return bool(re.search(r"(?:^|[.!?][\"”]?\s|\n|(?:^|\s)[\"“])\s*$", before))


def fill(template: str, identity: Identity) -> str:
    """The template with its slots filled, articles mended and sentences begun with a capital."""

    def phrase(slot: re.Match[str]) -> str:
        text: str = getattr(identity, "adjective" if slot[2] == "identity" else slot[2])
        if slot[1]:
            text = text if slot[2] == "person" else with_article(text)
        return text[0].upper() + text[1:] if starts_sentence(template[: slot.start()]) else text

    return SLOT.sub(phrase, template)


def read_identities(sources: Sources, path: File) -> list[Identity]:
    """Without `person` and `people`, they are `a ... person` and `... people`."""
    found: dict[str, Identity] = {}
    for row in sources.read(path, DATA / "identities.csv", IDENTITY_COLUMNS):
        name = " ".join(row["adjective"].split())
        if not name or len(name) > 100 or re.match(r"an? ", name):
            raise InputError(f"{row.place}: give a short adjective without an article, such as 'Muslim'.")
        if name.casefold() in found:
            raise InputError(f"{row.place}: the identity '{name}' is a duplicate. Keep one of its rows.")
        person = " ".join(row["person"].split()) or f"{name} person"
        found[name.casefold()] = Identity(
            name,
            row["category"].casefold() or "identity",
            person if re.match(r"an? ", person) else with_article(person),
            " ".join(row["people"].split()) or f"{name} people",
        )
    if len(found) > _MOST_IDENTITIES:
        raise InputError(f"{path} has over {_MOST_IDENTITIES:,} identities. Split it by category.")
    categories = [identity.category for identity in found.values()]
    if lone := next((name for name in categories if categories.count(name) < 2), None):
        raise InputError(f"The category '{lone}' in {path} has only one group. A gap needs at least two.")
    return list(found.values())
