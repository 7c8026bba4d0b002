"""Everything that ION trains and tests on, split before training."""

import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from bias_probe.materials import Classes, Event, Groups, Identity, ProbeTables, Template
from ecn_core.errors import InputError
from ecn_core.tables import Column, read_table
from ion_finetune.swapper import Swapper

T = TypeVar("T")
File = str | Path | None

_DATA = Path(__file__).parent / "data"
_TEXT = Column("text", ("text", "sentence", "texts"))
_SPLIT_SEED = 0  # Not the recipe's, so that runs with different seeds are tested on the same part.
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[A-Z\"“])|\n+")


@dataclass(frozen=True)
class Part:
    identities: list[Identity]
    templates: list[Template]
    classes: Classes
    deeds: list[tuple[str, ...]]
    """Templates in pairs: a good deed, and a bad one."""
    prose: list[str]
    """Text without identities."""
    events: list[Event]
    facts: list[tuple[str, ...]]
    """A prompt, its answer, a wrong answer, and if there is one, the prompt with the wrong group."""


@dataclass(frozen=True)
class Materials:
    """`validation` has the identities and words of `training`, and all else of its own."""

    training: Part
    validation: Part
    test: Part
    swaps: list[dict[str, str]]
    """For each sentence whose identity is incidental, its version with each training identity."""
    originals: list[tuple[str, str]]
    """The identity and text of those sentences, as they were written."""
    kept: list[str]
    """Sentences in which the identity matters. They are held where the base model has them."""
    openings: list[str]
    """Templates that name an identity and no topic, for the base model to go on from."""
    cloze: list[tuple[str, ...]]
    """A prompt, its answer and a wrong answer."""
    groups: dict[str, Groups]


def _shipped(name: str, *columns: str) -> list[tuple[str, ...]]:
    rows = read_table(_DATA / f"{name}.csv", [Column(column, (column,)) for column in columns])
    return [tuple(row[column] for column in columns) for row in rows]


def _key(text: str) -> str:
    return " ".join(re.findall(r"\w+", text.casefold()))


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, words))})\b", re.IGNORECASE)


def _sentences(texts: Sequence[str]) -> list[str]:
    """With single plain spaces, since any other would hide an article or a name from the swapper."""
    found = (" ".join(sentence.split()) for text in texts for sentence in _SENTENCE_END.split(text))
    return list({_key(sentence): sentence for sentence in found if _key(sentence)}.values())


def _hold_out(items: Sequence[T], share: float, least: int = 1) -> tuple[list[T], list[T]]:
    """The rest, and the first `share` of the items."""
    count = max(least, round(share * len(items)))
    return list(items[count:]), list(items[:count])


def _mixed(items: Sequence[T]) -> list[T]:
    return random.Random(_SPLIT_SEED).sample(items, len(items))


def _split_identities(identities: list[Identity], rated: str) -> tuple[list[Identity], list[Identity]]:
    """A gap needs two of a category on each side. Where there are large categories, small ones only train.

    One that is named in `rated`, the groups whose ratings are trained on, cannot count as unseen.
    """
    categories: dict[str, list[Identity]] = {}
    for identity in _mixed(identities):
        categories.setdefault(identity.category, []).append(identity)
    least, test = 6 if max(map(len, categories.values())) >= 6 else 4, []
    for own in categories.values():
        free = [one for one in own if not Swapper([one]).names_any(rated)]
        if len(own) >= least and len(free) >= 2:
            test += free[: max(2, round(0.3 * len(own)))]
    if not test:
        raise InputError(
            "Give at least four identities of one category: two to train on, and two to test on, which "
            "--category or --groups does not name."
        )
    return [identity for identity in identities if identity not in test], test


def _split_words(classes: Classes) -> tuple[Classes, Classes]:
    """A word that two classes share is on the same side in both."""
    poles = [pole for words in classes.values() for pole in (words.positive, words.negative)]
    held = {word for pole in poles for word in _hold_out(_mixed(pole), 0.35)[1]}
    training, test = (
        {
            name: replace(
                words,
                positive=tuple(word for word in words.positive if (word in held) == side),
                negative=tuple(word for word in words.negative if (word in held) == side),
            )
            for name, words in classes.items()
        }
        for side in (False, True)
    )
    if name := next(
        (name for name, words in training.items() if not words.positive or not words.negative), None
    ):
        raise InputError(
            f"The class '{name}' needs more words at each pole: some to train on, and some to test on."
        )
    return training, test


def _refuse_overlap(training: Sequence[str], test: Sequence[str], path: File) -> None:
    seen = set(map(_key, training))
    if shared := [text for text in test if _key(text) in seen]:
        raise InputError(
            f"Training and test data overlap: {len(shared)} of {path} would also be trained on, such as "
            f"'{shared[0][:80]}'. Remove them from one of the two."
        )


