"""Errors whose message is written for the user. The command line prints them without a traceback."""

import json
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.metadata import distribution
from importlib.util import find_spec
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pydantic import ValidationError

EXTRAS = {
    "llamacpp": ("xllamacpp", "gguf"),
    "local": ("torch", "transformers"),
    "ray": ("ray",),
    "serve": ("fastapi", "prometheus_client", "uvicorn"),
    "train": ("peft", "accelerate", "trl"),
    "vllm": ("vllm",),
}


class EcnError(Exception):
    """The work failed. The message names the cause and the fix."""

    exit_status = 1


class InputError(EcnError, ValueError):
    """A name, option, file or message is wrong."""

    exit_status = 2


class UnavailableError(EcnError):
    """Something cannot run here: a missing extra, a missing GPU, a model that does not download."""


def check_format(what: object, found: object, known: int) -> None:
    if found != known:
        fix = "Upgrade empathy-cascade" if isinstance(found, int) else "Write it as a number, without quotes"
        raise InputError(f"{what} has format version {found!r}; this release reads {known}. {fix}.")


def has_extra(extra: str) -> bool:
    """Whether an extra is installed, without importing it."""
    return all(find_spec(module) for module in EXTRAS[extra])


def install_hint(extra: str) -> str:
    """The command that fits how the package was installed, which pip and uv record (PEP 610)."""
    package, wanted = distribution("empathy-cascade"), f'"empathy-cascade[{extra}]'
    source = json.loads(package.read_text("direct_url.json") or "{}")
    if control := source.get("vcs_info"):
        url = source["url"].replace("file:///", "file://localhost/")  # pip 23 refuses one without a host.
        wanted += f" @ {control['vcs']}+{url}@{control['commit_id']}"
    elif source.get("dir_info", {}).get("editable"):
        wanted = f'-e "{url2pathname(urlsplit(source["url"]).path)}[{extra}]'
    elif source:
        wanted += f" @ {source['url']}"
    pip = "uv pip" if (package.read_text("INSTALLER") or "").strip() == "uv" else "pip"
    return f'run `{pip} install {wanted}"` in this environment'


def require_extra(extra: str, purpose: str) -> None:
    if not has_extra(extra):
        raise UnavailableError(f"{purpose} needs the '{extra}' extra: {install_hint(extra)}.")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the near ones, then all."""
    names = sorted(known)
    near = get_close_matches(name.lower(), names, n=3)
    guess = f"Did you mean {' or '.join(map(repr, near))}? " if near else ""
    return f"{guess}Known: {', '.join(names) or 'none'}."


def explain(error: ValidationError) -> str:
    """A pydantic error on one line, without the rejected values, which may be private."""
    problems = []
    for problem in error.errors():
        where = ".".join(map(str, problem["loc"]))
        what = problem["msg"].removeprefix("Value error, ").rstrip(".")
        if problem["type"] == "extra_forbidden":
            what = "no such setting here"
        problems.append(f"{where}: {what}" if where else what)
    return "; ".join(problems)
