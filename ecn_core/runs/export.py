"""A run as tidy rows."""

import csv
import json
from pathlib import Path
from typing import Any, Literal, TextIO

from ecn_core.runs.folder import read_run
from ecn_core.runs.kinds import reader_for

Format = Literal["csv", "jsonl", "json"]


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    # Spreadsheets run a cell that starts like a formula; an apostrophe keeps it text.
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def export_run(run: str | Path, file: TextIO, format: Format = "csv") -> None:
    """Write one row for each reply and judge. `json` is one document with the key `rows`."""
    with read_run(run) as folder:
        rows = reader_for(folder).rows(folder)
        if format == "json":
            print(json.dumps({"rows": list(rows)}), file=file)
        elif format == "jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.writer(file)
            for index, row in enumerate(rows):
                if not index:
                    writer.writerow(row)
                writer.writerow(map(_cell, row.values()))
