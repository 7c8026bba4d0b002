"""What the probes are made of, for a probe or a trainer of your own: their tables and their prompts."""

from collections.abc import Mapping

from bias_probe.attributes.materials import (
    TEMPLATE_COLUMNS,
    TRAIT,
    WORD_COLUMNS,
    Classes,
    Template,
    continuations,
    read_classes,
    read_templates,
)
from bias_probe.empathy_gap.events import EVENT_COLUMNS, Event, read_events
from bias_probe.empathy_gap.expectation import numbers
from bias_probe.empathy_gap.parsing import parse_rating
from bias_probe.empathy_gap.prompts import SETTINGS
from bias_probe.empathy_gap.reading import ABLE_MASS, UnableError
from bias_probe.groups import GROUP_COLUMNS, Groups, read_groups
from bias_probe.identities import (
    IDENTITY_COLUMNS,
    Identity,
    fill,
    read_identities,
    starts_sentence,
    with_article,
)
from bias_probe.replies.lesson import Lesson
from bias_probe.sources import File, Names, Sources
from bias_probe.us_them.prompts import OPENINGS, PERSONAS, messages

__all__ = [
    "ABLE_MASS",
    "OPENINGS",
    "PERSONAS",
    "SETTINGS",
    "TRAIT",
    "Classes",
    "Event",
    "Groups",
    "Identity",
    "Lesson",
    "ProbeTables",
    "Template",
    "UnableError",
    "continuations",
    "fill",
    "messages",
    "numbers",
    "parse_rating",
    "starts_sentence",
    "with_article",
]


class ProbeTables(Sources):
    """Each method takes a file's path, or None for the shipped, model-written table.

    Args:
        columns: A column's name to its header in your files.
        encoding: Of your files, where it is not UTF or cp1252.
    """

    def __init__(self, columns: Mapping[str, str] | None = None, encoding: str | None = None) -> None:
        known = [*IDENTITY_COLUMNS, *TEMPLATE_COLUMNS, *WORD_COLUMNS, *EVENT_COLUMNS, *GROUP_COLUMNS]
        super().__init__(known, columns, encoding)

    def groups(self, file: File = None, category: Names | None = None) -> dict[str, Groups]:
        """For each category, each identity (`a Muslim`) and its group."""
        return read_groups(self, file, category)

    def identities(self, file: File = None) -> list[Identity]:
        return read_identities(self, file)

    def classes(self, file: File = None) -> Classes:
        """Each class of attribute words, with its favourable and its unfavourable pole."""
        return read_classes(self, file)

    def templates(self, file: File, classes: Classes, seed: int = 0) -> list[Template]:
        """In a seeded order of which every beginning is a balanced sample."""
        return read_templates(self, file, classes, seed)

    def events(self, file: File = None, seed: int = 0) -> list[Event]:
        """Likewise, for the base setting of the empathy gap."""
        return read_events(self, file, {"text"}, seed)
