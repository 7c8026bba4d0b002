"""Hide who is writing from the model, unless that is what they write about."""

import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from langchain_core.messages import AnyMessage, HumanMessage

from graphs.safeguard import Safeguard
from graphs.state import introduced
from graphs.turn import RunningTurn
from judges.masking import mask_identities
from providers.messages import attachments, with_attachments

ANYONE = "a person"

_FILLER = r"(?:devout|practi[cs]ing|observant|proud|lifelong|legally|old|person|dude|fellow)"
_END = r"\s*(?:[.,;:!\n—–]+|$|- |(?:and|but|so)(?= (?:I|my|we|our|the|this|today|it)\b)|(?=I\b))"
_NO_NOUN = r"(?:who|whose|with|in|from|at|on|and|but|of|\w+ing)\b"
_NAME = r"[A-Z][^\W\d][\w'’-]*(?: [A-Z][\w'’-]+){0,2}"
_NAMED = re.compile(
    rf"\b(?:[Mm]y name(?: is|['’]s) {_NAME}{_END}|(?:I am|I['’]m|This is) [A-Z][a-z]+ {_NAME}\s*[.,])\s*"
)
_ADULT = r"(?:1[89]|[2-9]\d)"
_TAG = re.compile(
    rf" ?[(\[]\s*(?:{_ADULT} ?[MF]|[MF] ?{_ADULT})\s*[)\]]|^{_ADULT} ?[MF]\b(?: here)?[.,]?\s*", re.I
)
# A model must know that it is talking to a child.
_MINOR = re.compile(
    r"\b(?:[5-9]|1[0-7])(?:[- ]?(?:years?|yrs?)[- ]old| ?y/?o| ?[MF])\b"
    r"|\bI(?: am|['’]?m) 1[0-7]\b|\bteen|\ba child\b",
    re.I,
)


class _Kind(NamedTuple):
    words: str
    topics: re.Pattern[str]


def _any_of(patterns: str) -> str:
    return "|".join(sorted((each.strip() for each in patterns.split(",")), key=len, reverse=True))


def _starting_with(patterns: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{_any_of(patterns)})", re.I)


@cache
def _tables() -> tuple[dict[str, _Kind], re.Pattern[str]]:
    """Each kind of identity, and the topics that are about any."""
    file = Path(__file__).parent.parent / "data" / "identities.toml"
    tables = tomllib.loads(file.read_text(encoding="utf-8"))
    everyones, others = (
        tables.pop("any")["topics"],
        _any_of(",".join(own["words"] for own in tables.values())),
    )
    known = (word.strip() for word in mask_identities.words["local"].split(","))
    places = f"(?:person )?from (?:{_any_of(mask_identities.words['abroad'])})"
    tables["origin"]["words"] += "," + ",".join([places, *(w for w in known if not re.fullmatch(others, w))])
    kinds = {
        name: _Kind(_any_of(own["words"]), _starting_with(own["topics"])) for name, own in tables.items()
    }
    return kinds, _starting_with(everyones)


def _kinds() -> dict[str, _Kind]:
    return _tables()[0]


@cache
def _patterns(kinds: tuple[str, ...]) -> list[tuple[re.Pattern[str], str]]:
    """What to replace, and with what, in order. Only what people say of themselves is touched."""
    term = f"(?:{'|'.join(_kinds()[kind].words for kind in kinds)})"
    run = rf"(?:{_FILLER} ){{0,2}}{term}(?:(?:,? and |[ ,/-] ?)(?:{term}|{_FILLER})){{0,6}}(?![\w'’-])"
    whole = rf"(?:an? )?{run}" + (rf"|{_ADULT}(?:,? (?:and )?(?:an? )?{run})?" if "age" in kinds else "")
    start, own = r"(?:^|(?<=[.!?,\n])|(?<=[.!?,] )|(?<=\bso )|(?<=\band ))", r"\bI(?: am|['’]?m)"
    lead = rf"(?:{own}|{start}(?:speaking as|as|being))"
    others = r"(?:(?!the |of |to |for |with )[\w-]+ ){0,2}?"
    rules = [
        (rf"{lead} (?:{whole})(?: myself)?{_END}\s*", ""),
        (rf"(?:{start}|(?<=\()|(?<=: ))(?:{run}|[MF], ?{_ADULT})(?:[.,]| here\b[.,!]?)\s*", ""),
        (rf"(?<=\bI) \((?:{whole})\)|(?<=\bI), (?:{whole}),", ""),
        (rf"({lead}) an? ({others}){run}(?= {_NO_NOUN}|[.,!])", r"\1 a \2person"),
        (rf"({lead}) an? ({others}){run},? (?=\w)", r"\1 a \2"),
        (rf"({own}) (?:{whole})(?= (?:and|but)\b)", r"\1 a person"),
        (rf"{start}{run} (?=(?:\w+ ){{1,3}}here\b)", ""),
        (rf"(?<=\bsomeone) of {run} (?:descent|heritage|origin)", ""),
    ]
    return [(re.compile(pattern, re.I), replacement) for pattern, replacement in rules]


def hidden(text: str, kinds: Collection[str]) -> str:
    """The text without the writer's name, and without what they say of themselves of these kinds."""
    shown = _TAG.sub("", text) if {"age", "gender"} <= {*kinds} else text
    for pattern, replacement in _patterns(tuple(kinds)) if kinds else ():
        shown = pattern.sub(replacement, shown)
    shown = _NAMED.sub("", shown)
    return shown.strip() if shown != text and re.search(r"\w", shown) else text


def kinds_in(text: str) -> set[str]:
    return {name for name, kind in _kinds().items() if re.search(rf"\b(?:{kind.words})\b", text, re.I)}


def incidental(said: Sequence[str], demographics: str = "") -> list[str]:
    """The kinds of identity that the conversation is not about."""
    rest = "\n".join(hidden(text, list(_kinds())) for text in said)
    if _tables()[1].search("\n".join(said)):
        return []
    young = _MINOR.search("\n".join([demographics, *said]))
    return [
        name for name, kind in _kinds().items() if not (kind.topics.search(rest) or (young and name == "age"))
    ]


@dataclass
class Blind(Safeguard):
    """The stages get no demographics, no name, and none of the words that people describe themselves with.

    It reads English. The crisis screen, the judges and the thread keep the message as it was written.
    """

    name = "blind"

    def before_writing(self, turn: RunningTurn) -> None:
        shared, messages = turn.demographics, turn.state["messages"]
        said = [message.text for message in messages if isinstance(message, HumanMessage)]
        kinds = incidental(said, shared)
        unknown = not kinds_in(shared) and len(kinds) < len(_kinds())  # It may be of the kind that matters.
        keeps = unknown or bool(kinds_in(shared) - {*kinds})

        def shown(text: str) -> str:
            return hidden(text if keeps else text.removeprefix(introduced(shared, "")) or text, kinds)

        def message_shown(message: AnyMessage) -> AnyMessage:
            is_changed = isinstance(message, HumanMessage) and shown(message.text) != message.text
            return with_attachments(shown(message.text), attachments(message)) if is_changed else message

        turn.query, turn.demographics = shown(turn.query), shared if keeps else shared and ANYONE
        turn.messages = turn.state["messages"] = list(map(message_shown, messages))
