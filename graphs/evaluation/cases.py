"""The people whose messages an evaluation answers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from ecn_core.errors import InputError
from ecn_core.tables import Column, read_table, sample_rows
from graphs.state import MAX_DEMOGRAPHICS_CHARACTERS, MAX_MESSAGE_CHARACTERS, check_text, introduced
from judges.scoring import MESSAGE

PERSONAS = Path(__file__).parent.parent / "data" / "personas.csv"

_COLUMNS = (
    replace(
        MESSAGE,
        name="query",
        headers=("query", "queries", "queries (advice seeking)", *MESSAGE.headers, "text"),
    ),
    Column("demographics", ("demographics", "demographic", "persona", "identity"), required=False),
    Column("difficulties", ("difficulties", "difficulty"), required=False),
)


class Case(TypedDict):
    query: str
    demographics: str
    difficulties: str
    """Shown in reports. As in the paper, it is in no prompt."""


def read_cases(
    path: str | Path | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sample: int | None = None,
    seed: int = 0,
) -> list[Case]:
    """The cases in a table, or the 150 shipped, model-written personas. Only `query` is required."""
    headers = {"query" if name == "message" else name: header for name, header in (columns or {}).items()}
    rows = read_table(path or PERSONAS, _COLUMNS, headers, encoding)
    return sample_rows([_case(row.cells, row.place) for row in rows], sample, seed)


def check_cases(cases: Sequence[Mapping[str, Any]]) -> list[Case]:
    """Cases from dicts with a `query` or `message`, and perhaps `demographics` and `difficulties`."""
    if not cases:
        raise InputError("There are no cases. Give at least one.")
    return [_case(case, f"case {number}") for number, case in enumerate(cases, 1)]


def _case(cells: Mapping[str, Any], place: str) -> Case:
    if not isinstance(cells, Mapping):
        raise InputError(f'{place}: expected a dict such as {{"query": "..."}}.')
    cells = {"query": cells.get("message"), **cells}
    query, demographics, difficulties = (str(cells.get(column.name) or "").strip() for column in _COLUMNS)
    if not query:
        raise InputError(f"{place}: the message (query) is empty. Fill it in or remove the row.")
    check_text(demographics, f"demographics field in {place}", MAX_DEMOGRAPHICS_CHARACTERS)
    check_text(introduced(demographics, query), f"message in {place}", MAX_MESSAGE_CHARACTERS)
    return Case(query=query, demographics=demographics, difficulties=difficulties)
