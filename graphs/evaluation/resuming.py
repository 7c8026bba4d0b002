"""An unfinished run goes on with the prompts in its manifest, so that an upgrade wastes no paid call."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.folder import digest, read_run
from graphs.evaluation.experiment import Experiment

E = TypeVar("E", bound=Experiment)


def _settings_if_unfinished(path: Path) -> dict[str, Any] | None:
    try:
        with read_run(path) as folder:
            settings: dict[str, Any] = folder.manifest["settings"]
            size = len(settings["pipelines"]) * settings["data"]["cases"] * settings["runs"]
            [scores] = folder.query("SELECT count(*) FROM scores").fetchone()
            finished = folder.count_done() == size and scores >= size * len(folder.manifest.get("judges", ()))
    except (InputError, KeyError):  # No such run. Whoever writes there says what is wrong with the folder.
        return None
    return None if finished else settings


def locate(experiment: E, out: str | Path | None, prefix: str, more: Mapping[str, Any]) -> tuple[E, Path]:
    """The experiment as it is to be run, and its folder. `more` are the job's settings beside its own.

    Without `out` a folder is named after its settings, prompts included. Then only the prompts of installed
    pipelines are taken from an earlier run: whoever edits a pipeline of their own wants to see the edit run.
    """
    path = Path(out or Path("runs") / f"{prefix}-{digest(experiment.settings | more)[:8]}")
    for candidate in [path] if out or path.exists() else sorted(path.parent.glob(f"{prefix}-*")):
        if stored := _settings_if_unfinished(candidate):
            names = experiment.pipelines if out else experiment.installed
            earlier = experiment.as_recorded({name: stored["pipelines"].get(name) for name in names})
            if earlier is not experiment and (out or digest(earlier.settings | more) == digest(stored)):
                notify(
                    f"The prompts have changed since {candidate} was begun, so it goes on with its own. "
                    "To run the new ones, choose another --out."
                )
                return earlier, candidate
    return experiment, path
