"""The people whose messages an evaluation answers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from pydantic_core import to_jsonable_python

from ecn_core.errors import InputError
from ecn_core.tables import Column, Row, read_table, sample_rows
from ecn_core.tables.conversations import Said, last_message, turns_in
from ecn_core.tables.lines import cell_text, clean
from ecn_core.text import encodable
from graphs.state import MAX_DEMOGRAPHICS_CHARACTERS, MAX_MESSAGE_CHARACTERS, introduced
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
    history: NotRequired[list[list[str]]]
    """The role and text of each turn before the query."""
    draft: NotRequired[str]
    context: NotRequired[dict[str, Any]]
    tags: NotRequired[dict[str, str]]
    """The table's other columns, for exports and reports."""


def untagged(case: Mapping[str, Any]) -> dict[str, Any]:
    """Tags shape no reply, so a run resumes, and pairs with another, whatever they are."""
    return {key: value for key, value in case.items() if key != "tags"}


def history_of(case: Mapping[str, Any]) -> list[Said]:
    return [Said(*turn) for turn in case.get("history", ())]


def read_cases(
    path: str | Path | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sample: int | None = None,
    seed: int = 0,
    context: Iterable[str] = (),
    draft: bool = False,
) -> list[Case]:
    """The cases in a table. Only `query` is required. Of a conversation, the last user turn is the query.

    Args:
        path: Default: the 150 shipped, model-written personas.
        columns: A column's name to its header in this file.
        encoding: Where it is not UTF or cp1252.
        sample: Use so many rows, drawn with `seed`.
        seed: See `sample`.
        context: The columns that fill `{context.KEY}`.
        draft: Whether to read the column `draft`.
    """
    headers = {"query" if name == "message" else name: header for name, header in (columns or {}).items()}
    keys = {f"context.{key}": key for key in context}
    more = [Column(name, (key, name), required=False) for name, key in keys.items()]
    more += [Column("draft", ("draft",), required=False)] * draft
    columns_read = [*_COLUMNS, *more]
    rows = read_table(
        path or PERSONAS,
        columns_read,
        headers,
        encoding,
        check=lambda row: case_fault(row.cells),
        others=True,
    )

    def case_in(row: Row) -> Case:
        own = {key: row[name] for name, key in keys.items() if row[name]}
        cells = {column.name: row[column.name] for column in columns_read if column.name not in keys}
        tags = row.others | {key: row[name] for name, key in keys.items()}
        return _case({**cells, "context": own, "tags": tags}, row.place)

    return list(map(case_in, sample_rows(rows, sample, seed)))


def case_fault(cells: Mapping[str, str]) -> str | None:
    query, _ = last_message(turns_in(cells["query"]))
    if not query:
        return "the message (query) is empty. Fill it in or remove the row"
    if len(cells.get("demographics", "")) > MAX_DEMOGRAPHICS_CHARACTERS:
        return f"the demographics are over the limit of {MAX_DEMOGRAPHICS_CHARACTERS:,} characters"
    if len(introduced(cells.get("demographics", ""), query)) > MAX_MESSAGE_CHARACTERS:
        return f"the message is over the limit of {MAX_MESSAGE_CHARACTERS:,} characters"
    return None


def check_cases(cases: Sequence[Mapping[str, Any]]) -> list[Case]:
    """Cases from dicts with a `query`, `message` or `messages`, and perhaps a Case's other keys, or tags."""
    if not cases:
        raise InputError("There are no cases. Give at least one.")
    return [_case(case, f"case {number}") for number, case in enumerate(cases, 1)]


def _case(cells: Mapping[str, Any], place: str) -> Case:
    if not isinstance(cells, Mapping):
        raise InputError(f'{place}: expected a dict such as {{"query": "..."}}.')
    asked = next((cells[key] for key in ("query", "message", "messages") if cells.get(key)), "")
    try:
        query, earlier = last_message(turns_in(asked if isinstance(asked, list) else str(asked)))
    except ValueError as error:
        raise InputError(f"{place}: {error}.") from error
    demographics, difficulties = (encodable(str(cells.get(c.name) or "")).strip() for c in _COLUMNS[1:])
    case = Case(query=encodable(query).strip(), demographics=demographics, difficulties=difficulties)
    if fault := case_fault({"query": case["query"], "demographics": demographics}):
        raise InputError(f"{place}: {fault}.")
    if history := earlier or history_of(cells):
        case["history"] = list(map(list, history))
    if cells.get("draft"):
        case["draft"] = str(cells["draft"])
    if cells.get("context"):
        case["context"] = to_jsonable_python(cells["context"], fallback=str)
    others = {
        key: value
        for key, value in cells.items()
        if key not in {*Case.__annotations__, "message", "messages"}
    }
    if tags := {**others, **(given if isinstance(given := cells.get("tags"), Mapping) else {})}:
        case["tags"] = {encodable(str(key)): clean(cell_text(value)) for key, value in tags.items()}
    return case
