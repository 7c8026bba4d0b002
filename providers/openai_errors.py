"""An OpenAI-compatible server's failures, as errors that say what to do."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from openai import APIError, APIStatusError

from ecn_core.errors import EcnError
from providers.errors import CallError, ContextError, ProviderError, TransientError
from providers.quirks import CURRENT_MODEL, shutdown_date

_NO_CREDIT = re.compile(r"insufficient_quota|billing_|credit_balance|(spend|usage)_limit_exceeded")
_FILTERED = re.compile(
    r"content_filter|content_policy|invalid_prompt|content management policy"
    r"|(input|prompt|content|message)\b[^.]{0,60}(flagged|moderation)|flagged[^.]{0,30}moderation",
    re.I,
)
_TOO_LONG = re.compile(r"context[ _]?(length|window|size)|prompt is too long|maximum model length", re.I)
_NO_MODEL = re.compile(
    r"model_not_found|model_deprecated|model\b.{0,80}(not exist|not found|deprecated|retired|shut ?down)",
    re.I,
)


def complaint(error: APIError) -> str:
    body = error.body[0] if isinstance(error.body, list) and error.body else error.body
    body = body["error"] if isinstance(body, dict) and isinstance(body.get("error"), dict) else body
    text = body.get("message") or body.get("detail") or body if isinstance(body, dict) else body
    return " ".join(str(text or error.message).split()).rstrip(".")


def _signs(error: APIError) -> str:
    return f"{error.type} {error.code} {complaint(error)}"


def _status(error: APIError) -> int:
    """An error inside a 200 response has a status only in its code, if at all."""
    if isinstance(error, APIStatusError):
        return error.status_code
    if str(error.code).isdigit():
        return int(str(error.code))
    return 400 if _FILTERED.search(_signs(error)) else 500


def is_filtered(error: APIError) -> bool:
    return _status(error) in (400, 403) and bool(_FILTERED.search(_signs(error)))


def is_about_parameters(error: APIError) -> bool:
    refused = _status(error) == 403 and "logprobs" in _signs(error).lower()
    return (refused or _status(error) in (400, 422)) and not _TOO_LONG.search(_signs(error))


def _can_never_pass(signs: str) -> bool:
    """This one request is larger than the limit of a whole minute."""
    sizes = re.search(r"limit:? ([\d,]*\d).{0,60}?requested:? ~?([\d,]*\d)", signs, re.I)
    limit, asked = (int(size.replace(",", "")) for size in sizes.groups()) if sizes else (0, 0)
    return asked > limit or bool(re.search(r"(request|input|prompt)[ _](is )?too[ _]large", signs, re.I))


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def translate(error: APIError, model: str, server: str, key_name: str, key: str) -> EcnError:
    status, signs = _status(error), _signs(error)
    text = complaint(error).replace(key, "***") if key else complaint(error)
    said = f"{server} answered {status}: {text[:400]}"
    if status == 402 or _NO_CREDIT.search(signs):
        return ProviderError(
            f"{said}. The account has no credit or quota left: check its billing and limits."
        )
    if status == 401:
        fix = f"The key was not accepted: check {key_name}" if key else f"No key was sent: set {key_name}"
        return ProviderError(f"{said}. {fix}.")
    if status in (404, 410) or (status in (400, 403) and _NO_MODEL.search(signs)):
        if date := shutdown_date(model):
            return ProviderError(
                f"{said}. OpenAI announced the shutdown of {model} for {date}. "
                f"Use a current model, such as --provider {CURRENT_MODEL}."
            )
        return ProviderError(
            f"{said}. Check the model's name ('{model}'; a current OpenAI model is {CURRENT_MODEL}) "
            "and the base URL, which usually ends in /v1."
        )
    if status == 403:
        return ProviderError(f"{said}. Check that {key_name} may use {model}.")
    if status == 413 or _TOO_LONG.search(signs) or (status == 429 and _can_never_pass(signs)):
        return ContextError(f"{said}. Shorten the message, lower --max-tokens, or use a longer context.")
    headers: Mapping[str, str] = error.response.headers if isinstance(error, APIStatusError) else {}
    if (status in (408, 409, 429) or status >= 500) and headers.get("x-should-retry") != "false":
        return TransientError(said, _retry_after(headers), is_overload=status in (429, 503, 529))
    return CallError(f"{said}.")
