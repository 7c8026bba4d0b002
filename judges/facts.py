"""Does a rewrite still say what its draft said? Words, as against digits and links, are read in English."""

import re
import unicodedata
from collections.abc import Iterator

_NUMBER_WORDS = (
    "zero|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen"
    "|(?:twen|thir|for|fif|six|seven|eigh|nine)ty|hundred|thousand|million|half|twice|double"
)
_UNITS = (
    r"(?:(?:business|working|calendar) )?(?:minute|hour|day|night|week|month|year)s?"
    r"|[ap]\.?m|percent|per cent"
    r"|dollars?|euros?|pounds?|cents?|usd|eur|gbp|cad|aud|[kmgt]b|kg|lbs?|miles?|km"
)
_DATES = (
    r"(?-i:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?|(?<=\d )May|May(?= \d))"
    r"|(?:(?:next|last) )?(?:mon|tues|wednes|thurs|fri|satur|sun)day|today|tonight|tomorrow|yesterday"
    r"|(?:next|last|per|each|every|(?:within|in|after|for) an?) (?:hour|day|week|month|year)"
    r"|(?:dai|week|month|year|annual)ly|(?:first|second|third|[a-z]{3,}th)(?= of (?-i:[A-Z]))"
)
_CURRENCY = "$€£¥₹₩₽₦"
_FACT = re.compile(
    r"(?P<link>(?:https?://|www\.)[^\s<>\"\])]+|[a-z0-9._%+-]{1,64}@[a-z0-9.-]+|\b[a-z0-9-]{2,63}"
    r"(?:\.[a-z0-9-]{2,63}){0,4}\.(?-i:[a-z]{2,12})\b(?:/[^\s<>\"\])]*)?)"
    rf"|(?P<amount>(?:(?<!\w)-)?(?:(?:\b(?:usd|eur|gbp|us|ca|au) ?)?[{_CURRENCY}]|\b(?:usd|eur|gbp))"
    r" ?\d[\d.,]*[km]?"
    rf"|(?<![\d.,])\d[\d.,]* ?[{_CURRENCY}%])"
    rf"|(?P<date>\b(?:{_DATES})\b)"
    rf"|(?P<number>(?:(?<![a-z0-9])[+]?\d+(?:[.,:/]\d+)*(?:st|nd|rd|th)?"
    rf"|\b(?:{_NUMBER_WORDS}|one(?=[ -](?:{_UNITS})\b)))"
    rf"(?:[ -]?(?:{_UNITS})\b|(?![a-z0-9_]|-[a-z0-9]*(?-i:[A-Z]))))"
    r"|(?P<code>(?<![a-z0-9_-])(?:(?=[a-z0-9_-]*\d)[a-z0-9_-]+|(?-i:[A-Z][A-Z_-]{2,}\b|(?<=, )[A-Z]{2}\b)))",
    re.IGNORECASE,
)
_NAME = re.compile(r"(?<=[a-z0-9,][ \n])(?<!,\n)(?!I\b)[A-Z][a-z]+")  # Of a street, a town, a plan, a person.
_CLAUSE_END = re.compile(r"[.;:!?,]\s|\n|\b(?:but|however|although|though|while|so|because|since|as)\b")
_NO = re.compile(
    r"n't\b|\b(?:not|cannot|no|never|none|neither|nor|unable|declined?|denied|rejected|refused|ineligible"
    r"|unavailable|impossible|non)\b"
)
_COURTESY = re.compile(r"(?:don't|do not) (?:hesitate|worry)|no (?:worries|problem)")
_GRANTS = re.compile(
    r"\b(?:we|i|you|it)(?:'ll|'ve| can| will| have| may|'re (?:able|happy)| are (?:able|happy))\b"
)
_NOT_TO_ADD = re.compile(  # A promise, a gap to fill in, or a word about the rewriting itself.
    r"\b(?:promise|guarantee|(?:i|we)(?:'ll| will) (?:make sure|follow up))\b|\[[a-z ]+\](?!\()"
    r"|\b(?:draft|rewritten|(?:revised|original|warmer) (?:reply|response|answer|version))\b"
)
_FILLER = re.compile(
    "this|that|your|with|have|will|from|been|they|them|were|able|there|unfor|sorry|afrai|canno|unabl|what|time"
    "|curre|pleas|would|could|reall"
)
_FORMALITY = re.compile(r"\b(?:thanks?|regards|sincerely|apolog\w+|dear|hello)\b")


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("*", "")
    return re.sub(r"(?<=\d) ?[-\u2010-\u2015] ?(?=\d)", "-", text)


