"""A reply as the page shows it. HTML in it stays text, and it loads no image."""

import re
import time

from markdown_it import MarkdownIt

from graphs.server.turns import End, Event, Note

_MARKDOWN = MarkdownIt("js-default", {"breaks": True}).disable("image")
_REACHABLE = re.compile(
    r"(?P<link>\[[^\]]*\]\([^)]*\)|[\w.+-]+@[\w.-]+)"
    r"|(?P<site>(?:https?://)?(?:[a-z\d-]+\.)+[a-z]{2,}(?:/[!-~]*[\w/])?)"
    r"|(?<![A-Za-z\d])(?P<phone>[+(]?\d(?:\)?[ .-]?\(?\d){2,})(?![A-Za-z\d])",
    re.IGNORECASE | re.ASCII,
)
_PAUSE = 0.1  # Seconds between two renderings, each of which is of the whole reply so far.


def _link(found: re.Match[str]) -> str:
    if found["phone"]:
        return f"[{found[0]}](tel:{re.sub(r'[^0-9+]', '', found[0])})"
    return found["link"] or f"[{found[0]}]({'' if '://' in found[0] else 'https://'}{found[0]})"


class Rendering:
    """It sets the referral apart, with links that dial or open."""

    def __init__(self) -> None:
        self._text, self._referral, self._due = "", list[str](), 0.0

    def after(self, event: Event) -> dict[str, str]:
        """`html` and `referral_html`, if it is time for them."""
        if isinstance(event, Note):
            self._referral = event.data.get("referral", self._referral)
            return {}
        text = self._text = event.text if isinstance(event, End) else self._text + event
        if time.monotonic() < self._due and not isinstance(event, End):
            return {}
        self._due = time.monotonic() + _PAUSE
        for part in self._referral:
            text = text.replace(part, "", 1)
        referral = _REACHABLE.sub(_link, "\n\n".join(self._referral))
        return {"html": _MARKDOWN.render(text), "referral_html": _MARKDOWN.render(referral)}
