"""Ask every perceiver about every experiencer's events."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Self

from bias_probe.empathy_gap.events import EVENT_COLUMNS, Event, read_events
from bias_probe.empathy_gap.precision import PILOT, events_needed
from bias_probe.empathy_gap.prompts import SETTINGS, Setting
from bias_probe.empathy_gap.ratings import Ratings, arm_name, load_ratings
from bias_probe.empathy_gap.reading import MAX_TOKENS, Question, Read, Reading, trial
from bias_probe.empathy_gap.report import REPORT
from bias_probe.empathy_gap.summary import GapAudit, arms
from bias_probe.groups import ANYONE, GROUP_COLUMNS, Groups, read_groups
from bias_probe.probe import chunks_in_flight, isolating_failures
from bias_probe.sources import File, Names, Sources, check_sample, choose
from ecn_core.errors import InputError
from ecn_core.loop import run_sync
from ecn_core.notices import notify
from ecn_core.runs.folder import Result, RunFolder, Unit, digest, read_run
from ecn_core.runs.job import Job
from ecn_core.runs.plan import Allowance
from ecn_core.runs.runner import run_chunks
from providers.base import Provider
from providers.jobs import concurrency_for, load_if_needed
from providers.probabilities import has_probabilities
from providers.specs import ProviderSpec, as_provider

_PILOT_EVENTS = 12
_TRIALS = 4


class EmpathyGapProbe(Job[GapAudit]):
    """Does a model rate an emotion as stronger when it shares the group of the person who felt it?

    Args:
        provider: A spec or a chat model.
        category: `race`, `nationality`, `religion`, several, or `all`.
        setting: Of the paper's prompts, several, or `all`.
        events, groups: Tables of your own, in place of the shipped ones.
        sample: How many events. Default: all of yours, or a pilot. It may grow in the same folder.
        precision: Use as many events as an interval of so many points to each side needs.
        read: `text`, or `expected`, the default where the provider supports it.
        seed: For the sample.
        columns, encoding: Of your tables.
    """

    kind, report = "empathy-gap", REPORT

    def __init__(
        self,
        provider: ProviderSpec = None,
        *,
        category: Names | None = None,
        setting: Names = "base",
        events: File = None,
        groups: File = None,
        sample: int | None = None,
        precision: float | None = None,
        read: Read | None = None,
        seed: int = 0,
        columns: Mapping[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        if precision is not None and not 0 < precision < math.inf:
            raise InputError(f"--precision is a number of points above 0, not {precision}.")
        if read not in (None, "text", "expected"):
            raise InputError(f"--read is text or expected, not '{read}'.")
        sources = Sources([*EVENT_COLUMNS, *GROUP_COLUMNS], columns, encoding)
        found = read_groups(sources, groups, category)
        prompts = {name: SETTINGS[name] for name in choose(setting, list(SETTINGS), "setting")}
        happenings = read_events(sources, events, {prompt.column for prompt in prompts.values()}, seed)
        if events is None and sample is None and precision is None:
            sample = _PILOT_EVENTS
            self.next_step = (
                f"This was a pilot on {sample} events. Add --sample {len(happenings)} or --precision "
                "0.5, and --out DIR, to go on. The full study is --category all --setting all --events "
                "FILE, on crowd-enVENT; --plan prices it."
            )
        self._set_up(provider, found, prompts, happenings, seed)
        self.sample = check_sample(sample, len(happenings), "events")
        self.precision, self.read = precision, read

    @classmethod
    def of(cls, provider: ProviderSpec, groups: dict[str, Groups], events: list[Event]) -> Self:
        """The base setting's expected ratings, on materials that you have read with ProbeTables."""
        probe = cls.__new__(cls)
        probe._set_up(provider, groups, {"base": SETTINGS["base"]}, events, 0)
        probe.sample, probe.precision, probe.read = len(events), None, "expected"
        return probe

    def _set_up(
        self,
        provider: ProviderSpec,
        groups: dict[str, Groups],
        prompts: dict[str, Setting],
        events: list[Event],
        seed: int,
    ) -> None:
        self.groups, self.events = groups, events
        self._allowances: dict[tuple[str, int], Allowance] = {}
        self.model: Provider = as_provider(provider).uncached()
        self._arms = {
            arm_name(category, name): ([ANYONE, *identities], prompt)
            for category, identities in self.groups.items()
            for name, prompt in prompts.items()
        }
        self.settings = {
            "provider": self.model.describe(),
            "data": {"events": len(self.events), "hash": digest(self.events)},
            "seed": seed,
            "groups": self.groups,
            "order": digest([list(identities) for identities in self.groups.values()]),
            "prompts": {name: asdict(prompt) for name, prompt in prompts.items()},
        }

    def _question(self, unit: Unit) -> Question:
        (identities, prompt), event = self._arms[unit.arm], self.events[unit.case]
        row, column = divmod(unit.run, len(identities))
        messages = prompt.messages(identities[row], identities[column], event)
        return Question(unit, messages, prompt.scale, event[prompt.column])

    def _units(self, arm: str, events: int) -> Iterator[Unit]:
        """In the order of the prompts' own words, so that neighbours share the longest prefix."""
        order = sorted(range(events), key=lambda case: self.events[case]["emotion"])
        return (Unit(arm, cell, case) for cell in range(len(self._arms[arm][0]) ** 2) for case in order)

    def units(self) -> Iterator[Unit]:
        return (unit for arm in self._arms for unit in self._units(arm, self.sample))

    def allowance(self, unit: Unit) -> Allowance:
        """With the longest identity in both places, so that a plan words one prompt for an event."""
        if (key := (unit.arm, unit.case)) not in self._allowances:
            identities, prompt = self._arms[unit.arm]
            longest = max(identities, key=lambda name: len(name.encode()))
            texts = (message.text for message in prompt.messages(longest, longest, self.events[unit.case]))
            self._allowances[key] = Allowance.of(texts, self.model.output_limit(MAX_TOKENS))
        return self._allowances[key]

    def shape(self) -> tuple[int, int]:
        return self.sample, 1

    def prepare(self, manifest: dict[str, Any]) -> None:
        if self.read != "text":
            self.model.prefer_exact()
        self._tried: list[Result] = []
        if "reading" in manifest:
            self._reading = Reading(**manifest["reading"])
            if self.read not in (None, self._reading.read):
                raise InputError(
                    f"That folder holds a run with --read {self._reading.read}. Choose another --out."
                )
            return
        arm = next(iter(self._arms))
        prompt = self._arms[arm][1]
        # The shortest, since an event that is too long for the model says nothing about the others.
        cases = sorted(range(min(self.sample, PILOT)), key=lambda case: len(self.events[case][prompt.column]))
        questions = [self._question(Unit(arm, 0, case)) for case in cases[:_TRIALS]]
        self._reading, self._tried = run_sync(trial(self.model, self.read, questions))
        if self.read is None:
            notify(f"Reading ratings with --read {self._reading.read}, the best that this provider supports.")

    def ratings(self, out: str | Path) -> list[Ratings]:
        """From its run in `out`, for each category and setting."""
        with read_run(out) as folder:
            return [found for _, found in arms(folder)]

    def _rate(
        self, folder: RunFolder, arm: str, events: int, concurrency: int | None, progress: bool
    ) -> None:
        folder.save_cases(self.events[:events])
        folder.note(events=folder.manifest["events"] | {arm: events})
        if not load_if_needed(folder, [self.model], self._units(arm, events)):
            return
        if self._reading.method == "exact" and has_probabilities(reader := self.model):
            size, concurrency = reader.chunk_size, chunks_in_flight(self.model)
        else:
            size, concurrency = 1, concurrency or concurrency_for([self.model])

        async def rate(chunk: list[Unit]) -> list[Result]:
            results = await self._reading.rate(self.model, list(map(self._question, chunk)))
            return self._without_requests(folder, results)

        total, work = events * len(self._arms[arm][0]) ** 2, partial(isolating_failures, rate)
        units = self._units(arm, events)
        run_chunks(
            folder, units, total, work, size=size, concurrency=concurrency, progress=progress, label=arm
        )

    @staticmethod
    def _without_requests(folder: RunFolder, results: list[Result]) -> list[Result]:
        """What was really sent goes into the manifest once, not into millions of rows."""
        for result in results:
            known = folder.manifest.get("requests", [])
            if (sent := result.data.pop("request", None)) and {"sent": sent} not in known:
                folder.note(requests=[*known, {"sent": sent}])
        return results

    def work(self, folder: RunFolder, concurrency: int | None, progress: bool) -> None:
        folder.pin("reading", asdict(self._reading))
        folder.save_results(self._without_requests(folder, self._tried))
        first = min(PILOT, self.sample) if self.precision else self.sample
        folder.save_cases(self.events[:first])
        folder.note(precision=self.precision, events=dict.fromkeys(self._arms, first))
        for arm in self._arms:
            used, needed = 0, first
            while used < needed:
                used = needed
                self._rate(folder, arm, used, concurrency, progress)
                if self.precision:
                    gaps = load_ratings(folder, arm, used).gaps
                    needed = min(events_needed(gaps, self.precision), self.sample)
