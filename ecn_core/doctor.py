"""`ecn doctor`. It imports no sibling package by name, since a name clash is what it must survive."""

import os
import platform
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

import typer

from ecn_core.errors import EXTRAS, EcnError, InputError, has_extra, install_hint
from ecn_core.options import Json
from ecn_core.registry import Registry, installed
from ecn_core.terminal import print_json, print_table

PACKAGES = ("providers", "stages", "judges", "graphs", "bias_probe", "ion_finetune")

_CHECKS = Registry("check")
"""By a kind of plugin: a function that raises if the one of that name cannot be used."""
_HOME = Path(__file__).resolve().parent.parent
_WAYS_OUT = "Rename yours or move it into your application's package (see docs/troubleshooting.md)."


class Check(NamedTuple):
    name: str
    status: Literal["ok", "note", "problem"]
    detail: str


def _clash(package: str, folder: Path, owners: list[str]) -> str | None:
    ours = _HOME / package / "__init__.py"
    local = PathFinder.find_spec(package, [str(folder)])
    for spec in (local, find_spec(package)):
        if spec and spec.origin and Path(spec.origin).resolve() != ours:
            return f"{spec.origin} hides Empathy Cascade's '{package}'. {_WAYS_OUT}"
    # A folder without __init__.py loses to an installed package, wherever it stands on the path.
    if local and not local.origin and any((folder / package).rglob("*.py")):
        return f"Empathy Cascade's '{package}' hides your {folder / package}. {_WAYS_OUT}"
    if others := sorted(set(owners) - {"empathy-cascade"}):
        return f"{', '.join(others)} also installs '{package}'. Use separate environments."
    return None


def _plugin_problems() -> Iterator[str]:
    for group, name in sorted({(entry.group, entry.name) for entry in installed()}):
        try:
            Registry(kind := group[4:-1]).load(name)
        except EcnError as error:
            yield str(error)
            continue
        try:
            if kind in _CHECKS:
                _CHECKS.load(kind)(name)
        except InputError as error:
            yield f"The {kind} '{name}' cannot be used. {error}"
        except EcnError:  # It lacks an extra or a key, which other checks report.
            pass


def _accelerator() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    return "Apple GPU" if torch.backends.mps.is_available() else "none: local models run on the CPU"


def diagnose(folder: Path) -> list[Check]:
    """Check the installation. It opens no connection and shows no key.

    Args:
        folder: The application's, in which to look for packages whose names clash with ours.
    """
    checks = [Check("python", "ok", platform.python_version())]
    owners = packages_distributions()
    for package in PACKAGES:
        clash = _clash(package, folder, owners.get(package, []))
        checks.append(Check(f"package {package}", "problem" if clash else "ok", clash or "no name clash"))
    if all(check.status == "ok" for check in checks):  # After a clash, every plugin would fail with it.
        problems = [Check("plugins", "problem", problem) for problem in _plugin_problems()]
        checks += problems or [Check("plugins", "ok", f"all {len(installed())} import")]
    for extra in EXTRAS:
        if has_extra(extra):
            checks.append(Check(f"extra {extra}", "ok", "installed"))
        else:
            checks.append(Check(f"extra {extra}", "note", f"to add it, {install_hint(extra)}"))
    if has_extra("local"):
        checks.append(Check("gpu", "ok", _accelerator()))
    for variable in ("ECN_PROVIDER", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        checks.append(Check(variable, "note", "set" if os.environ.get(variable) else "not set"))
    tracing = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2")
    if any(os.environ.get(variable) == "true" for variable in tracing):
        checks.append(Check("tracing", "note", "on: conversations are uploaded to LangSmith"))
    return checks


def doctor_command(as_json: Json = False) -> None:
    """Check the installation: name clashes, plugins, extras, GPU and keys."""
    checks = diagnose(Path.cwd())
    if as_json:
        print_json({"checks": [check._asdict() for check in checks]})
    else:
        print_table(Check._fields, checks)
    if any(check.status == "problem" for check in checks):
        raise typer.Exit(1)
