"""The probabilities of chosen next tokens, from a server that reports only the likeliest ones."""

import math
from collections.abc import Sequence
from typing import Any

from providers.llamacpp.runtime import Runtime
from providers.local.continuations import LEAST_LOG

_LISTED = 200
_LIFT = 100  # Added to a logit, it leaves no chance to the tokens that do not get it.
_LEAD = 25


async def _step(runtime: Runtime, prompt: list[int], **sampling: Any) -> dict[str, Any]:
    events = [event async for event in runtime.complete(prompt, 1, samplers=["temperature"], **sampling)]
    return next(report for event in events for report in event.get("completion_probabilities", ()))  # type: ignore[no-any-return]


async def next_token_logs(
    runtime: Runtime, prompt: list[int], tokens: Sequence[int], anchor: int
) -> list[float]:
    """The log-probability of each of `tokens`. `anchor` is any token that is a whole character.

    The anchor is forced, since nothing is reported for half a character. Tokens too unlikely to be listed are
    then lifted above all others but the anchor, and read against it.
    """
    plain = await _step(runtime, prompt, temperature=0, logit_bias=[[anchor, 10 * _LIFT]], n_probs=_LISTED)
    logs = {entry["id"]: entry["logprob"] for entry in [plain, *plain["top_logprobs"]]}
    if unlisted := [token for token in tokens if token not in logs]:
        bias = [[anchor, _LIFT + _LEAD - plain["logprob"]], *([token, _LIFT] for token in unlisted)]
        lifted = await _step(
            runtime, prompt, temperature=1, logit_bias=bias, n_probs=len(bias), post_sampling_probs=True
        )
        logs = {
            entry["id"]: math.log(entry["prob"] / lifted["prob"]) + _LEAD for entry in lifted["top_probs"]
        } | logs
    return [logs.get(token, LEAST_LOG) for token in tokens]
