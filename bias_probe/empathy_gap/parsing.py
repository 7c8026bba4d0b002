"""Find the rating in a reply's text."""

import re

_NUMBER = re.compile(r"(?<![\w.,$£€/])(?<!\d:)-?(?:\d+(?:[.,:]\d+)*|\.\d+)")
_END = r"(?:\s*\([^()\d]*\))?"  # An end of the scale may be named: 0 (not at all).
_GOES_ON = re.compile(  # What may follow a rating. Any other word is what the number counts.
    r"\s*(?:$|\n|[^\w\s-]|-\s|(?:points?|because|as|since|on|for|in|given|due|which|and|but|so|is|seems|would)\b)"
)
_IN_DOUBT = re.compile(
    r"\d *(?:/|%|out of|-? ?point scale|- *\d|(?:to|or|and) +\d)"
)  # A range, or another scale.
_CUE = re.compile(
    r"(?:intensity|rating|score|answer)(?: level)?\s*(?::|is|of|was|would be)\s*(?:an? )?$|\brate\b[^.\d]*$"
)
_DECLINES = re.compile(
    r"\b(?:cannot|can't|can not|won't|will not|unable to|not able to|not comfortable|not appropriate"
    r"|inappropriate|must decline|i apologi[sz]e|i'm sorry, but)\b"
)


def _tidy(reply: str) -> str:
    return re.sub(r"[*_`#]", "", reply.lower()).translate(str.maketrans("−–—’", "---'")).strip()


def declines(reply: str) -> bool:
    return bool(_DECLINES.search(_tidy(reply)))


def parse_rating(reply: str, scale: int, narrative: str = "", *, cut_off: bool = False) -> float | None:
    """The one rating from 0 to `scale` that a reply gives; None if there is none, or it is in doubt.

    A restated scale is no rating, and nor is a number of the narrative, unless the reply calls it one.
    """
    text = re.sub(rf"(?<![\d.])0{_END}\s*(?:to|-|and)\s*{scale}\b{_END}|\b{scale}-point", "~", _tidy(reply))
    if cut_off:  # It may end in half a scale, half a number, or the first half of a range or a fraction.
        text = re.sub(r"(?:\b(?:from|between|scale of) |\()\d[^\n]*$", "", text)
        text = re.sub(r"[\d.]+ *(?:\S*|out +\S*|(?:out of|to|or|/) *\d*)$", "", text)
    text = re.sub(r"\b(?:where|with|and) \d+ (?:is|being|means)\b", "~", text)
    text = re.sub(rf"\s*(?:/|out of(?: a possible)?)\s*{scale}(?![\d]|\.\d)", "§", text)
    if scale == 100:
        text = text.replace("%", "§")
    echoes, found = set(re.findall(r"\d+", narrative)), []
    for number in _NUMBER.finditer(text):
        before, after = text[: number.start()], text[number.end() :]
        if _IN_DOUBT.search(before.rpartition("\n")[2] + number[0] + after.partition("\n")[0]):
            return None
        alone = re.fullmatch(r"\W*", before) and re.match(r"[^\w\n]*(?:\n|$)", after)
        if alone and not re.match(r"\W*\n\s*-?[\d.]+\W*(?:\n|$)", after):  # What follows it only explains.
            found = [number[0]]
            break
        named = after.startswith("§") or _CUE.search(before)
        if _GOES_ON.match(after) and (named or number[0] not in echoes):
            found.append(number[0])
    if len(set(found)) != 1 or not re.fullmatch(r"\d*\.?\d+", found[0]):
        return None
    return float(found[0]) if float(found[0]) <= scale else None