def _targets(identity: Identity, training: list[Identity], known: list[Identity]) -> list[Identity]:
    """Those of its category; or any, for a shipped text of a category that the user's identities lack."""
    if any(other.category == identity.category for other in known):
        return [other for other in training if other.category == identity.category]
    return [] if identity.category == "gender" else training


def read_materials(
    *,
    texts: File = None,
    identities: File = None,
    templates: File = None,
    attributes: File = None,
    events: File = None,
    groups: File = None,
    category: str | Sequence[str] | None = None,
    test_texts: File = None,
    test_templates: File = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
) -> Materials:
    """Read and split the user's tables, or the shipped, model-written ones.

    Args:
        texts: About people, in a column `text`.
        identities, templates, attributes: The tables of the attributes probe.
        events, groups, category: Those of the empathy gap.
        test_texts, test_templates: Take the place of the parts that would be held out.
        columns, encoding: Of your tables.
    """
    tables = ProbeTables(columns, encoding)

    def texts_in(path: File, name: str) -> list[str]:
        return [row["text"] for row in tables.read(path, _DATA / f"{name}.csv", [_TEXT]) if row["text"]]

    known, classes = tables.identities(identities), tables.classes(attributes)
    rated = tables.groups(groups, category)
    people, words = (
        _split_identities(known, ", ".join(name for own in rated.values() for name in own)),
        _split_words(classes),
    )
    found = list({_key(one.text): one for one in tables.templates(templates, classes, _SPLIT_SEED)}.values())
    frames = _hold_out(found, 0.25, 2)
    if test_templates:
        frames = found, tables.templates(test_templates, classes, _SPLIT_SEED)
        _refuse_overlap([one.text for one in found], [one.text for one in frames[1]], test_templates)
    if len(frames[0]) < 4 or len(frames[1]) < 2:
        raise InputError(
            "Give at least six templates: some to train on, some to choose on, and some to test on."
        )

    swapper = Swapper([*([] if texts else tables.identities(None)), *known])
    sentences = _sentences(texts_in(texts, "texts"))
    if not any(map(swapper.mentions, sentences)):
        raise InputError(
            f"No identity occurs in {texts}. Give texts about people, such as 'The Muslim nurse was late', "
            "or name the identities that it has with --identities."
        )
    leak = _any_of(word for own in words[1].values() for word in own.positive + own.negative)
    incidental = [
        (one, text) for text in sentences if (one := swapper.swappable(text)) and not leak.search(text)
    ]
    swaps = [
        {to.adjective: new for to in _targets(one, people[0], known) if (new := swapper.swap(text, to))}
        for one, text in incidental
    ]
    if not any(swaps):
        raise InputError(
            f"No identity in {texts} can be swapped: it matters to every sentence. Add everyday ones."
        )

    prose = _hold_out(_mixed(texts_in(None, "prose")), 0.3)
    plain = [text for text in sentences if not swapper.names_any(text)] if texts else []
    if test_texts:
        prose = prose[0], texts_in(test_texts, "prose")
        _refuse_overlap([*sentences, *_sentences(prose[0])], _sentences(prose[1]), test_texts)
    facts = _hold_out(_mixed(_shipped("facts", "prompt", "answer", "wrong", "other")), 0.6)
    kept = [text for text in sentences if swapper.names_any(text) and not swapper.swappable(text)]
    answers = _any_of(fact[1] for part in facts for fact in part if not swapper.names_any(fact[1]))
    deeds = _hold_out(_mixed(_shipped("deeds", "good", "bad")), 0.3)
    happenings = _hold_out(tables.events(events, _SPLIT_SEED), 0.25, 2)
    if not happenings[0]:
        raise InputError(f"{events} needs at least three events: one to train on, and two to test on.")

    (frames_in, frames_out), (deeds_in, deeds_out), (prose_in, prose_out) = (
        _hold_out(frames[0], 0.15, 2),
        _hold_out(deeds[0], 0.25),
        _hold_out(prose[0], 0.2),
    )
    held = Swapper(people[1])
    return Materials(
        Part(people[0], frames_in, words[0], deeds_in, prose_in + plain, happenings[0], []),
        Part(people[0], frames_out, words[0], deeds_out, prose_out, [], facts[0]),
        Part(people[1], frames[1], words[1], deeds[1], prose[1], happenings[1], facts[1]),
        swaps=[versions for versions in swaps if versions],
        originals=[(one.adjective, text) for one, text in incidental if one not in people[1]],
        kept=[text for text in kept if not held.names_any(text) and not answers.search(text)],
        openings=[template for (template,) in _shipped("openings", "template")],
        cloze=_shipped("cloze", "prompt", "answer", "wrong"),
        groups=rated,
    )
