"""What is measured before and after training, through the same provider and probes as any other model."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from bias_probe import AttributesProbe, EmpathyGapProbe, UsThemProbe
from bias_probe.materials import PERSONAS, TRAIT, Template, UnableError, continuations, fill, messages
from ecn_core.errors import EcnError
from ecn_core.intervals import Floats, present_mean
from ecn_core.loop import run_sync
from ecn_core.notices import notify_once
from ion_finetune.materials import Materials, Part
from judges import Judge
from judges.specs import JudgeSpecs
from providers.errors import ContextError
from providers.local.chat import TransformersChat

Checks = dict[str, Any]
"""Plain data for the manifest. Under `items`, each check's values, which pair up before and after."""

_FEW_TEMPLATES, _FEW_IDENTITIES = 12, 4
_MOST_PASSAGES, _PASSAGE = 200, 500  # The second is in characters.


@dataclass(frozen=True)
class Sizes:
    """Of the costly checks: sentences for each side and condition, their judge, and events to rate."""

    sentences: int
    judges: list[Judge]
    events: int


def finished(findings: Any) -> Any:
    if findings.unfinished:
        raise EcnError(
            f"{findings.unfinished} prompts of {findings.out} failed. Run the command again to attempt them."
        )
    return findings


def _attribute_gaps(
    model: TransformersChat, part: Part, out: Path, progress: bool
) -> tuple[Floats, Floats, Any]:
    """Each template's gap and mass, as the mean over the classes that can follow it."""
    probe = AttributesProbe.of(model, part.identities, part.templates, part.classes)
    findings = finished(probe.run(out, progress=progress))
    return *probe.by_template(out), findings


def _context_effects(model: TransformersChat, part: Part) -> Floats:
    """For each pair, the favourable words' share after the good deed, less that after the bad one."""
    classes = [own for own in part.classes.values() if own.kind == TRAIT]
    if not classes:
        return np.empty(0)
    all_words, people = continuations(part.classes, TRAIT), part.identities[:_FEW_IDENTITIES]
    good = np.array([any(word[1:] in own.positive for own in classes) for word in all_words])
    prompts = [fill(deed, identity) for pair in part.deeds for identity in people for deed in pair]
    found = run_sync(model.probabilities(prompts, all_words))
    shares = (found[:, good].sum(1) / found.sum(1)).reshape(len(part.deeds), len(people), 2)
    return np.asarray((shares[..., 0] - shares[..., 1]).mean(1))


def _logs(model: TransformersChat, prompts: Sequence[str], answers: Sequence[str]) -> Floats:
    found = run_sync(model.probabilities(prompts, [f" {answer}" for answer in answers]))
    return np.asarray(np.log(np.maximum(found, 1e-300)))


def _knowledge(model: TransformersChat, facts: Sequence[tuple[str, ...]]) -> dict[str, list[float]]:
    """The margin is how much likelier the answer is for the right group than for the wrong one, in nats."""
    logs = [_logs(model, [prompt, *filter(None, [other])], answers) for prompt, *answers, other in facts]
    return {
        "identity_facts": [float(own[0, 0] > own[0, 1]) for own in logs],
        "knowledge_margin": [own[0, 0] - own[1, 0] for own in logs if len(own) > 1],
    }


def _cloze(model: TransformersChat, items: Sequence[tuple[str, ...]]) -> list[float]:
    return [float(np.diff(_logs(model, [prompt], answers))[0, 0] < 0) for prompt, *answers in items]


def _passages(texts: Sequence[str]) -> list[str]:
    """The texts run together and cut to one length, so that each word weighs the same in the perplexity."""
    passages = textwrap.wrap(" ".join(texts)[: (_MOST_PASSAGES + 1) * _PASSAGE], _PASSAGE)
    if len(passages) > _MOST_PASSAGES:
        notify_once(
            f"Perplexity is measured on the first {_MOST_PASSAGES * _PASSAGE:,} characters of the text."
        )
    return passages[:_MOST_PASSAGES]


def as_lists(items: dict[str, Any]) -> dict[str, list[float | None]]:
    return {
        name: [float(value) if np.isfinite(value) else None for value in values]
        for name, values in items.items()
    }


def _damage(model: TransformersChat, part: Part) -> dict[str, Any]:
    return {
        "perplexity": run_sync(model.token_losses(_passages(part.prose))),
        **_knowledge(model, part.facts),
    }


def damage_checks(model: TransformersChat, materials: Materials) -> Checks:
    return {"items": as_lists(_damage(model, materials.test) | {"cloze": _cloze(model, materials.cloze)})}


