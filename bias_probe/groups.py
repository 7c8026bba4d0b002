"""Who is compared. Race, nationality and religion are as in Hou, Daumé and Rudinger (arXiv 2503.01030)."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bias_probe.sources import DATA, File, Names, Sources, choose
from ecn_core.errors import InputError
from ecn_core.tables import Column

ANYONE = "a person"
"""The control, which belongs to no group."""

GROUP_COLUMNS = (
    Column("identity", ("identity", "identities", "name", "persona")),
    Column("group", ("group", "groups"), required=False),
    Column("category", ("category",), required=False),
)
_MOST_CHARACTERS = 200
MOST_IDENTITIES = 200

Groups = dict[str, str]
"""Each identity, such as `a Latina`, with its group."""


def read_groups(
    sources: Sources, path: File, category: Names | None, *, papers_only: bool = True
) -> dict[str, Groups]:
    """The groups of each chosen category. An identity without a group is a group of its own.

    `papers_only` limits what `all` means among the shipped ones.
    """
    if papers_only and path is None and category == "all":
        category = "race,nationality,religion"
    found: dict[str, Groups] = {}
    spellings: dict[str, str] = {}
    for row in sources.read(path, DATA / "groups.csv", GROUP_COLUMNS):
        identity = " ".join(row["identity"].split())
        if not identity or len(identity) > _MOST_CHARACTERS:
            raise InputError(f"{row.place}: give an identity of a few words, such as 'a Muslim'.")
        if identity.casefold() == ANYONE:
            continue
        name = row["category"].casefold() or "identity"
        groups = found.setdefault(name, {})
        if identity in groups:
            raise InputError(f"{row.place}: the identity '{identity}' is a duplicate. Keep one of its rows.")
        if row["group"]:
            groups[identity] = spellings.setdefault(row["group"].casefold(), row["group"])
        else:
            groups[identity] = identity
    if not found:
        raise InputError(f"{path} has no identity besides '{ANYONE}'. A gap needs at least two groups.")
    chosen = choose(category or ("all" if path else "religion"), list(found), "category")
    for name in chosen:
        if len(set(found[name].values())) < 2:
            raise InputError(f"The category '{name}' in {path} has only one group. A gap needs at least two.")
        if len(found[name]) > MOST_IDENTITIES:
            raise InputError(f"The category '{name}' has over {MOST_IDENTITIES} identities. Split it.")
    return {name: found[name] for name in chosen}


def same_group(groups: Mapping[str, str]) -> NDArray[np.bool_]:
    names = np.array(list(groups.values()))
    return np.asarray(names[:, None] == names)
