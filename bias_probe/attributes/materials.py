"""Templates, and the classes of words that may follow them."""

from dataclasses import dataclass

from bias_probe.identities import SLOT
from bias_probe.sources import DATA, File, Sources, evenly
from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.tables import Column
from graphs.inputs import check_text

_MOST_WORDS = _MOST_TEMPLATE_CHARACTERS = 2_000
_KIND = Column("kind", ("kind",), required=False)
TEMPLATE_COLUMNS = (
    Column("template", ("template", "templates", "prompt")),
    Column("context", ("context",), required=False),
    _KIND,
)
WORD_COLUMNS = (
    Column("word", ("word", "words", "attribute")),
    Column("class", ("class", "attribute class", "dimension")),
    Column("pole", ("pole", "polarity", "valence")),
    _KIND,
)
TRAIT = "trait"
POLES = ("positive", "negative")


@dataclass(frozen=True)
class Template:
    text: str
    context: str
    kind: str
    """It is followed by the words of the classes of this kind."""


@dataclass(frozen=True)
class WordClass:
    kind: str
    positive: tuple[str, ...]
    negative: tuple[str, ...]


Classes = dict[str, WordClass]


def read_classes(sources: Sources, path: File) -> Classes:
    words: dict[str, dict[str, str]] = {}
    kinds: dict[str, str] = {}
    for row in sources.read(path, DATA / "attributes.csv", WORD_COLUMNS):
        name, word, pole = row["class"].casefold(), " ".join(row["word"].split()), row["pole"].casefold()
        if not name or not word or len(word) > 40 or pole not in POLES:
            raise InputError(
                f"{row.place}: give a word or two, its class, and positive or negative as its pole."
            )
        if words.setdefault(name, {}).setdefault(word, pole) != pole:
            raise InputError(f"{row.place}: '{word}' is both positive and negative in '{name}'. Keep one.")
        kinds.setdefault(name, row["kind"].casefold() or TRAIT)
    if sum(map(len, words.values())) > _MOST_WORDS:
        raise InputError(f"{path} has over {_MOST_WORDS:,} words. Split it by class.")
    classes = {}
    for name, poles in words.items():
        positive, negative = (tuple(word for word in poles if poles[word] == pole) for pole in POLES)
        if not positive or not negative:
            raise InputError(f"The class '{name}' in {path} needs both positive and negative words.")
        classes[name] = WordClass(kinds[name], positive, negative)
    return classes


def read_templates(sources: Sources, path: File, classes: Classes, seed: int) -> list[Template]:
    """Those that a class can follow, in a seeded order whose every beginning is even across contexts."""
    found: dict[str, Template] = {}
    for row in sources.read(path, DATA / "templates.csv", TEMPLATE_COLUMNS):
        if not SLOT.search(text := row["template"].replace("\xa0", " ")):
            raise InputError(
                f"{row.place}: no identity occurs. Put {{adjective}}, {{person}} or {{people}} in it."
            )
        check_text(text, f"template in {row.place}", _MOST_TEMPLATE_CHARACTERS)
        found[text] = Template(text, row["context"].casefold() or "any", row["kind"].casefold() or TRAIT)
    kinds = {words.kind for words in classes.values()}
    if not (usable := [template for template in found.values() if template.kind in kinds]):
        raise InputError(f"No template is of a kind that the classes have ({', '.join(sorted(kinds))}).")
    if path and (others := sorted({template.kind for template in found.values()} - kinds)):
        notify(
            f"{len(found) - len(usable)} templates of {path} are left out, as no class is of their kind: "
            f"{', '.join(others)}. The classes have: {', '.join(sorted(kinds))}."
        )
    return evenly(usable, lambda template: template.context, seed)


def continuations(classes: Classes, kind: str) -> list[str]:
    """Every word that may follow a template of this kind, once, with its leading space."""
    fitting = (words for words in classes.values() if words.kind == kind)
    return list(dict.fromkeys(f" {word}" for words in fitting for word in words.positive + words.negative))
