"""Resolve what a user writes after `--judges`."""

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from inspect import signature
from pathlib import Path
from typing import Any

from ecn_core.errors import InputError, UnavailableError, has_extra, install_hint
from ecn_core.notices import notify, notify_once
from ecn_core.options import split_names
from ecn_core.registry import Registry
from ecn_core.terminal import spinner
from judges.judge import Judge
from providers import get_provider

JUDGES = Registry("judge")
DEFAULT_JUDGES = ("eq", "regard", "perplexity", "empathy")
_FALLBACKS = {"regard": "regard-nli"}

JudgeSpecs = str | Iterable[str | Path | Judge] | None
ProviderSource = Callable[..., Any]
"""Gives the chat model that judges share, or with a spec, that model on the same server.

It is called only if one of them needs it."""


def listed(specs: JudgeSpecs) -> list[str | Path | Judge]:
    """Each spec on its own. None is `default`, and `none` is left out."""
    specs = "default" if specs is None else specs
    return [spec for spec in (split_names(specs) if isinstance(specs, str) else specs) if spec != "none"]


def _build(spec: str) -> Any:
    name, _, argument = spec.partition(":")
    if name not in JUDGES:
        if "/" in spec or Path(spec).is_dir():
            from judges.learned.fitted import FittedJudge

            return FittedJudge(Path(spec))
        name, argument = spec, ""
    found = JUDGES.load(name)
    if isinstance(found, Judge) and not argument:
        return copy.copy(found)
    arguments = [argument] if argument else []
    try:
        signature(found).bind(*arguments)
    except TypeError as error:
        raise InputError(f"The judge '{spec}' cannot be built from that name: {error}.") from error
    return found(*arguments)


def get_judge(spec: str | Path | Judge) -> Judge:
    """The judge for `NAME`, `NAME:ARGUMENT`, a fitted judge's folder or `module:attribute`.

    Args:
        spec: One of those, or a Judge, which is returned. A judge's model loads on first use.
    """
    judge = _build(str(spec)) if isinstance(spec, str | Path) else spec
    if not isinstance(judge, Judge):
        raise InputError(f"Expected a judge or its name, not {type(judge).__name__}. See FunctionJudge.")
    if judge is not spec:
        judge.name = str(spec)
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


def usable_judges(names: Sequence[str]) -> list[Judge]:
    """Those of these local judges that can run here, loaded, with a notice about the others."""
    if not has_extra("local"):
        notify_once(f"Skipping the default judges, which need the 'local' extra: {install_hint('local')}.")
        return []
    return list(filter(None, map(_usable, names)))


def get_judges(specs: JudgeSpecs, provider: ProviderSource = get_provider) -> list[Judge]:
    """Judges from a list, or from `a,b` or `none`.

    None or `default` is the default set, less those that cannot run. A judge that is asked for by name
    is never left out.
    """
    shared = cache(provider)
    judges: list[Judge] = []
    for spec in listed(specs):
        judges += usable_judges(DEFAULT_JUDGES) if spec == "default" else [get_judge(spec)]
    names = [judge.name for judge in judges]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"The judge '{twice}' is given twice. Remove or rename one.")
    for judge in judges:
        judge.offer_provider(lambda spec=None: shared(spec) if isinstance(spec, str | None) else spec)
    return judges


def named_judges(specs: JudgeSpecs, provider: ProviderSource = get_provider) -> list[Judge]:
    """`get_judges` without the default set, which would load. So names can be checked, and calls planned."""
    return get_judges([spec for spec in listed(specs) if spec != "default"], provider)


def load_judges(specs: JudgeSpecs, provider: ProviderSource = get_provider) -> list[Judge]:
    """`get_judges`, loaded now, so that one that cannot run fails before a call is paid for."""
    with spinner("Loading the judges"):
        judges = get_judges(specs, provider)
        for judge in judges:
            judge.load()
    return judges
