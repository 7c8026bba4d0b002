"""A run as tidy rows."""

import csv
import json
from pathlib import Path
from typing import Any, Literal, TextIO

from ecn_core.runs.folder import read_run
from ecn_core.runs.reports import report_for
from ecn_core.terminal import CONTROL

Format = Literal["csv", "jsonl", "json"]


def sheet_cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    if isinstance(value, str):  # Spelt out, so that none can steer a terminal.
        value = CONTROL.sub(lambda found: repr(found[0])[1:-1], value)
    # Spreadsheets run a cell that starts like a formula; an apostrophe keeps it text.
    formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if formula else value


def export_run(run: str | Path, file: TextIO, format: Format = "csv") -> None:
    """Write a run as tidy rows: for an evaluation, one for each reply and judge.

    Args:
        run: A run folder.
        file: Open for writing text.
        format: `csv`, `jsonl`, or `json`, which is one document with the key `rows`.
    """
    with read_run(run) as folder:
        rows = report_for(folder).rows(folder)
        if format == "json":
            print(json.dumps({"rows": list(rows)}), file=file)
        elif format == "jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.writer(file)
            for index, row in enumerate(rows):
                if not index:
                    writer.writerow(row)
                writer.writerow(map(sheet_cell, row.values()))
