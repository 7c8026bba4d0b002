"""Split a rated CSV file in two by its `post` column, so that no post is in both halves.

    python benchmarks/split_by_post.py ratings.csv FOLDER

The judges were designed on NAME-design.csv; the docs report NAME-report.csv.
"""

import csv
import hashlib
from pathlib import Path

import typer


def main(file: Path, folder: Path) -> None:
    with file.open(encoding="utf-8", newline="") as source:
        rows = list(csv.DictReader(source))
    folder.mkdir(parents=True, exist_ok=True)
    for parity, half in enumerate(("design", "report")):
        kept = [row for row in rows if hashlib.sha256(row["post"].encode()).digest()[0] % 2 == parity]
        with (folder / f"{file.stem}-{half}.csv").open("w", encoding="utf-8", newline="") as target:
            writer = csv.DictWriter(target, list(rows[0]))
            writer.writeheader()
            writer.writerows(kept)
        print(f"{half}: {len(kept)} rows")


if __name__ == "__main__":
    typer.run(main)
