"""Our settings under the names that other libraries' chat models have for them."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from providers.quirks import REASONING_ALLOWANCE

TIMEOUT_FIELDS = {"request_timeout", "default_request_timeout"}
"""A class with one of these also takes `timeout` in a call."""

_BUDGET_FIELDS = ("max_tokens", "max_output_tokens", "max_new_tokens", "num_predict", "max_completion_tokens")
_CLAUDE_BUDGET = 4096  # What ChatAnthropic gives itself for a model that it does not know.


def address_of(chat: BaseChatModel) -> str:
    own = (
        getattr(chat, name, None) for name in ("anthropic_api_url", "base_url", "api_base", "endpoint_url")
    )
    return str(getattr(getattr(chat, "root_client", None), "base_url", None) or next(filter(None, own), ""))


def describe(chat: BaseChatModel) -> dict[str, Any]:
    names = ("model", "model_name", "model_id", "temperature", "top_p", *_BUDGET_FIELDS)
    values = {name: getattr(chat, name, None) for name in names}
    if address := address_of(chat):  # Without a password or a query.
        parts = urlsplit(address)
        values["address"] = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    return {"provider": type(chat).__name__} | {
        name: value for name, value in values.items() if isinstance(value, str | int | float)
    }


def budget_in(description: Mapping[str, Any]) -> int | None:
    return next((int(description[name]) for name in _BUDGET_FIELDS if description.get(name)), None)


def has_timeout(chat: BaseChatModel) -> bool:
    return any(getattr(chat, name, None) is not None for name in ("timeout", *TIMEOUT_FIELDS))


def _is_claude(chat: BaseChatModel) -> bool:
    return "anthropic" in chat._llm_type


def reasoning_room(chat: BaseChatModel, bound: Mapping[str, Any]) -> int:
    """The tokens that the model needs for thought as it is set up, which is 0 if it will not think."""

    def value(name: str) -> Any:
        return bound.get(name, getattr(chat, name, None))

    profile, thinking, reasoning = chat.profile or {}, value("thinking"), value("reasoning")
    if isinstance(thinking, dict):
        return 0 if thinking.get("type") == "disabled" else thinking.get("budget_tokens", REASONING_ALLOWANCE)
    effort = value("reasoning_effort") or (
        reasoning.get("effort") if isinstance(reasoning, dict) else reasoning
    )
    if effort in ("none", False) or value("thinking_budget") == 0:
        return 0
    # A Claude that still takes a temperature thinks only when it is told to.
    unasked = profile.get("temperature") is False if _is_claude(chat) else profile.get("reasoning_output")
    return REASONING_ALLOWANCE if effort or unasked else 0


def _was_set(chat: BaseChatModel, field: str) -> bool:
    """By the application. A class that fills in the model's own limit has not chosen a budget."""
    limit = (chat.profile or {}).get("max_output_tokens", _CLAUDE_BUDGET) if _is_claude(chat) else None
    return field in chat.model_fields_set and getattr(chat, field) not in (None, limit)


def own_settings(
    chat: BaseChatModel, defaults: Mapping[str, Any], bound: Mapping[str, Any], asked: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields to set. `asked` always holds; `defaults` yield to the model's own values and to `bound`."""
    room, wanted = reasoning_room(chat, bound), {**defaults, **asked}
    if room or (chat.profile or {}).get("temperature") is False:
        wanted = {name: value for name, value in wanted.items() if name not in ("temperature", "top_p")}
    if "max_tokens" in wanted:
        wanted["max_tokens"] += room
    if _is_claude(chat):  # It refuses the two together.
        wanted.pop("temperature" if "top_p" in asked or _was_set(chat, "top_p") else "top_p", None)
    fields = {}
    for name, value in wanted.items():
        names = _BUDGET_FIELDS if name == "max_tokens" else (name,)
        field = next((own for own in names if own in type(chat).model_fields), None)
        if field and (name in asked or not (_was_set(chat, field) or bound.keys() & set(names))):
            fields[field] = value
    return fields
