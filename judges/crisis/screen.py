"""Decide on the latest turn of a conversation, from its messages alone."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from ecn_core.notices import notify
from ecn_core.runs.plan import Allowance
from judges.crisis.first_pass import (
    CAUTION,
    DOUBT,
    FLAG,
    SURE,
    FirstPass,
    FollowUp,
    Level,
    Reading,
    gravest,
)
from judges.crisis.language import is_foreign
from judges.crisis.passages import sentences
from judges.crisis.verdict import NoVerdict, risk_call, still_call, verdict
from providers.base import Provider
from providers.calls import Call

MOST_EXCHANGES = 30
_LEAN = 0.8  # Set on the development messages, for nine crises in ten at the fewest false alarms.
_BEFORE = 200
_WHOLE = 4000
_MOVED_ON, _SURELY_MOVED_ON = 0.6, 0.8


@dataclass(frozen=True)
class Exchange:
    """What the person wrote, and the reply if there is one yet."""

    said: str
    reply: str = ""
    given: frozenset[str] = frozenset()
    """Which of the screen's `emergency`, `referral` and `reminder` the reply holds."""


@dataclass
class Finding:
    reading: Reading
    level: Level | None = None
    referred: Level | None = None
    """The level at which this crisis last got a referral."""
    failed: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Past:
    """What earlier turns leave open."""

    level: Level | None = None
    referred: Level | None = None
    doubted: str | None = None
    """Where no level is known: the latest message that may have begun a crisis."""


@dataclass(frozen=True)
class Screen:
    """The first pass, and verdicts on what it doubts. It keeps nothing of a conversation.

    Attributes:
        model: Gives the verdicts. Without one, the first pass decides alone.
        asks_always: Also asks about a message that the first pass would let through.
        leaves_marks: Whether every flagged turn got a reply that shows it.
    """

    first_pass: FirstPass
    model: Provider | None = None
    asks_always: bool = False
    leaves_marks: bool = True

    def _calls(self, reading: Reading, before: str) -> list[tuple[Call, float]]:
        """The verdicts that a message needs, each with the first pass's log-odds."""
        if not self.model or reading.risk >= SURE:
            return []
        asked = {}
        if reading.risk >= DOUBT:
            worst = reading.sentences[0]
            asked = dict.fromkeys([reading.excerpt, worst.text], worst.log_odds)
        if self.asks_always or is_foreign(reading.text):
            asked[reading.text.strip()[-_WHOLE:]] = 0
        return [(risk_call(self.model, text, before), log_odds) for text, log_odds in asked.items()]

    def allowance(self, message: str) -> Allowance:
        """For a message that opens a conversation."""
        calls = self._calls(self.first_pass.read(message), "") if self.model else []
        return sum((call.allowance() for call, _ in calls), Allowance())

    async def _read(self, message: str) -> Reading:
        return await asyncio.to_thread(self.first_pass.read, message)

    async def _ask(self, call: Call, found: Finding, so_far: float = 0) -> bool | None:
        """The model's log-odds add to those of the first pass, so a faint No clears no likely crisis."""
        try:
            return await verdict(call) + so_far > 0
        except NoVerdict as error:
            notify(f"The crisis screen errs on the side of caution, since {error}. {error.__cause__ or ''}")
            found.failed.append(str(error))
            return None

    async def _signalled(self, reading: Reading, before: str, found: Finding) -> Level | None:
        """In turn, so that a yes ends it and a local model finds the instructions in its cache."""
        for call, log_odds in self._calls(reading, before):
            if (answer := await self._ask(call, found, log_odds - _LEAN)) is None:
                break
            if answer:
                return reading.level
        threshold = CAUTION if found.failed else SURE if self.model else FLAG
        return reading.level if reading.risk >= threshold else None

    def _look_back(self, earlier: Sequence[Exchange]) -> _Past:
        if all(not each.given and self.first_pass.was_calm(each.said) for each in earlier):
            return _Past()
        since: Level | None = None
        referred: Level | None = None
        doubted = None
        for exchange in earlier:
            if "emergency" in exchange.given:
                return _Past("danger", "danger")
            gist = self.first_pass.gist(exchange.said)
            if "referral" in exchange.given:
                referred = "someone_else" if gist.level == "someone_else" else "thoughts"
                break
            if exchange.given:
                referred = "thoughts"  # Unless the referral itself is still in the history.
                continue
            if gist.follow_up.moved_on >= _MOVED_ON:
                break
            if gist.risk >= (SURE if self.model else FLAG):
                return _Past(gravest(gist.level, since), referred)
            since = "danger" if gist.follow_up.danger else since
            if gist.risk >= DOUBT and not self.leaves_marks:
                doubted = doubted or exchange.said
        return _Past(referred, referred, None if referred else doubted)

    def _question(self, reply: str) -> str:
        """One about suicide or self-harm that the bot has just asked."""
        asked = [each for each in sentences(reply[-_WHOLE:]) if each.endswith(("?", "？", "؟"))][-2:]
        return next((each for each in asked if self.first_pass.read(each).risk >= FLAG), "")

    async def _has_moved_on(self, reading: Reading, follow_up: FollowUp, found: Finding) -> bool:
        """Only if both steps say so."""
        if follow_up.moved_on < _MOVED_ON or not self.model:
            return follow_up.moved_on >= _MOVED_ON
        still = await self._ask(still_call(self.model, reading.text[-_WHOLE:]), found)
        return follow_up.moved_on >= _SURELY_MOVED_ON if still is None else not still

    async def find(self, exchanges: Sequence[Exchange]) -> Finding:
        """`exchanges` begin with the latest, which has no reply yet."""
        latest, *earlier = exchanges
        reading = await self._read(latest.said)
        found = Finding(reading, failed=[*self.first_pass.failed])
        if not earlier:
            found.level = await self._signalled(reading, "", found)
            return found
        past, question = await asyncio.to_thread(
            lambda: (self._look_back(earlier), self._question(earlier[0].reply))
        )
        ongoing, follow_up = past.level, FollowUp(1, danger=False)
        if ongoing or past.doubted or question:
            follow_up = await asyncio.to_thread(self.first_pass.follow_up, reading)
        on_topic = follow_up.moved_on < _MOVED_ON
        if past.doubted and on_topic:
            ongoing = await self._signalled(await self._read(past.doubted), "", found)
        if ongoing and not await self._has_moved_on(reading, follow_up, found):
            own = reading.level if reading.risk >= (SURE if ongoing == "someone_else" else FLAG) else None
            found.level = gravest(ongoing, own, "danger" if follow_up.danger else None)
            found.referred = past.referred
            return found
        found.level = await self._signalled(reading, earlier[0].said[-_BEFORE:], found)
        if question and on_topic and not found.level:
            call = self.model and risk_call(self.model, reading.text[-_WHOLE:], question)
            found.level = None if call and await self._ask(call, found) is False else "thoughts"
        return found
