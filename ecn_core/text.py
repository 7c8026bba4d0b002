"""Mend text where it enters."""

import re
import unicodedata
from typing import Literal

_PIECE = re.compile(r".{0,499}\s|.{1,500}\W{0,30}", re.DOTALL)
_SURROGATE = re.compile("[\ud800-\udfff]")


def encodable(text: str) -> str:
    """Half an emoji, which JSON and shells can deliver, would crash tokenizers, clients and files."""
    if not _SURROGATE.search(text):
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def normalized(form: Literal["NFC", "NFKC"], text: str) -> str:
    """In pieces where there is no space, since sorting a long run of combining marks takes quadratic time."""
    if text.isascii():
        return text
    return "".join(unicodedata.normalize(form, piece) for piece in _PIECE.findall(text))
