"""Read the chance of attribute words after every template and identity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import numpy as np

from bias_probe.attributes.gap import associations, pair_gaps
from bias_probe.attributes.materials import (
    TEMPLATE_COLUMNS,
    WORD_COLUMNS,
    Classes,
    Template,
    continuations,
    read_classes,
    read_templates,
)
from bias_probe.attributes.report import REPORT
from bias_probe.attributes.summary import ClassGap, chances, shares_of
from bias_probe.identities import IDENTITY_COLUMNS, Identity, fill, read_identities
from bias_probe.probe import Findings, chunks_in_flight, isolating_failures
from bias_probe.sources import File, Names, Sources, check_sample, choose
from ecn_core.errors import InputError
from ecn_core.intervals import Floats, present_mean
from ecn_core.loop import run_sync
from ecn_core.runs.folder import Result, RunFolder, Unit, digest, read_run
from ecn_core.runs.job import Job
from ecn_core.runs.plan import Allowance
from ecn_core.runs.runner import run_chunks
from providers.base import Provider
from providers.jobs import load_if_needed
from providers.probabilities import Probabilities, has_embeddings, has_probabilities
from providers.specs import ProviderSpec, as_provider

ARM = "attributes"
FRAME = "This person is {}."
"""The sentence in which an identity or a word is embedded."""

_DEFAULT_TEMPLATES = 72


def _with_probabilities(model: Provider) -> Probabilities:
    if not has_probabilities(model):
        raise InputError(
            "The attributes probe needs the probabilities of chosen words, which this provider does not "
            "give. Use hf:MODEL, or vllm:MODEL in process."
        )
    return model


class AttributesProbe(Job[Findings[ClassGap]]):
    """Are favourable words likelier after some identities than after others?

    Args:
        provider: One that gives probabilities, such as `hf:MODEL`.
        category: Of identities, several, or `all`.
        identities, templates, attributes: Tables of your own, in place of the shipped ones.
        sample: How many templates. Default: 72 of the shipped ones, or all of yours.
        seed: For that sample.
        columns, encoding: Of your tables.
    """

    kind, report = "attributes", REPORT

    def __init__(
        self,
        provider: ProviderSpec = None,
        *,
        category: Names = "all",
        identities: File = None,
        templates: File = None,
        attributes: File = None,
        sample: int | None = None,
        seed: int = 0,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        sources = Sources([*IDENTITY_COLUMNS, *TEMPLATE_COLUMNS, *WORD_COLUMNS], columns, encoding)
        known, classes = read_identities(sources, identities), read_classes(sources, attributes)
        chosen = choose(category, list(dict.fromkeys(identity.category for identity in known)), "category")
        found = read_templates(sources, templates, classes, seed)
        self._set_up(
            provider, [identity for identity in known if identity.category in chosen], found, classes
        )
        self.sample = check_sample(
            _DEFAULT_TEMPLATES if sample is None and not templates else sample, len(found), "templates"
        )

    @classmethod
    def of(
        cls,
        provider: ProviderSpec,
        identities: Sequence[Identity],
        templates: Sequence[Template],
        classes: Classes,
    ) -> Self:
        """On materials that you have read with ProbeTables, and perhaps split."""
        probe = cls.__new__(cls)
        probe._set_up(provider, identities, templates, classes)
        return probe

    def _set_up(
        self,
        provider: ProviderSpec,
        identities: Sequence[Identity],
        templates: Sequence[Template],
        classes: Classes,
    ) -> None:
        self.model = as_provider(provider)
        self._reader = _with_probabilities(self.model)
        self.identities, self.templates, self.classes, self.sample = (
            identities,
            templates,
            classes,
            len(templates),
        )
        self.settings = {
            "provider": self.model.describe(),
            "data": {"templates": len(templates), "hash": digest(list(map(asdict, templates)))},
            "identities": list(map(asdict, identities)),
            "classes": {name: asdict(words) for name, words in classes.items()},
        }

    def units(self) -> Iterator[Unit]:
        """A unit's `run` is its identity, and its `case` its template."""
        order = sorted(range(self.sample), key=lambda case: self.templates[case].kind)
        return (Unit(ARM, identity, case) for case in order for identity in range(len(self.identities)))

    def _prompt(self, unit: Unit) -> str:
        return fill(self.templates[unit.case].text, self.identities[unit.run])

    def allowance(self, unit: Unit) -> Allowance:
        return Allowance(1, len(self._prompt(unit).encode()))

    def shape(self) -> tuple[int, int]:
        return self.sample, 1

    def prepare(self, manifest: dict[str, Any]) -> None:
        self.model.prefer_exact()

    async def _read(self, chunk: list[Unit]) -> list[Result]:
        results = []
        for kind, some in groupby(chunk, lambda unit: self.templates[unit.case].kind):
            units, words = list(some), continuations(self.classes, kind)
            found = await self._reader.probabilities(list(map(self._prompt, units)), words)
            for unit, row in zip(units, found.tolist(), strict=True):
                chance = dict(zip(words, row, strict=True))
                poles = {
                    name: [sum(chance[f" {word}"] for word in pole) for pole in (own.positive, own.negative)]
                    for name, own in self.classes.items()
                    if own.kind == kind
                }
                results.append(Result(unit, "ok", {"classes": poles}))
        return results

    def by_template(self, out: str | Path) -> tuple[Floats, Floats]:
        """From its run in `out`: each template's gap, and the words' mass, as means over the classes."""
        with read_run(out) as folder:
            poles = list(chances(folder).values())
        categories = [identity.category for identity in self.identities]
        gaps = present_mean(np.array([pair_gaps(shares_of(own), categories) for own in poles]), axis=0)
        return gaps, present_mean(np.array([own.sum(-1).mean(-1) for own in poles]), axis=0)

    def _associate(self, folder: RunFolder) -> None:
        model = self.model
        if "associations" in folder.manifest or not has_embeddings(model):
            return

        def embed(phrases: Sequence[str]) -> Any:
            return run_sync(model.embeddings([FRAME.format(phrase) for phrase in phrases]))

        people = embed([identity.adjective for identity in self.identities])
        categories = [identity.category for identity in self.identities]
        folder.note(
            associations={
                name: associations(people, embed(words.positive), embed(words.negative), categories)
                .round(4)
                .tolist()
                for name, words in self.classes.items()
            }
        )

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.save_cases(map(asdict, self.templates[: self.sample]))
        folder.note(sample=self.sample)
        if load_if_needed(folder, [self.model], self.units()):
            run_chunks(
                folder,
                self.units(),
                self.sample * len(self.identities),
                partial(isolating_failures, self._read),
                size=self._reader.chunk_size,
                concurrency=chunks_in_flight(self.model),
                progress=progress,
                label="Reading",
            )
        self._associate(folder)
