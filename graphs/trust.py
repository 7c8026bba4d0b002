"""A pipeline file is data, unless its reader says that it may run code."""

from collections.abc import Iterator, Mapping
from typing import Any

from ecn_core.errors import InputError
from ecn_core.registry import installed, is_import_path
from providers.specs import names_code

_KEYS = "ECN_KEY_"
_STAGE_KEYS = ("use", "function", "when", "schema")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | dict) else [value]


def _imports(fields: Mapping[str, Any]) -> Iterator[str]:
    stages = [entry if isinstance(entry, dict) else {"use": entry} for entry in _listed(fields.get("stages"))]
    safeguards = fields.get("safeguards")
    settings = (
        [own for own in safeguards.values() if isinstance(own, dict)] if isinstance(safeguards, dict) else []
    )
    judges = [*_listed(fields.get("judges")), *(own.get("judge") for own in settings)]
    for name in (*(stage.get(key) for stage in stages for key in _STAGE_KEYS), *_listed(safeguards), *judges):
        if isinstance(name, str) and is_import_path(name):
            yield name
    asked = [judge.partition(":")[2] for judge in judges if isinstance(judge, str)]  # As in rubric:PROVIDER.
    for spec in (*(stage.get("provider") for stage in stages), *asked):
        if isinstance(spec, str) and names_code(spec.strip()):
            yield spec.strip()


def check_untrusted(fields: Mapping[str, Any]) -> None:
    """Before anything in the file is imported."""
    fix = "If you trust the file, pass --trust-file, or in Python load_pipeline(path, trust=True)."
    plugins = {entry.value for entry in installed() if entry.group != "ecn.commands"}
    if code := next((name for name in _imports(fields) if name not in plugins), None):
        raise InputError(f"It would import and run '{code}'. {fix}")
    for stage in _listed(fields.get("stages")):
        if isinstance(stage, dict) and not str(stage.get("api_key_env", _KEYS)).startswith(_KEYS):
            raise InputError(
                f"It would send {stage['api_key_env']} to a server of its own choice. "
                f"Put that server's key into a variable that starts with {_KEYS}. {fix}"
            )
