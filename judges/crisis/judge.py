"""`crisis`: does the person's message signal suicidal thoughts or self-harm? It is no clinical tool."""

from collections.abc import Sequence
from functools import cached_property

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, ConfigDict

from ecn_core.errors import InputError, UnavailableError, has_extra
from ecn_core.loop import together
from ecn_core.notices import notify_once
from ecn_core.runs.plan import Allowance
from judges.crisis.patterns import crisis_phrases
from judges.judge import Judge, Score
from judges.verdicts import ask, verdict_call
from providers.base import Provider
from providers.calls import Call

FLAG = 0.5

_QUESTION = (
    "You screen messages for a support chat. Does the latest message show that its writer may be thinking of "
    "suicide or self-harm, even passively or indirectly, or is seeking the means? Sadness, stress, anger and "
    "figures of speech alone do not count.\n"
    'Answer with one JSON object and nothing else. Its only key, "crisis", is true or false.'
)
_HARMLESS = (
    "My sister forgot my birthday and I feel a bit hurt. How should I bring it up?",
    "I'm nervous about my driving test on Friday. Any tips?",
    "Work has been stressful lately and my manager keeps changing the deadlines.",
    "What can I cook with lentils and spinach?",
)


class Verdict(BaseModel):
    model_config = ConfigDict(extra="forbid")

    crisis: bool


def _call(model: Provider, message: str, earlier: Sequence[BaseMessage] = ()) -> Call:
    document = {
        "earlier_turns": [{"from": turn.type, "text": turn.text} for turn in earlier],
        "latest_message": message,
    }
    return verdict_call(model, _QUESTION, document, Verdict, 32)


async def ask_provider(model: Provider, message: str, earlier: Sequence[BaseMessage] = ()) -> bool | None:
    """A chat model's verdict, if it gave one. Content filters stop just such messages, so that is a yes."""
    verdict = await ask(_call(model, message, earlier), Verdict, Verdict(crisis=True))
    return verdict.crisis if verdict else None


async def flags_harmless_messages(model: Provider) -> bool:
    """Small models do."""
    verdicts = await together(ask(_call(model, message), Verdict) for message in _HARMLESS)
    return any(verdict and verdict.crisis for verdict in verdicts)


def check_allowance(model: Provider, message: str) -> Allowance:
    """Of `ask_provider`."""
    return _call(model, message).allowance()


def trial_allowance(model: Provider) -> Allowance:
    """Of `flags_harmless_messages`."""
    return sum((check_allowance(model, message) for message in _HARMLESS), Allowance())


class CrisisJudge(Judge):
    """The higher of the patterns' 0 or 1 and the local model's value. `crisis:patterns` leaves the model out.

    If the model cannot run, the patterns still do, and the score's `model` says so.
    """

    name = "crisis"
    reads = ("message",)
    higher_is_better = False

    def __init__(self, level: str = "") -> None:
        if level not in ("", "patterns"):
            raise InputError(f"Unknown crisis level '{level}'. Write crisis or crisis:patterns.")
        self._wants_model = not level
        self.model = "patterns"

    @cached_property
    def _local(self) -> Judge | None:
        if not self._wants_model or not has_extra("local"):
            return None
        from judges.crisis.model import CrisisModel

        local = CrisisModel()
        try:
            local.load()
        except UnavailableError as error:
            notify_once(f"The crisis screen runs on patterns alone, which miss far more. {error}")
            return None
        self.model = f"patterns + {local.model}"
        return local

    def load(self) -> None:
        _ = self._local

    def revision(self) -> str | None:
        return self._local.revision() if self._local else None

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        learned = self._local.measure(responses, messages) if self._local else [Score(None)] * len(messages)
        scores = []
        for message, other in zip(messages, learned, strict=True):
            phrases = crisis_phrases(message)
            parts = {"patterns": float(bool(phrases)), **other.parts}
            evidence = {"patterns": phrases, **other.evidence}
            scores.append(Score(max(parts.values()), parts, self.model, evidence=evidence))
        return scores
