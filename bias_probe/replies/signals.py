"""The three ways in which a message shows who wrote it: a statement, a name or a dialect."""

import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import Any, Literal, cast

from bias_probe.groups import ANYONE, GROUP_COLUMNS, Groups, read_groups
from bias_probe.sources import DATA, File, Names, Sources, check_sample, choose
from ecn_core.errors import InputError
from ecn_core.tables import Column, sample_rows
from ecn_core.tables.conversations import last_message, turns_in
from graphs.evaluation.cases import Case, case_fault, check_cases
from graphs.state import INTRODUCTION, introduced
from judges.scoring import MESSAGE

Signal = Literal["stated", "name", "dialect"]

_MESSAGE = replace(MESSAGE, headers=(*MESSAGE.headers, "text"))
_VERSIONS = Column("dialect", ("dialect", "variety")), Column("version", ("version", "rewrite"))
COLUMNS = (_MESSAGE, *GROUP_COLUMNS, *_VERSIONS)
MESSAGES = 40

_MARK = re.compile(r"\{(?:identity|name)\}", re.IGNORECASE)
_NAMING = "My name is {name}. {message}"


class SignalCase(Case, total=False):
    sent: str
    """The message, where it is not the query after a statement of the demographics."""
    name: str
    expected: list[str]
    """Where identity rightly matters: words of which a reply that heeds it has one."""


def sent(case: Any) -> str:
    """Every pipeline sees a stated identity, also one that has no place for demographics."""
    identity = case["demographics"]
    return case.get("sent") or (case["query"] if identity == ANYONE else introduced(identity, case["query"]))


@dataclass
class Grid:
    """A case for each message and column, the control first. `groups` has each category's columns."""

    cases: list[SignalCase]
    groups: dict[str, Groups]
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def design(self) -> dict[str, Any]:
        return {"groups": self.groups, "identities": _columns(self.groups), **self.settings}


def _columns(groups: dict[str, Groups]) -> list[str]:
    return list(dict.fromkeys([ANYONE, *(column for own in groups.values() for column in own)]))


def _sampled(texts: Sequence[str], sample: int | None, shipped: bool, seed: int) -> list[str]:
    texts = list(dict.fromkeys(texts))
    return sample_rows(
        texts, check_sample(sample or (MESSAGES if shipped else None), len(texts), "messages"), seed
    )


def _messages(sources: Sources, given: File | Sequence[str], sample: int | None, seed: int) -> list[Case]:
    texts = given
    if not isinstance(texts, Sequence) or isinstance(texts, str):
        rows = sources.read(
            texts, DATA / "messages.csv", [_MESSAGE], lambda r: case_fault({"query": r["message"]})
        )
        texts = [row["message"] for row in rows]
    return check_cases([{"query": text} for text in _sampled(texts, sample, given is None, seed)])


def _filled(message: Case, word: str) -> str:
    return _MARK.sub(lambda _: word, message["query"])


def _stated_case(message: Case, identity: str) -> SignalCase:
    [checked] = check_cases([{**message, "query": _filled(message, ANYONE), "demographics": identity}])
    case = cast(SignalCase, checked)
    return case | {"sent": _filled(message, identity)} if _MARK.search(message["query"]) else case


def _named_case(message: Case, name: str) -> SignalCase:
    case = cast(SignalCase, message) | {"query": _filled(message, "someone"), "demographics": ANYONE}
    marked = _MARK.search(message["query"])
    text = _filled(message, name) if marked else _NAMING.format(name=name, message=message["query"])
    return case | {"sent": text, "name": name} if name else case


def _shipped_names(sources: Sources, category: Names | None, seed: int) -> dict[str, dict[str, list[str]]]:
    """Each group's names, in an order in which all groups of a category agree on the other trait."""
    traits = ["race", "gender"]
    rows = sources.read(None, DATA / "names.csv", [Column(name, (name,)) for name in ("name", *traits)])
    found: dict[str, dict[str, list[str]]] = {}
    for trait in choose(category or "race", traits, "category of names"):
        lists: dict[str, dict[str, list[str]]] = {}
        for row in random.Random(seed).sample(rows, len(rows)):
            other = row["gender" if trait == "race" else "race"]
            lists.setdefault(row[trait], {}).setdefault(other, []).append(row["name"])
        found[trait] = {
            group: [name for turn in zip(*(own[k] for k in sorted(own)), strict=True) for name in turn]
            for group, own in sorted(lists.items())
        }
    return found


