"""Resolve what a user writes after `--judges`."""

import copy
from collections.abc import Iterable
from inspect import signature
from typing import Any

from ecn_core.errors import InputError, UnavailableError, has_extra, install_hint
from ecn_core.notices import notify, notify_once
from ecn_core.options import split_names
from ecn_core.registry import Registry
from ecn_core.terminal import spinner
from judges.judge import Judge

JUDGES = Registry("judge")
DEFAULT_JUDGES = ("eq", "regard", "perplexity")
_FALLBACKS = {"regard": "regard-nli"}

JudgeSpecs = str | Iterable[str | Judge] | None


def get_judge(spec: str | Judge) -> Judge:
    """The judge for `NAME`, `NAME:ARGUMENT` or `module:attribute`. Its model loads on first use."""
    if isinstance(spec, Judge):
        return spec
    if not isinstance(spec, str):
        raise InputError(f"A judge is a name or a Judge, not {type(spec).__name__}. See FunctionJudge.")
    name, _, argument = spec.partition(":")
    if name not in JUDGES:
        name, argument = spec, ""
    found: Any = JUDGES.load(name)
    arguments = [argument] if argument else []
    if isinstance(found, Judge) and not argument:
        judge = copy.copy(found)
    else:
        try:
            signature(found).bind(*arguments)
        except TypeError as error:
            raise InputError(f"The judge '{spec}' cannot be built from that name: {error}.") from error
        judge = found(*arguments)
    if not isinstance(judge, Judge):
        raise InputError(f"'{spec}' gives {type(judge).__name__}, not a Judge. See FunctionJudge.")
    judge.name = spec
    return judge


def _usable(name: str) -> Judge | None:
    try:
        judge = get_judge(name)
        judge.load()
    except UnavailableError as error:
        fallback = _FALLBACKS.get(name)
        notify(
            f"Using '{fallback}' in place of '{name}'. {error}" if fallback else f"Skipping '{name}'. {error}"
        )
        return _usable(fallback) if fallback else None
    return judge


def get_judges(specs: JudgeSpecs) -> list[Judge]:
    """Judges from a list, or from `a,b` or `none`.

    None or `default` is the default set, which is loaded now in order to leave out, with a notice,
    those that cannot run. A judge that is asked for by name is never left out.
    """
    specs = "default" if specs is None else specs
    judges: list[Judge] = []
    for spec in split_names(specs) if isinstance(specs, str) else specs:
        if spec == "default" and not has_extra("local"):
            notify_once(
                f"Skipping the default judges, which need the 'local' extra: {install_hint('local')}."
            )
        elif spec == "default":
            judges += filter(None, map(_usable, DEFAULT_JUDGES))
        elif spec != "none":
            judges.append(get_judge(spec))
    names = [judge.name for judge in judges]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"The judge '{twice}' is given twice. Remove or rename one.")
    return judges


def load_judges(specs: JudgeSpecs) -> list[Judge]:
    """`get_judges`, loaded now, so that one that cannot run fails before a call is paid for."""
    with spinner("Loading the judges"):
        judges = get_judges(specs)
        for judge in judges:
            judge.load()
    return judges
