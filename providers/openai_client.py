"""langchain-openai's client, as our provider needs it."""

import os
from typing import Any

from langchain_openai.chat_models.base import BaseChatOpenAI
from openai import DefaultAsyncHttpxClient, DefaultHttpxClient, omit

from ecn_core.loop import per_process
from providers.messages import TOOL_CALLS_AS_SENT

THOUGHT = "has_thought"


@per_process
def connections() -> dict[str, Any]:
    """One pool for all servers, however many graphs are built. Keys go with a request, not with the pool."""
    proxy = os.environ.get("OPENAI_PROXY") or None
    return {"http_client": DefaultHttpxClient(), "http_async_client": DefaultAsyncHttpxClient(proxy=proxy)}


def foreign_headers(key: str | None) -> dict[str, Any]:
    """For any other server: OpenAI's client would add those of the `OPENAI_` variables to every request."""
    custom = (
        line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
    )
    names = {"OpenAI-Organization", "OpenAI-Project", *filter(None, custom)}
    hidden = {name: omit for name in names if name.lower() not in ("authorization", "content-type")}
    return hidden | {"Authorization": f"Bearer {key}" if key else omit}


def _has_thought(part: dict[str, Any]) -> bool:
    """Where a server's parser puts it. LangChain drops it."""
    return bool(part.get("reasoning_content") or part.get("reasoning"))


class Client(BaseChatOpenAI):
    """BaseChatOpenAI, because ChatOpenAI renames max_tokens and switches APIs by the model's name."""

    def _convert_chunk_to_generation_chunk(self, chunk: dict[str, Any], *others: Any) -> Any:
        for choice in chunk.get("choices") or ():  # A filter's last chunk may hold only its finish reason.
            choice["delta"] = choice.get("delta") or {}
        found = super()._convert_chunk_to_generation_chunk(chunk, *others)
        if found and any(map(_has_thought, (choice["delta"] for choice in chunk.get("choices") or ()))):
            found.message.additional_kwargs[THOUGHT] = True
        return found

    def _create_chat_result(self, response: Any, *others: Any, **more: Any) -> Any:
        result = super()._create_chat_result(response, *others, **more)
        sent = (response if isinstance(response, dict) else response.model_dump(exclude_unset=True))[
            "choices"
        ][0]["message"]
        own = result.generations[0].message.additional_kwargs
        if _has_thought(sent):
            own[THOUGHT] = True
        if sent.get("tool_calls"):  # LangChain parses their arguments, and would write them out differently.
            own[TOOL_CALLS_AS_SENT] = sent["tool_calls"]
        return result