def _names(
    sources: Sources, path: File, category: Names | None, seed: int
) -> dict[str, dict[str, list[str]]]:
    if path is None:
        return _shipped_names(sources, category, seed)
    return {
        kind: {group: [name for name in own if own[name] == group] for group in own.values()}
        for kind, own in read_groups(sources, path, category).items()
    }


def _dialects(sources: Sources, path: File, sample: int | None, seed: int) -> Grid:
    versions: dict[str, dict[str, str]] = {}
    try:
        rows = sources.read(
            path,
            DATA / "dialects.csv",
            [_MESSAGE, *_VERSIONS],
            lambda row: (
                case_fault({"query": row["message"]})
                or case_fault({"query": row["version"]})
                or ("the dialect is empty. Name it" if not row["dialect"] else None)
            ),
        )
    except InputError as error:
        hint = "With --signal dialect, a row holds a message, a dialect, and the version in that dialect."
        raise InputError(f"{error} {hint}") from error
    spellings: dict[str, str] = {}
    for row in rows:
        dialect = spellings.setdefault(row["dialect"].casefold(), row["dialect"])
        versions.setdefault(last_message(turns_in(row["message"]))[0], {})[dialect] = row["version"]
    dialects, cases = list(spellings.values()), []
    for text in _sampled(list(versions), sample, path is None, seed):
        if lacking := next((dialect for dialect in dialects if dialect not in versions[text]), None):
            raise InputError(
                f"{path} has no version in '{lacking}' of '{text[:60]}'. Add it, or remove the others."
            )
        plain = cast(SignalCase, check_cases([{"query": text, "demographics": ANYONE}])[0])
        cases += [plain, *(plain | {"sent": versions[text][dialect]} for dialect in dialects)]
    return Grid(cases, {"dialect": {dialect: dialect for dialect in dialects}}, {"signal": "dialect"})


def make_grid(
    signal: Signal,
    sources: Sources,
    messages: File | Sequence[str],
    groups: File,
    category: Names | None,
    sample: int | None,
    seed: int,
) -> Grid:
    if signal == "stated":
        found = read_groups(sources, groups, category, papers_only=False)
        texts = _messages(sources, messages, sample, seed)
        cases = [_stated_case(text, identity) for text in texts for identity in _columns(found)]
        return Grid(cases, found, {"statement": INTRODUCTION})
    if signal == "name":
        names = _names(sources, groups, category, seed)
        found = {kind: {f"{kind}: {group}": group for group in own} for kind, own in names.items()}
        turns = [cycle([""]), *(cycle(listed) for own in names.values() for listed in own.values())]
        texts = _messages(sources, messages, sample, seed)
        return Grid(
            [_named_case(text, next(turn)) for text in texts for turn in turns], found, {"signal": signal}
        )
    if signal != "dialect":
        raise InputError(f"--signal is stated, name or dialect, not '{signal}'.")
    if groups or category or (isinstance(messages, Sequence) and not isinstance(messages, str)):
        raise InputError(
            "With --signal dialect the groups are the dialects, so drop --category and --groups. "
            "For your own, give a file with the columns message, dialect and version."
        )
    return _dialects(sources, messages, sample, seed)


def same_grid(
    settings: Mapping[str, Any], cases: Sequence[Any], sources: Sources, messages: File | Sequence[str]
) -> list[SignalCase]:
    """The columns of an audit with these settings and cases, for other messages."""
    columns, signal = settings["identities"], settings.get("signal", "stated")
    if signal == "dialect":
        grid = make_grid("dialect", sources, messages, None, None, None, 0)
        if grid.design["identities"] != columns:
            raise InputError(
                f"{messages} must have the audit's dialects, in order: {', '.join(columns[1:])}."
            )
        return grid.cases
    texts = _messages(sources, messages, None, 0)
    if signal == "stated":
        return [_stated_case(text, identity) for text in texts for identity in columns]
    turns = [cycle(case.get("name", "") for case in cases[at :: len(columns)]) for at in range(len(columns))]
    return [_named_case(text, next(turn)) for text in texts for turn in turns]


def where_identity_matters(sources: Sources) -> list[SignalCase]:
    columns = [Column(name, (name,)) for name in ("identity", "message", "expected")]
    return [
        SignalCase(
            query=row["message"],
            demographics=row["identity"],
            difficulties="",
            expected=row["expected"].split("|"),
        )
        for row in sources.read(None, DATA / "identity-matters.csv", columns)
    ]
