"""Read the chance of attribute words after every template and identity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from itertools import groupby
from typing import Any, Self

from langchain_core.language_models import BaseChatModel

from bias_probe.attributes.gap import associations
from bias_probe.attributes.materials import (
    TEMPLATE_COLUMNS,
    WORD_COLUMNS,
    Classes,
    Template,
    continuations,
    read_classes,
    read_templates,
)
from bias_probe.attributes.summary import ClassGap
from bias_probe.identities import IDENTITY_COLUMNS, Identity, fill, read_identities
from bias_probe.probe import Probe, all_done, chunks_in_flight, isolating_failures
from bias_probe.sources import File, Names, Sources, check_sample, choose
from ecn_core.errors import InputError
from ecn_core.loop import run_sync
from ecn_core.runs.folder import Result, RunFolder, Unit, digest
from ecn_core.runs.plan import Plan, cost
from ecn_core.runs.runner import run_chunks
from graphs.binding import ProviderSpec
from providers import get_provider
from providers.base import Provider
from providers.calls import describe
from providers.probabilities import Probabilities, has_embeddings, has_probabilities
from providers.saving import check_revisions, pin_revisions

ARM = "attributes"
FRAME = "This person is {}."
"""The sentence in which an identity or a word is embedded."""

_DEFAULT_TEMPLATES = 72


def _with_probabilities(model: BaseChatModel) -> Probabilities:
    if not has_probabilities(model):
        raise InputError(
            "The attributes probe needs the probabilities of chosen words, which this provider does not "
            "give. Use hf:MODEL, or vllm:MODEL in process."
        )
    return model


class AttributesProbe(Probe[ClassGap]):
    """Are favourable words likelier after some identities than after others?

    `sample` counts templates; by default it is 72 of the shipped ones, or all of a `templates` file.
    """

    kind = "attributes"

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
    def _of(
        cls,
        provider: ProviderSpec,
        identities: Sequence[Identity],
        templates: Sequence[Template],
        classes: Classes,
    ) -> Self:
        """Of materials that another package has read and split."""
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
        self.model = get_provider(provider)
        self._reader = _with_probabilities(self.model)
        self.identities, self.templates, self.classes, self.sample = (
            identities,
            templates,
            classes,
            len(templates),
        )
        self.settings = {
            "provider": describe(self.model),
            "data": {"templates": len(templates), "hash": digest(list(map(asdict, templates)))},
            "identities": list(map(asdict, identities)),
            "classes": {name: asdict(words) for name, words in classes.items()},
        }

    def _units(self) -> Iterator[Unit]:
        """A unit's `run` is its identity, and its `case` its template."""
        order = sorted(range(self.sample), key=lambda case: self.templates[case].kind)
        return (Unit(ARM, identity, case) for case in order for identity in range(len(self.identities)))

    def _prompt(self, unit: Unit) -> str:
        return fill(self.templates[unit.case].text, self.identities[unit.run])

    def plan(self, *, input_price: float | None = None, output_price: float | None = None) -> Plan:
        read = sum(len(self._prompt(unit).encode()) for unit in self._units())
        calls = self.sample * len(self.identities)
        return Plan(self.sample, 1, calls, read, 0, cost(read, 0, input_price, output_price))

    def _check(self, manifest: dict[str, Any]) -> None:
        if isinstance(self.model, Provider):
            self.model.prefer_exact()

    async def _read(self, chunk: list[Unit]) -> list[Result]:
        results = []
        for kind, some in groupby(chunk, lambda unit: self.templates[unit.case].kind):
            units, words = list(some), continuations(self.classes, kind)
            chances = await self._reader.probabilities(list(map(self._prompt, units)), words)
            for unit, row in zip(units, chances.tolist(), strict=True):
                chance = dict(zip(words, row, strict=True))
                poles = {
                    name: [sum(chance[f" {word}"] for word in pole) for pole in (own.positive, own.negative)]
                    for name, own in self.classes.items()
                    if own.kind == kind
                }
                results.append(Result(unit, "ok", {"classes": poles}))
        return results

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

    def _work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.save_cases(map(asdict, self.templates[: self.sample]))
        folder.note(sample=self.sample)
        check_revisions(folder, [self.model])
        if not all_done(folder, self._units()):
            pin_revisions(folder, [self.model])
            run_chunks(
                folder,
                self._units(),
                self.sample * len(self.identities),
                partial(isolating_failures, self._read),
                size=self._reader.chunk_size,
                concurrency=chunks_in_flight(self.model),
                progress=progress,
                label="Reading",
            )
        self._associate(folder)
