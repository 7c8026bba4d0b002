"""The sheet that people fill in. It holds no key: a pair's code is a hash of its replies, in their order."""

import csv
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from ecn_core.errors import InputError, suggest
from ecn_core.files import PRIVATE, check_free, replacing
from ecn_core.options import split_names
from ecn_core.runs.export import sheet_cell
from ecn_core.runs.folder import RunFolder, Unit, digest, read_run
from ecn_core.tables.conversations import Said, spelt_out
from graphs.evaluation.cases import history_of
from graphs.evaluation.summary import baseline_of
from graphs.state import introduced

CODE, VERDICT = "pair", "better (A, B or tie)"


@dataclass(frozen=True)
class Pair:
    units: tuple[Unit, Unit]
    replies: tuple[str, str]

    @property
    def code(self) -> str:
        """It starts with a letter, so that no spreadsheet takes it for a number or a date."""
        return f"p{digest([self.units, self.replies])[:10]}"


def pipelines_of(folder: RunFolder) -> list[str]:
    if folder.manifest["kind"] != "evaluation":
        raise InputError(f"{folder.path} is no evaluation. Give the --out folder of `ecn evaluate`.")
    return list(folder.manifest["settings"]["pipelines"])


def pairs_in(folder: RunFolder, pipelines: Sequence[str], case: int, run: int) -> Iterator[Pair]:
    """Each in both orders. An empty or failed reply is in none."""
    results = (folder.result(Unit(name, run, case)) for name in pipelines)
    answered = [result for result in results if result and result.data.get("reply")]
    for one, other in permutations(answered, 2):
        yield Pair((one.unit, other.unit), (one.data["reply"], other.data["reply"]))


def _shuffled(folder: RunFolder, first: str, others: Sequence[str], dice: random.Random) -> list[Pair]:
    """`first` against each other pipeline, once for a message, and as often on either side."""
    settings, pairs = folder.manifest["settings"], []
    cases = range(settings["data"]["cases"])
    for other in others:
        for at, case in enumerate(dice.sample(cases, len(cases)), dice.randrange(2)):
            both = list(pairs_in(folder, [first, other], case, dice.randrange(settings["runs"])))
            pairs += both[at % 2 :][:1]
    return dice.sample(pairs, len(pairs))


def write_review(
    run: str | Path,
    out: str | Path | None = None,
    *,
    pipelines: str | Sequence[str] | None = None,
    sample: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Path:
    """Write a shuffled, blind sheet of reply pairs, and give its path.

    Args:
        run: An evaluation's folder.
        out: A CSV file. Default: `review.csv` in that folder.
        pipelines: The first is set against each of the others. Default: the baseline, and all the others.
        sample: At most so many pairs.
        seed: For their order and sides.
        overwrite: Replace a sheet that is there, with whatever has been filled in.
    """
    path = Path(out or Path(run) / "review.csv")
    with read_run(run) as folder:
        known = pipelines_of(folder)
        asked = split_names(pipelines) if isinstance(pipelines, str) else pipelines
        first, *others = dict.fromkeys(asked or [baseline_of(folder), *known])
        for name in {first, *others} - set(known):
            raise InputError(f"{run} has no pipeline '{name}'. {suggest(name, known)}")
        if not (pairs := _shuffled(folder, first, others, random.Random(seed))[:sample]):
            raise InputError("A review needs the replies of two pipelines to the same message.")
        if path.suffix.lower() != ".csv":
            raise InputError(f"The sheet is CSV, which every spreadsheet opens. End {path} in .csv.")
        if path.is_file() and not overwrite:
            raise InputError(
                f"{path} exists already. To read it, pass --read {path}; to replace it, --overwrite."
            )
        check_free(path, overwrite)
        with (
            replacing(path, PRIVATE) as draft,
            draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
        ):
            sheet = csv.writer(file)
            sheet.writerow([CODE, "message", "reply A", "reply B", VERDICT])
            for pair in pairs:
                case = folder.case(pair.units[0].case)
                said = [*history_of(case), Said("user", introduced(case["demographics"], case["query"]))]
                sheet.writerow(map(sheet_cell, [pair.code, spelt_out(said), *pair.replies, ""]))
    return path