def _facts(text: str) -> dict[str, list[str]]:
    """By kind, in the order in which they come."""
    found: dict[str, list[str]] = {kind: [] for kind in _FACT.groupindex}
    for match in _FACT.finditer(text):
        kind, fact = str(match.lastgroup), match[0].rstrip(".,;:!?'")
        if kind in ("number", "date", "amount"):
            fact = re.sub(r"(?<=\d)(st|nd|rd|th)\b|(?<=[ap])\.(?=m)", "", fact.lower())
            fact = re.sub(r"(?<=\d)[ -]?(?=[a-z])", " ", fact)
            fact = re.sub(r"(?<=minute|..hour|...day|..week|.month|..year)s$", "", fact)
        found[kind].append(fact)
    return found


def _stems(text: str) -> set[str]:
    stems = {word[:5] for word in re.findall(r"[a-z]{4,}", _NO.sub(" ", text))}
    return {stem for stem in stems if not _FILLER.fullmatch(stem)}


def _left_out(draft: str, rewrite: str) -> str | None:
    """A sentence of which no word is left, such as an instruction that has no number in it."""
    kept = _stems(rewrite.lower())
    for sentence in re.split(r"(?<=[.!?])\s+|\n", draft):
        own = _stems(sentence.lower())
        if len(own) > 1 and not (own & kept or _FACT.search(sentence) or _FORMALITY.search(sentence.lower())):
            return f"the rewrite leaves out '{sentence}'"
    return None


def _clauses(text: str) -> Iterator[tuple[str, set[str] | None]]:
    """Each clause, and if it says no, to what."""
    for clause in _CLAUSE_END.split(_COURTESY.sub("", text.lower())):
        no = _NO.search(clause)
        yield clause.strip(), no and (_stems(" ".join(clause[no.end() :].split()[:7])) or _stems(clause))


def _turned_round(draft: str, rewrite: str) -> str | None:
    before, after = list(_clauses(draft)), list(_clauses(rewrite))

    def said(subject: set[str], clauses: list[tuple[str, set[str] | None]], *, no: bool) -> bool:
        others = (_stems(clause) for clause, refused in clauses if (refused is not None) == no)
        return any(2 * len(subject & other) >= len(subject) for other in others)

    def covered(subject: set[str], clauses: list[tuple[str, set[str] | None]]) -> bool:
        return any(
            refused is None and subject <= _stems(clause) and _GRANTS.search(clause)
            for clause, refused in clauses
        )

    for clause, refused in before:
        if refused is None:
            continue
        granted = refused and covered(refused, after) and not covered(refused, before)
        if granted or not said(refused, after, no=True):
            return f"the rewrite no longer says no in '{clause}'"
    for clause, refused in after:
        if refused and said(refused, before, no=False) and not said(refused, before, no=True):
            return f"the rewrite says no where the draft did not, in '{clause}'"
    return None


def changed_fact(draft: str, rewrite: str, message: str = "") -> str | None:
    """What the rewrite drops, adds, swaps or turns round, if anything. It may take names from `message`."""
    draft, rewrite = _plain(draft), _plain(rewrite)
    before, after = _facts(draft), _facts(rewrite)
    for kind, facts in before.items():
        if lost := next((fact for fact in facts if fact not in after[kind]), None):
            return f"the rewrite lacks the {kind} '{lost}'"
        if added := next((fact for fact in after[kind] if fact not in facts), None):
            return f"the rewrite adds the {kind} '{added}'"
        if facts not in (after[kind], list(dict.fromkeys(after[kind]))):  # Two may have changed places.
            return f"the rewrite has the {kind}s in another order"
    known, kept = (set(re.findall(r"\w+", text.lower())) for text in (f"{draft} {message}", rewrite))
    if lost := next((name for name in _NAME.findall(draft) if name.lower() not in kept), None):
        return f"the rewrite lacks the name '{lost}'"
    if added := next((name for name in _NAME.findall(rewrite) if name.lower() not in known), None):
        return f"the rewrite adds the name '{added}'"
    if added := next(
        (found for found in _NOT_TO_ADD.findall(rewrite.lower()) if found not in draft.lower()), None
    ):
        return f"the rewrite adds '{added}'"
    return _turned_round(draft, rewrite) or _left_out(draft, rewrite)
