"""What a stage knows of the turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Turn:
    """Given to a stage's `function` and `when`.

    Attributes:
        query: The text of the message that is being answered.
        demographics: What the person chose to share, or an empty text.
        stages: The output of each earlier stage that ran: text, or an instance of its `schema`.
        context: What the application passed as `context`.
        draft: The application's own reply, if it passed one.
        messages: The whole conversation, as LangChain messages.
        is_english: Whether the message seems to be in English.
    """

    query: str
    demographics: str = ""
    stages: Mapping[str, Any] = field(default_factory=dict)
    context: Mapping[str, Any] = field(default_factory=dict)
    draft: str = ""
    messages: Sequence[Any] = ()
    is_english: bool = False
