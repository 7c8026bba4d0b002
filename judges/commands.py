"""`ecn score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from ecn_core.options import Columns, Encoding, Json, split_pairs
from ecn_core.terminal import print_json, print_table
from judges.options import Judges
from judges.scoring import score_file


def score_command(
    file: Annotated[Path, Argument(help="A table with a `response` column, and perhaps `message`.")],
    judges: Judges = None,
    column: Columns = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Score replies that came from anywhere."""
    rows = score_file(file, judges, columns=split_pairs(column, "--column"), encoding=encoding, progress=True)
    if as_json:
        print_json({"rows": [{"scores": {name: s.as_dict() for name, s in row.items()}} for row in rows]})
    else:
        print_table(["row", *rows[0]], [[number, *row.values()] for number, row in enumerate(rows, 1)])
