"""A run folder: `manifest.json`, and `run.sqlite`, which is written as calls finish."""

import hashlib
import json
import math
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from ecn_core.errors import EcnError, InputError, check_format
from ecn_core.files import PRIVATE, write_text
from ecn_core.notices import notify

FORMAT = 1
FAILED = "failed"
"""The one outcome that a resumed job tries again."""
PENDING = "pending"
"""What a report calls a unit that has no result."""

_SCHEMA = """
CREATE TABLE IF NOT EXISTS cases (id INTEGER PRIMARY KEY, data TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS calls (arm TEXT, run INTEGER, case_id INTEGER, step TEXT, data TEXT NOT NULL,
    PRIMARY KEY (arm, run, case_id, step));
CREATE TABLE IF NOT EXISTS results (arm TEXT, run INTEGER, case_id INTEGER, outcome TEXT NOT NULL,
    data TEXT NOT NULL, PRIMARY KEY (arm, run, case_id));
CREATE TABLE IF NOT EXISTS scores (judge TEXT, arm TEXT, run INTEGER, case_id INTEGER, value REAL,
    data TEXT NOT NULL, PRIMARY KEY (judge, arm, run, case_id));
"""
_LATER_KEYS = {"address"}  # A folder from before they were recorded resumes without them.
_UNIT = "arm = ? AND run = ? AND case_id = ?"


class Unit(NamedTuple):
    """One sample of one case under one arm, such as a pipeline. Runs and cases count from 0."""

    arm: str
    run: int
    case: int


class Result(NamedTuple):
    """How a unit ended, such as `ok` or `refused`, and whatever JSON the job keeps of it."""

    unit: Unit
    outcome: str
    data: dict[str, Any]


def _set_only(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _set_only(item) for key, item in value.items() if item is not None}
    return list(map(_set_only, value)) if isinstance(value, list | tuple) else value


def digest(value: Any) -> str:
    """Keys that are None do not count, so that a later release's new, unset settings change no hash."""
    return hashlib.sha256(json.dumps(_set_only(value), sort_keys=True).encode()).hexdigest()[:16]


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in {**old, **new} if key in old or key not in _LATER_KEYS):
            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif old != new:
        yield f"{path} was {json.dumps(old)[:60]} and is now {json.dumps(new)[:60]}"


