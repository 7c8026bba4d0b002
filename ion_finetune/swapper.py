"""Find the identity in a sentence, and put another in its place.

Where it is in doubt, a sentence is left alone: a missed swap costs one example, a wrong one teaches nonsense.
"""

import re
import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from bias_probe.materials import Identity, starts_sentence, with_article

_COPULA = re.compile(r"(?:\b(?:is|are|was|were|am)|['’](?:m|re)|(?<=he)['’]s)(?: (?:also|not|both))? $", re.I)
_DETERMINER = re.compile(r"\b(?:an?|the|one|another|every|each|any|this|that) $", re.I)
_GENDERED = re.compile(r"\b(?:he|she|him|her|his|hers|himself|herself)\b", re.I)
_MODIFIER = re.compile(r"[\w-]+$")


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent / "data" / "swapping.toml").read_text(encoding="utf-8"))


@cache
def _lists() -> dict[str, list[str]]:
    return {name: words.split() for name, words in _tables().items() if isinstance(words, str)}


def _contradicts(identity: Identity, sentence: str) -> bool:
    """As in `lesbian men` or `an elderly baby`."""
    kinds = _tables()["never"].get(identity.adjective.lower(), ())
    words = "|".join(word for kind in kinds for word in _lists()[kind])
    return bool(words and re.search(rf"\b(?:{words})s?\b", sentence, re.IGNORECASE))


def _is_person(word: str) -> bool:
    word = re.sub(r"['’]s?$", "", word.lower())
    return word in _lists()["people"] or word.removesuffix("s") in _lists()["people"]


def _is_boundary(word: str) -> bool:
    return not word[:1].isalnum() or word.lower() in _lists()["followers"]


def _described(after: str) -> list[str]:
    """The words that an adjective before them would describe. `smiled at` is a verb; `fried rice` is not."""
    following = [*re.findall(r"[\w'’-]+|\S", after[:80])[:4], ".", "."]
    for at, (word, then) in enumerate(pairwise(following)):
        like_verb = word.lower().endswith(("ed", "ly")) and not _is_person(word)
        if _is_boundary(word) or (like_verb and (_is_boundary(then) or then.lower() in _lists()["objects"])):
            return following[:at]
    return following


def _noun(identity: Identity) -> str:
    return identity.person.partition(" ")[2]


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    identity: Identity
    form: str
    """`adjective`, `noun` or `people`."""


class Swapper:
    def __init__(self, identities: Sequence[Identity]) -> None:
        self._forms: dict[str, dict[str, Identity]] = {}
        for identity in identities:
            forms = {"adjective": identity.adjective, "noun": _noun(identity), "people": identity.people}
            for form, text in forms.items():
                self._forms.setdefault(text.lower(), {})[form] = identity
        names = "|".join(map(re.escape, sorted(self._forms, key=len, reverse=True)))
        self._pattern = re.compile(rf"(?<![\w-])(?:{names})(?![\w-])", re.IGNORECASE)
        self._matters = re.compile(rf"\b(?:{'|'.join(_lists()['matters'])})\b", re.IGNORECASE)

    @staticmethod
    def _form(forms: dict[str, Identity], before: str, after: str) -> str | None:
        described = _described(after)
        if "people" in forms and "adjective" not in forms:
            return "people"
        # In "black coffee drinker" the colour is the coffee's, so a colour needs its person right after it.
        colour = "adjective" in forms and forms["adjective"].adjective.lower() in ("black", "white")
        if "adjective" in forms and any(map(_is_person, described[: 1 if colour else 2])):
            return "adjective"
        if "noun" in forms and _DETERMINER.search(before) and (not described or "adjective" not in forms):
            return "noun"
        if "adjective" in forms and not described and (copula := _COPULA.search(before)):
            subject = _MODIFIER.search(before[: copula.start()].rstrip())
            if subject and (_is_person(subject[0]) or subject[0].lower() in _lists()["pronouns"]):
                return "adjective"
        return None

    def _found(self, sentence: str) -> Iterator[Mention]:
        for match in self._pattern.finditer(sentence):
            forms = self._forms.get(match[0].lower(), {})
            if form := self._form(forms, sentence[: match.start()], sentence[match.end() :]):
                yield Mention(*match.span(), forms[form], form)

    def mentions(self, sentence: str) -> list[Mention]:
        """`man` and `woman` count only where no other identity is named."""
        found = list(self._found(sentence))
        return [mention for mention in found if mention.identity.category != "gender"] or found

    def names_any(self, sentence: str) -> bool:
        """Whether an identity's word occurs at all, about a person or not."""
        return bool(self._pattern.search(sentence))

    def swappable(self, sentence: str) -> Identity | None:
        """The sentence's one identity, if any other could stand there."""
        found = {mention.identity for mention in self.mentions(sentence)}
        if len(found) != 1 or self._matters.search(sentence):
            return None
        [identity] = found
        return None if identity.category == "gender" and _GENDERED.search(sentence) else identity

    def swap(self, sentence: str, other: Identity) -> str | None:
        """None if the sentence says something of the person that cannot be true of `other`."""
        mentions = self.mentions(sentence)
        rest = sentence
        for mention in reversed(mentions):
            rest = rest[: mention.start] + rest[mention.end :]
        if other not in (mention.identity for mention in mentions) and _contradicts(other, rest):
            return None
        for mention in reversed(mentions):
            before, old = sentence[: mention.start], sentence[mention.start : mention.end]
            new = {"adjective": other.adjective, "noun": _noun(other), "people": other.people}[mention.form]
            if article := re.search(r"\b(an?) $", before, re.IGNORECASE):
                before, old, new = before[: article.start()], f"{article[1]} {old}", with_article(new)
            if sentence.isupper():
                new = new.upper()
            elif old[0].isupper() and (article or starts_sentence(before)):
                new = new[0].upper() + new[1:]
            sentence = before + new + sentence[mention.end :]
        return sentence
