"""What particular OpenAI models accept, and how a request adapts when a server objects."""

import re
from typing import Any

from ecn_core.notices import notify

CURRENT_MODEL = "gpt-6-luna"
REASONING_ALLOWANCE = 4096
"""Tokens added to the budget of a model that reasons, since its reasoning counts against the limit."""

SHUTDOWN = {
    "2026-10-23": r"gpt-4(-0613|-turbo.*)?|gpt-3\.5-turbo.*|gpt-4\.1-nano|o1|o3-mini|o4-mini",
    "2026-12-11": r"gpt-5(-mini|-nano)?|o3",
    "2027-01-14": r"gpt-4o(-mini)?|gpt-4\.1(-mini)?",
}
_DEFAULT_EFFORT = {  # The first match wins.
    r"gpt-.*chat.*": None,
    r"gpt-oss.*": "low",
    r"gpt-6(\.\d+)?-astra.*|gpt-6\.\d+-sol.*|gpt-5(-.*)?|o\d.*": "low",
    r"gpt-[5-9].*": "none",
}
_FEW_ALTERNATIVES = 5  # Documented is 20, but current models are reported to refuse more than this.
_BAD_VALUE = re.compile(
    r"too (large|small)|at (most|least)|(less|greater) than|exceed|above|below|was reached"
    r"|must be (in|between)"
)
LIMIT_FIELDS = ("max_tokens", "max_completion_tokens")
_OPTIONAL = (
    "reasoning_effort",
    "temperature",
    "top_p",
    "top_logprobs",
    "logprobs",
    "stop",
    "seed",
    "user",
    "response_format",
)


def shutdown_date(model: str) -> str | None:
    return next((date for date, names in SHUTDOWN.items() if re.fullmatch(names, model)), None)


def shows_no_thought(model: str) -> bool:
    """These never put their reasoning into the text."""
    return bool(re.match(r"(ft:)?(gpt-\d|o\d|claude|gemini)", model.rpartition("/")[2].lower()))


class Dialect:
    """The parameters that one model on one server takes: a first guess, corrected by its answers."""

    def __init__(self, model: str, effort: str | None, official: bool) -> None:
        self.model = model
        name = model.removeprefix("ft:").rpartition("/")[2].lower()
        guess = next((e for names, e in _DEFAULT_EFFORT.items() if re.fullmatch(names, name)), None)
        self.effort = effort or guess
        # Several other servers ignore the newer field and leave the output uncapped.
        self.limit_field = LIMIT_FIELDS[official or bool(re.match(r"gpt-\d|o\d", name))]
        self.dropped: set[str] = set()
        self._few_alternatives = False
        self._switched = False
        self._said: set[str] = set()
        self._fixed_sampling = guess is not None and "oss" not in name
        self.shows_no_thought = official or shows_no_thought(model)
        self.thinks = False
        """Learnt from its replies: it thinks unasked, and needs room for that."""
        self.needs_user_first = False

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            notify(f"{self.model} {text}.")

    @property
    def _reasons(self) -> bool:
        return self.thinks or self.effort not in (None, "none")

    def limit(self, max_tokens: int) -> int:
        return max_tokens + REASONING_ALLOWANCE * self._reasons

    def request(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The parameters to send for these settings."""
        request = dict(settings)
        if self.effort:
            request["reasoning_effort"] = self.effort
        if limit := request.pop("max_tokens", None):
            request[self.limit_field] = self.limit(limit)
        if self._few_alternatives and "top_logprobs" in request:
            request["top_logprobs"] = min(request["top_logprobs"], _FEW_ALTERNATIVES)
        if self._reasons and self._fixed_sampling:
            self.dropped |= {"temperature", "top_p"}
            self._say(f"reasons, so it gets no temperature and {REASONING_ALLOWANCE} more tokens a call")
        return {name: value for name, value in request.items() if name not in self.dropped}

    def adapt(self, sent: dict[str, Any], param: str | None, complaint: str) -> bool:
        """Learn from a rejected request. True if another request would now differ."""
        named = [name for name in (*LIMIT_FIELDS, *_OPTIONAL, "stream_options") if name in sent]
        named = [param] if param in named else [n for n in named if re.search(rf"\b{n}\b", complaint, re.I)]
        if not named:
            return False
        if named[0].endswith("logprobs"):
            return self._ask_for_less(sent.get("top_logprobs", 0))
        if _BAD_VALUE.search(complaint):  # The parameter is known, and its value is for the user to mend.
            return False
        if named[0] in LIMIT_FIELDS:
            return self._switch_limit(named[0], "rejects")
        if named[0] == "reasoning_effort" and sent["reasoning_effort"] == "none" and "none" in complaint:
            self.effort = "low"
            self._say("cannot switch its reasoning off, so the effort is now low")
        else:
            self.dropped.add(named[0])
            self._say(f"rejects {named[0]}, so it is no longer sent")
        return True

    def give_room(self) -> None:
        self.thinks = True
        self._say(f"thinks before it answers, so it gets {REASONING_ALLOWANCE} more tokens a call")

    def _ask_for_less(self, alternatives: int) -> bool:
        """Servers name either of the two parameters, whether they cap the alternatives or give none."""
        if alternatives > _FEW_ALTERNATIVES:
            self._few_alternatives = True
            self._say(f"rejects {alternatives} top_logprobs, so {_FEW_ALTERNATIVES} are asked for")
        else:
            self.dropped |= {"logprobs", "top_logprobs"}
            self._say("rejects logprobs, so they are no longer asked for")
        return True

    def check_length(self, sent: dict[str, Any], output_tokens: int) -> None:
        """Notice a server that ignored the token limit."""
        for field in LIMIT_FIELDS:
            if output_tokens > sent.get(field, output_tokens) + 1:
                self._switch_limit(field, "ignores")

    def _switch_limit(self, field: str, verb: str) -> bool:
        if field == self.limit_field and not self._switched:
            self._switched = True
            self.limit_field = LIMIT_FIELDS[field == "max_tokens"]
            self._say(f"{verb} {field}, so {self.limit_field} is sent instead")
        return field != self.limit_field
