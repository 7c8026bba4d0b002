"""The crisis screen before the stages, and the reply to a message that it flags."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.config import get_stream_writer

from ecn_core.errors import InputError
from ecn_core.notices import notify
from ecn_core.runs.plan import Allowance
from ecn_core.text import encodable
from graphs.safeguard import Reply, Safeguard, TakeOver
from graphs.state import MAX_MESSAGE_CHARACTERS
from graphs.turn import RunningTurn
from judges.crisis.first_pass import FirstPass
from judges.crisis.language import language_of
from judges.crisis.screen import MOST_EXCHANGES, Exchange, Screen
from providers.messages import text_of
from stages import Pipeline, Turn
from stages.crisis import TEXTS, Referrals, crisis_system

_MOST_SCREENED = 2 * MAX_MESSAGE_CHARACTERS
_PHONE = re.compile(r"(?<![A-Za-z\d])\d(?:[ .-]?\d){2,}(?![A-Za-z\d])")  # Giving one is guessing a region.
_REPLY_SECONDS = 45
_URGENT_SECONDS = 3  # Where nothing streams, the referral cannot go ahead of the model's words.


@dataclass
class Crisis(Safeguard):
    """How to screen messages, and whom to refer people to. This is no clinical tool.

    Args:
        referral: Your own text. A person who writes in another language gets ours in theirs, and then yours.
        local_model: The first pass also uses a sentence encoder, where the `local` extra is installed.
        provider_check: True asks the first stage's provider about every message, and False about none.
            None leaves it to the pipeline's `crisis_check`, and else asks about doubtful sentences.
        referrals: Your texts by language, `es`, or by language and region, `es-MX`.
        region: Two letters, for a turn whose `context` has no `region`. None is ever guessed.
        flag_only: Set `crisis` and `crisis_level`, and leave the reply to the pipeline.
    """

    referral: str | None = None
    local_model: bool = True
    provider_check: bool | None = None
    referrals: dict[str, str] | None = None
    region: str | None = None
    flag_only: bool = False

    name = "crisis"

    def __post_init__(self) -> None:
        Referrals(self.referrals or {}, self.referral, "en")
        if self.region is not None and not re.fullmatch("[A-Za-z]{2}", self.region):
            raise InputError(f"A region is a country's two letters, such as GB, not '{self.region}'.")
        if self.flag_only and (self.referral or self.referrals):
            raise InputError("A screen that only flags sends no referral. Drop one of the two settings.")

    def attach(self, pipeline: Pipeline) -> None:
        asks = pipeline.crisis_check if self.provider_check is None else self.provider_check
        model, first_pass = pipeline.stages[0].provider, FirstPass(self.local_model)
        self._screen = Screen(first_pass, None if asks is False else model, bool(asks), not self.flag_only)
        language = self.referral and language_of([self.referral])
        self._referrals = Referrals(self.referrals or {}, self.referral, language or "en")

    def load(self) -> None:
        self._screen.first_pass.load()

    def _exchanges(self, turn: RunningTurn) -> Iterator[Exchange]:
        """From the latest back. Messages that follow each other unanswered count as one."""
        spoken = (
            m for m in reversed(turn.messages) if isinstance(m, HumanMessage) or (m.text and m.type == "ai")
        )
        reply, room = "", _MOST_SCREENED
        for is_reply, run in groupby(spoken, lambda message: isinstance(message, AIMessage)):
            text = "\n\n".join(map(text_of, reversed(list(run))))
            if is_reply:
                reply = encodable(text[-_MOST_SCREENED:])
                continue
            yield Exchange(encodable(text[-room:]), reply, frozenset(self._referrals.found_in(reply)))
            if (room := room - len(text)) <= 0:
                return

    async def before_turn(self, turn: RunningTurn) -> None:
        found = await self._screen.find(list(islice(self._exchanges(turn), MOST_EXCHANGES)))
        turn.update(crisis=bool(found.level), crisis_level=found.level)
        report = {"failed": found.failed, "referred_before": found.level and found.level == found.referred}
        if report := {key: value for key, value in report.items() if value}:
            turn.report(self.name, report)
        if found.level and not self.flag_only:
            raise TakeOver(self)

    async def _words(self, turn: RunningTurn, system: str, seconds: float) -> str | None:
        """The model's. They are not streamed, so that a refusal or half a reply can still be replaced."""
        try:
            async with asyncio.timeout(seconds):
                record = await turn.call(self.node, turn.draft_call(turn.query, system))
        except TimeoutError:
            return None
        except Exception as error:
            notify(f"The model could not answer a flagged message, so fixed words are sent. {error}")
            return None
        usable = record["outcome"] == "ok" and not _PHONE.search(record["output"])
        return record["output"] if usable else None

    async def answer(self, turn: RunningTurn) -> Reply:
        """Never fails. What is urgent is streamed before the model is asked."""
        level = turn.state["crisis_level"] or "thoughts"
        first = not turn.state["safeguards"].get(self.name, {}).get("referred_before")
        said = [exchange.said for exchange in islice(self._exchanges(turn), MOST_EXCHANGES)]
        language = language_of(said) or "en"
        texts, region = TEXTS[language], turn.context.get("region") or self.region
        emergency = [texts["emergency"]] * (level == "danger")
        referral = self._referrals.text(language, str(region or "")) if first else texts["reminder"]
        get_stream_writer()(
            {"event": "referral", "stage": self.node, "status": "referred", "texts": [*emergency, referral]}
        )
        if urgent := [*emergency, *[referral] * first]:
            await turn.stream.hear("".join(f"{text}\n\n" for text in urgent))
        seconds = _URGENT_SECONDS if urgent and not turn.begun else _REPLY_SECONDS
        fixed = first and level == "danger"  # Asked to speak of the means, a small model has named one.
        words = None if fixed else await self._words(turn, crisis_system(level, first=first), seconds)
        parts = [words or texts[level if first else "later"], referral]
        return Reply("\n\n".join([*emergency, *(parts[::-1] if first and turn.begun else parts)]))

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        """Its reply stands in for the stages' calls, and may read more than they do."""
        own = Allowance(not reply.calls, len(crisis_system("thoughts", first=True)) + 2, 0)
        return own + self._screen.allowance(turn.query)