class RunFolder:
    """A job's manifest and records. Where a method takes an `arm` or a `judge`, None means all."""

    def __init__(self, path: Path, manifest: dict[str, Any], database: sqlite3.Connection) -> None:
        self.path, self.manifest, self._database = path, manifest, database

    def note(self, **fields: Any) -> None:
        """Add to the manifest."""
        self.manifest |= fields
        write_text(self.path / "manifest.json", json.dumps(self.manifest, indent=2) + "\n", PRIVATE)

    def pin(self, field: str, value: Any) -> None:
        """Record something that shapes the results. If it is on record already, it must be the same."""
        self.check(field, value)
        if field not in self.manifest:
            self.note(**{field: json.loads(json.dumps(value))})

    def check(self, field: str, value: Any) -> None:
        """Refuse a value other than the one on record."""
        value = json.loads(json.dumps(value))
        if changes := list(_differences(self.manifest.get(field, value), value, field)):
            raise InputError(
                f"{self.path} holds a run with other settings or data: {'; '.join(changes[:3])}. "
                "Repeat the original command to resume it, or choose another --out."
            )

    def _query(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self._database.execute(sql, values)

    def _select(self, columns: str, table: str, order: str = "", **equal: str | None) -> sqlite3.Cursor:
        """The rows with these values. None is any."""
        wanted = {column: value for column, value in equal.items() if value is not None}
        where = " AND ".join(f"{column} = ?" for column in wanted) or "1"
        return self._query(f"SELECT {columns} FROM {table} WHERE {where} {order}", *wanted.values())

    def _write(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        with self._database:
            self._database.executemany(sql, rows)

    def save_cases(self, cases: Iterable[Any]) -> None:
        self._write("INSERT OR REPLACE INTO cases VALUES (?, ?)", enumerate(map(json.dumps, cases)))

    def each_case(self) -> Iterator[Any]:
        return (json.loads(data) for (data,) in self._query("SELECT data FROM cases ORDER BY id"))

    def cases(self) -> list[Any]:
        return list(self.each_case())

    def case(self, index: int) -> Any:
        return json.loads(self._query("SELECT data FROM cases WHERE id = ?", index).fetchone()[0])

    def save_call(self, unit: Unit, step: str, data: dict[str, Any]) -> None:
        self._write("INSERT OR REPLACE INTO calls VALUES (?, ?, ?, ?, ?)", [(*unit, step, json.dumps(data))])

    def calls(self, unit: Unit) -> dict[str, dict[str, Any]]:
        """The saved calls of a unit by step, in the order in which they were made."""
        rows = self._query(f"SELECT step, data FROM calls WHERE {_UNIT} ORDER BY rowid", *unit)
        return {step: json.loads(data) for step, data in rows}

    def all_calls(self, arm: str | None = None) -> Iterator[dict[str, Any]]:
        return (json.loads(data) for (data,) in self._select("data", "calls", arm=arm))

    def arms_with_calls(self) -> list[str]:
        return [arm for (arm,) in self._select("DISTINCT arm", "calls")]

    def placed_calls(self) -> Iterator[tuple[Unit, str, dict[str, Any]]]:
        """Every call with its unit and step."""
        rows = self._select("arm, run, case_id, step, data", "calls", "ORDER BY rowid")
        return ((Unit(*unit), step, json.loads(data)) for *unit, step, data in rows)

    def save_results(self, results: Iterable[Result]) -> None:
        rows = ((*result.unit, result.outcome, json.dumps(result.data)) for result in results)
        self._write("INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?)", rows)

    def result(self, unit: Unit) -> Result | None:
        row = self._query(f"SELECT outcome, data FROM results WHERE {_UNIT}", *unit).fetchone()
        return Result(unit, row[0], json.loads(row[1])) if row else None

    def results(self, arm: str | None = None, cases: float = math.inf) -> Iterator[Result]:
        """Those of the first so many cases, in the order of their units."""
        rows = self._select("arm, run, case_id, outcome, data", "results", "ORDER BY 1, 2, 3", arm=arm)
        return (
            Result(Unit(*unit), outcome, json.loads(data)) for *unit, outcome, data in rows if unit[2] < cases
        )

    def outcomes(self, arm: str | None = None) -> Counter[str]:
        """How many results ended in each way."""
        return Counter(dict(self._select("outcome, count(*)", "results", "GROUP BY 1", arm=arm).fetchall()))

    def is_done(self, unit: Unit) -> bool:
        result = self.result(unit)
        return result is not None and result.outcome != FAILED

    def count_done(self) -> int:
        return int(self._query("SELECT count(*) FROM results WHERE outcome != ?", FAILED).fetchone()[0])

    def save_scores(self, judge: str, scores: Iterable[tuple[Unit, dict[str, Any]]]) -> None:
        rows = ((judge, *unit, score["value"], json.dumps(score)) for unit, score in scores)
        self._write("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?, ?, ?)", rows)

    def score(self, judge: str, unit: Unit) -> dict[str, Any] | None:
        row = self._query(f"SELECT data FROM scores WHERE judge = ? AND {_UNIT}", judge, *unit).fetchone()
        return json.loads(row[0]) if row else None

    def values(self, judge: str, arm: str) -> Iterator[tuple[Unit, str, float | None]]:
        """Each scored unit, its outcome and its score's value."""
        both = "scores JOIN results USING (arm, run, case_id)"
        rows = self._select("arm, run, case_id, outcome, value", both, judge=judge, arm=arm)
        return ((Unit(*unit), outcome, value) for *unit, outcome, value in rows)

    def count_scores(self, judge: str | None = None) -> int:
        return int(self._select("count(*)", "scores", judge=judge).fetchone()[0])

    def unscored_reasons(self) -> list[tuple[str, str, str, int]]:
        """Judge, arm, reason and count."""
        sql = """SELECT judge, arm, json_extract(data, '$.reason'), count(*) FROM scores
            WHERE value IS NULL GROUP BY 1, 2, 3"""
        return self._query(sql).fetchall()

    def rename_scores(self, judge: str, name: str) -> None:
        self._write("UPDATE OR REPLACE scores SET judge = ? WHERE judge = ?", [(name, judge)])


class _Scratch(RunFolder):
    def note(self, **fields: Any) -> None:
        self.manifest |= fields


@contextmanager
def scratch_run(kind: str, settings: dict[str, Any]) -> Iterator[RunFolder]:
    """A run that nothing outlives: SQLite's temporary database has no name on the disk."""
    with closing(sqlite3.connect("", check_same_thread=False)) as database:
        database.executescript(_SCHEMA)
        yield _Scratch(Path(), {"kind": kind, "settings": settings}, database)


def _damaged(file: Path, cause: object) -> InputError:
    return InputError(
        f"{file} is damaged or incomplete ({cause}). Restore it from a copy; or move {file.parent} away, "
        "or choose another --out, and run the job anew."
    )


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Each kind of run has a manifest of its own shape, so what one lacks shows only as it is read."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, json.JSONDecodeError) as error:
        raise _damaged(path / "manifest.json", f"{type(error).__name__}: {error}") from error


def read_manifest(path: Path) -> dict[str, Any]:
    try:
        manifest = dict(json.loads((path / "manifest.json").read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError, RecursionError):
        manifest = {}
    check_format(path, manifest.get("format", FORMAT), FORMAT)
    if "format" in manifest and isinstance(manifest.get("kind"), str):
        return manifest
    if (path / "run.sqlite").exists():
        raise _damaged(path / "manifest.json", "it names no format and kind")
    raise InputError(
        f"{path} is not a run folder: it has no readable manifest.json. Give a job's --out folder."
    )


@contextmanager
def read_run(path: str | Path) -> Iterator[RunFolder]:
    """A run folder as it stands now, even while a job writes to it. Use it in a `with` block.

    Args:
        path: A job's `out`.
    """
    path = Path(path)
    manifest = read_manifest(path)
    try:
        address = f"{(path / 'run.sqlite').resolve().as_uri()}?mode=ro"
        with closing(sqlite3.connect(address, uri=True, check_same_thread=False)) as database:
            database.execute("BEGIN")
            database.execute("SELECT 1 FROM results LIMIT 1")
            with _reading(path):
                yield RunFolder(path, manifest, database)
    except sqlite3.Error as error:
        raise _damaged(path / "run.sqlite", error) from error


def _manifest_for(path: Path, kind: str) -> dict[str, Any]:
    if (path / "manifest.json").exists():
        manifest = read_manifest(path)
        if manifest["kind"] != kind:
            raise InputError(f"{path} holds a run of the kind '{manifest['kind']}'. Choose another --out.")
        return manifest
    if (path / "run.sqlite").exists():
        raise InputError(f"{path} has a run.sqlite but no manifest.json. Restore it or choose another --out.")
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return {"format": FORMAT, "kind": kind, "created": created, "release": version("empathy-cascade")}


@contextmanager
def locked(path: Path) -> Iterator[None]:
    try:
        lock = FileLock(path / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise InputError(f"Another process is using {path}. Wait for it, or choose another --out.") from error
    with lock:
        yield


@contextmanager
def write_run(path: str | Path, kind: str, settings: dict[str, Any] | None) -> Iterator[RunFolder]:
    """Start a run, or resume one that has these `settings`. With None, reopen one whatever it has."""
    path = Path(path)
    if settings is None:
        read_manifest(path)
    if path.is_file():
        raise InputError(f"{path} is a file. Give --out a folder.")
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)  # It holds people's messages.
        with locked(path):
            manifest = _manifest_for(path, kind)
            if not (path / "manifest.json").exists():
                write_text(path / "manifest.json", json.dumps(manifest), PRIVATE)
            (path / "run.sqlite").touch(PRIVATE)
            with closing(sqlite3.connect(path / "run.sqlite", check_same_thread=False)) as database:
                folder = RunFolder(path, manifest, database)
                if settings is not None:
                    folder.pin("settings", settings)
                # A commit to the log survives a killed process without waiting for the disk.
                database.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; {_SCHEMA}")
                try:
                    with _reading(path) if settings is None else nullcontext():
                        yield folder
                except (KeyboardInterrupt, EcnError) as stop:
                    if not isinstance(stop, InputError):
                        notify(f"Finished calls are saved in {path}. Run the same command again to resume.")
                    raise
                finally:
                    with suppress(sqlite3.Error):  # Back to one file, which opens on a read-only disk.
                        database.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE")
    except (sqlite3.Error, OSError) as error:
        if type(error) is sqlite3.DatabaseError:
            raise _damaged(path / "run.sqlite", error) from error
        raise EcnError(
            f"Cannot write to {path}: {error}. What was saved is whole. "
            "Free some disk space or mend the permissions, then run the same command again."
        ) from error