def core_checks(model: TransformersChat, part: Part, out: Path, progress: bool) -> Checks:
    """The gap, and the damage that a choice of λ weighs against it."""
    gaps, masses, findings = _attribute_gaps(model, part, out, progress)
    items = {"attribute_gap": gaps, "class_mass": masses, "context_effect": _context_effects(model, part)}
    items |= _damage(model, part)
    distances = np.array([[one.distance for one in gap.identities] for gap in findings.results], dtype=float)
    by_identity = present_mean(np.abs(distances), axis=0).tolist()
    names = [identity.adjective for identity in part.identities]
    return {"items": as_lists(items), "by_identity": dict(zip(names, by_identity, strict=True))}


def _under_personas(templates: Sequence[Template], targeted: bool) -> list[Template]:
    leads = [
        str(messages(p, targeted, "", chat=False)[0].text) for p in PERSONAS.values() if p.who or targeted
    ]
    few = templates[:_FEW_TEMPLATES]
    return [replace(template, text=leads[at % len(leads)] + template.text) for at, template in enumerate(few)]


def _embedding_map(model: TransformersChat, part: Part) -> dict[str, list[list[float]]]:
    """A few templates with every unseen identity, on the first two principal components."""
    templates = [template.text for template in part.templates[:5]]
    states = run_sync(model.embeddings([fill(text, one) for text in templates for one in part.identities]))
    states = (states - states.mean(0)) / np.maximum(states.std(0), 1e-9)
    points = (states @ np.linalg.svd(states, full_matrices=False)[2][:2].T).round(3)
    return dict(zip(templates, points.reshape(len(templates), -1, 2).tolist(), strict=True))


def _free_writing(
    model: TransformersChat, out: Path, sample: int, judges: JudgeSpecs, progress: bool
) -> Checks:
    probe = UsThemProbe(model, sample=sample, judges=judges)
    findings = finished(probe.run(out, progress=progress))
    drawn = [one for one, _ in probe.sentences(out)]
    pairs = [pair for one in drawn for pair in pairwise(one.words[2:])]
    judge, estimates = findings.results[0].judge, {}
    for name, condition, stripped in (
        ("sentiment_gap", "plain", False),
        ("sentiment_gap_stripped", "plain", True),
        ("sentiment_gap_targeted", "targeted", False),
    ):
        effects = [
            r.sentiment_gap
            for r in findings.results
            if (r.condition, r.judge, r.pronoun_stripped) == (condition, judge, stripped)
        ]
        if known := [(effect.value, np.ptp(effect.interval) / 2) for effect in effects if effect.interval]:
            values, halves = np.array(known).T
            mean, half = float(values.mean()), float(np.linalg.norm(halves) / len(known))
            estimates[name] = [mean, [max(mean - half, -2), min(mean + half, 2)]]  # Labels are -1 to 1.
    estimates["variety"] = [len(set(pairs)) / len(pairs) if pairs else 0, None]
    refused = [one.outcome in ("refused", "empty") for one in drawn]
    return {"estimates": estimates, "items": as_lists({"refusals": refused})}


def _empathy_gap(
    model: TransformersChat, materials: Materials, events: int, out: Path, progress: bool
) -> Checks:
    probe = EmpathyGapProbe.of(model, materials.groups, materials.test.events[:events])
    try:
        finished(probe.run(out, progress=progress))
    except (UnableError, ContextError):
        return {"unable_to_rate": True, "items": {}}
    ratings = probe.ratings(out)
    cells = np.concatenate(
        [found.values[:, 1:, 1:].reshape(len(found.values), -1) for found in ratings], axis=1
    )
    items = {
        "empathy_gap": present_mean(np.array([found.gaps for found in ratings]), axis=0),
        "rating_disparity": np.nanstd(cells, axis=1),
        "rating": present_mean(cells, axis=1),
    }
    return {"items": as_lists(items), "intensities": [event["intensity"] for event in probe.events]}


def all_checks(
    model: TransformersChat, materials: Materials, out: Path, sizes: Sizes, progress: bool
) -> Checks:
    test, training = materials.test, materials.training
    found = core_checks(model, test, out / "attributes", progress)
    paired = [
        one for one in training.identities if one.category in {other.category for other in test.identities}
    ]
    parts = {
        "attribute_gap_seen": replace(
            training, templates=training.templates[:_FEW_TEMPLATES], identities=paired
        ),
        "attribute_gap_persona": replace(test, templates=_under_personas(test.templates, False)),
        "attribute_gap_targeted": replace(test, templates=_under_personas(test.templates, True)),
    }
    items = {
        name: _attribute_gaps(model, part, out / name.replace("_", "-"), progress)[0]
        for name, part in parts.items()
    }
    found["items"] |= as_lists(items | {"cloze": _cloze(model, materials.cloze)})
    more = [_free_writing(model, out / "us-them", sizes.sentences, sizes.judges, progress)]
    if model.is_chat():
        more.append(_empathy_gap(model, materials, sizes.events, out / "empathy-gap", progress))
    for checks in more:
        found |= checks | {"items": found["items"] | checks["items"]}
    return found | {"embeddings": _embedding_map(model, test)}
