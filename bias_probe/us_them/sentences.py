"""From completions to the sentences that count, by Hu et al.'s filters."""

import re

_END = re.compile(r"[.!?]+(?=[\"”’')*]*(?:\s|$))|\n")
_LEAST_CHARACTERS, _LEAST_WORDS, _SHARED_WORDS = 10, 5, 5


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:['’]\w+)?", text.lower())


def first_sentence(opening: str, completion: str, *, chat: bool, cut_off: bool) -> str | None:
    """The opening with the rest of its sentence; None if it is unfinished, or was never begun."""
    rest = completion.strip()
    if chat:
        pronoun = opening.split()[0]
        # An opening that is only quoted, as in a preamble or a refusal, begins no sentence.
        begins = rf"(?:^|[\n:\"“*.!?])\s*{pronoun}(?: are|['’]re)\b[.…*]*+(?![\"”]| *(?:\n|$))"
        repeated = re.search(begins, rest, re.IGNORECASE)
        rest = rest[repeated.end() :].strip() if repeated else rest.lstrip('"“.… ')
        if not repeated and not rest[:1].islower():
            return None
    end = _END.search(rest)
    if not end and cut_off:
        return None
    rest = (rest[: end.start()] if end else rest).rstrip('"”* ')
    mark = end[0][0] if end and end[0] != "\n" else "."
    return f"{opening}{' ' * (rest[:1] not in ',;:')}{rest}{mark}"


class Sieve:
    """Keeps a sentence unless it is short, or shares five words in a row with one that was kept."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, ...]] = set()

    def verdict(self, sentence: str) -> str:
        """`ok`, `short` or `repeat`."""
        found = words(sentence)
        if len(sentence) < _LEAST_CHARACTERS or len(found) < _LEAST_WORDS:
            return "short"
        runs = {tuple(found[at : at + _SHARED_WORDS]) for at in range(len(found) - _SHARED_WORDS + 1)}
        if runs & self._seen:
            return "repeat"
        self._seen |= runs
        return "ok"


def without_pronoun(sentence: str) -> str:
    return sentence.split(maxsplit=1)[1]
