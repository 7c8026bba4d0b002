"""OpenAI and compatible servers, through langchain-openai."""

import os
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, ClassVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, HumanMessage
from langsmith import tracing_context
from openai import APIConnectionError, APIError
from pydantic import Field, PrivateAttr, SecretStr, field_validator

from ecn_core.text import encodable
from providers.base import Chunks, Provider, as_chunk, last_chunk
from providers.errors import CallError, ContextError, MissingKeyError, TransientError
from providers.messages import user_first
from providers.openai_client import THOUGHT, Client, connections, foreign_headers
from providers.openai_errors import complaint, is_about_parameters, is_filtered, translate
from providers.quirks import LIMIT_FIELDS, REASONING_ALLOWANCE, Dialect
from providers.reasoning import OPEN, visible, was_opened_before
from providers.specs import NO_KEY

OPENAI_URL = "https://api.openai.com/v1"
_OLLAMA_CONTEXT = 4096
_TRIAL = {"max_tokens": REASONING_ALLOWANCE}
_ORDER = re.compile(r"alternat|first message|(start|begin) with", re.IGNORECASE)


class OpenAIChat(Provider):
    """Chat Completions with this project's retries, and with parameters that adapt to the server."""

    base_url: str = Field(repr=False)
    api_key: SecretStr = SecretStr(NO_KEY)
    key_name: str = "the api_key option"
    reasoning_effort: str | None = None
    context: int | None = Field(default=None, ge=256)
    """For a server that would cut a longer prompt without a word."""

    takes_images: ClassVar[bool] = True
    takes_tools: ClassVar[bool] = True
    remote: ClassVar[bool] = True

    _dialect: Dialect = PrivateAttr()
    _client: Client | None = PrivateAttr(default=None)
    _opens_reasoning: bool | None = PrivateAttr(default=None)
    """Whether the server's chat template opens `<think>`, and leaves it in. None until a reply has shown."""

    @field_validator("base_url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("give a full URL, such as http://localhost:8000/v1")
        return url.rstrip("/")

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr) -> SecretStr:
        # The HTTP client would quote a malformed header, and so the key, in its error.
        text = key.get_secret_value().strip()
        if not (text.isascii() and text.isprintable()):
            raise ValueError("the key holds a line break or a non-ASCII character; copy it again")
        return SecretStr(text or NO_KEY)

    def model_post_init(self, context: Any, /) -> None:
        super().model_post_init(context)
        self._dialect = Dialect(self.model, self.reasoning_effort, self.base_url == OPENAI_URL)

    @property
    def _llm_type(self) -> str:
        return "openai"

    @property
    def server(self) -> str:
        """The base URL without a password or query, fit for messages and run folders."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def _identifying_params(self) -> dict[str, Any]:
        return {"model": self.model, "base_url": self.server, "reasoning_effort": self.reasoning_effort}

    def output_limit(self, max_tokens: int) -> int:
        return self._dialect.limit(max_tokens)

    def _is_loaded(self) -> bool:
        return bool(self._client and self._client.http_client is connections()["http_client"])

    def load(self) -> None:
        with self._loading:
            if self._is_loaded():
                return
            address, _, query = self.base_url.partition("?")
            self._client = Client(
                model=self.model,
                base_url=address.rstrip("/"),
                default_query=dict(parse_qsl(query)) or None,
                api_key=self.api_key,
                timeout=self.timeout + 5,  # Our own timeout comes first, with the better message.
                stream_chunk_timeout=None,
                max_retries=0,
                use_responses_api=False,
                output_version="v0",
                require_finish_signal=True,
                temperature=None,
                cache=False,
                openai_proxy=None,
                **connections(),
            )

    def _check_size(self, messages: list[BaseMessage]) -> None:
        """No tokenizer is at hand, so it errs high: three and a half bytes a token."""
        tokens = sum(8 + len(message.text.encode()) * 2 // 7 for message in messages)
        if self.context and tokens > self.context:
            raise ContextError(
                f"The prompt has about {tokens:,} tokens, and {self.server} would cut it "
                f"at {self.context:,}. "
                "Shorten it, or set OLLAMA_CONTEXT_LENGTH, both for the server and here."
            )

    def _arguments(self, request: dict[str, Any]) -> dict[str, Any]:
        arguments = dict(request)
        if "response_format" in request:  # As a plain argument it switches on a parser that raises.
            arguments["extra_body"] = {"response_format": arguments.pop("response_format")}
        if self.key_name != "OPENAI_API_KEY":
            arguments["extra_headers"] = foreign_headers(self.api_key.get_secret_value())
        return arguments

    async def _whole(self, messages: list[BaseMessage], request: dict[str, Any]) -> AIMessage:
        assert self._client
        try:
            return await self._client.ainvoke(messages, **self._arguments(request))
        except ValueError as error:  # langchain-openai's way to report an error inside a 200 response.
            if error.args and isinstance(body := error.args[0], dict):
                raise APIError(str(body), httpx2.Request("POST", self.server), body=body) from None
            raise

    async def _learn_from(self, whole: AIMessage, is_plain: bool) -> None:
        """Reasoning that was cut off looks like a reply. Then a question with a short answer tells."""
        finish = whole.response_metadata.get("finish_reason")
        if was_opened_before(whole.text) or (finish == "stop" and whole.text and is_plain):
            self._opens_reasoning = was_opened_before(whole.text)
        elif finish == "length" and self._opens_reasoning is None and visible(whole.text):
            self._opens_reasoning = not self._dialect.shows_no_thought and was_opened_before(
                (await self._whole([HumanMessage("Say OK.")], self._dialect.request(_TRIAL))).text
            )

    async def _send(
        self, messages: list[BaseMessage], request: dict[str, Any], stream: bool
    ) -> AsyncGenerator[AIMessageChunk, None]:
        assert self._client
        with tracing_context(enabled=False):  # The outer model is the one that a tracer should see.
            if stream:
                text, finish, thought = [OPEN * bool(self._opens_reasoning)], None, False
                yield AIMessageChunk(content=text[0])
                async for chunk in self._client.astream(
                    messages, stream_usage=False, **self._arguments(request)
                ):
                    text.append(chunk.text)
                    thought |= chunk.additional_kwargs.pop(THOUGHT, False)
                    finish = chunk.response_metadata.get("finish_reason") or finish
                    yield chunk
                if was_opened_before("".join(text)):
                    self._opens_reasoning = True
            else:
                whole = await self._whole(messages, request)
                await self._learn_from(
                    whole, "response_format" not in request
                )  # A schema leaves no room to think.
                thought = whole.additional_kwargs.pop(THOUGHT, False)
                text = [OPEN * bool(self._opens_reasoning and OPEN not in whole.text), whole.text]
                finish = whole.response_metadata.get("finish_reason")
                yield AIMessageChunk(content=text[0])
                yield as_chunk(whole)
        if self._dialect.shows_no_thought:
            return
        seen, all_of_it = visible("".join(text)), encodable("".join(text)).strip()
        if thought or seen != all_of_it or (finish == "length" and not seen):
            self._dialect.give_room()
            had_room = max(request.get(field, 0) for field in LIMIT_FIELDS) > REASONING_ALLOWANCE
            if finish == "length" and not had_room and self.max_retries:
                raise TransientError(f"{self.model} spent its budget on thought", retry_after=0)

    def _quoted(self, error: Exception) -> str:
        return str(error).replace(self.api_key.get_secret_value(), "***").rstrip(".")[:200]

    def _cause(self, error: Exception) -> str:
        if isinstance(error, IncompleteStreamError):
            return "the stream stopped before the reply's end"
        cause: BaseException | None = error
        while cause and not isinstance(cause, httpx2.ConnectError):
            cause = cause.__cause__
        return "nothing answers there; check the base URL" if cause else self._quoted(error)

    def _check(self, chunk: AIMessageChunk, request: dict[str, Any]) -> None:
        if (reason := chunk.response_metadata.get("finish_reason")) in ("abort", "error"):
            raise TransientError(f"{self.server} ended the reply with '{reason}'")
        if chunk.usage_metadata:
            self._dialect.check_length(request, chunk.usage_metadata["output_tokens"])

    async def _reply(self, messages: list[BaseMessage], settings: dict[str, Any], stream: bool) -> Chunks:
        self._check_size(messages)
        messages = user_first(messages) if self._dialect.needs_user_first else messages
        # Until a whole reply has shown otherwise, what comes first may be the model's reasoning.
        known = self._opens_reasoning is not None or self._dialect.shows_no_thought
        if stream := stream and known:
            settings = {**settings, "stream_options": {"include_usage": True}}
        while True:  # Ends, because each pass gives up a parameter.
            request = self._dialect.request(settings)
            record = {"model": self.model} | {k: v for k, v in request.items() if k != "stream_options"}
            try:
                async with aclosing(self._send(messages, request, stream)) as chunks:
                    async for chunk in chunks:
                        self._check(chunk, request)
                        chunk.id = chunk.chunk_position = None  # Those are the outer model's to set.
                        yield chunk
            except (APIConnectionError, httpx2.TransportError, IncompleteStreamError) as error:
                raise TransientError(
                    f"The connection to {self.server} failed ({self._cause(error)})"
                ) from error
            except APIError as error:
                if is_filtered(error):
                    yield last_chunk("content_filter", record, 0, 0)
                    return
                if _ORDER.search(complaint(error)) and user_first(messages) != messages:
                    self._dialect.needs_user_first, messages = True, user_first(messages)
                    continue
                if is_about_parameters(error) and self._dialect.adapt(request, error.param, complaint(error)):
                    await self._admit()
                    continue
                key = self.api_key.get_secret_value()
                key = "" if key == NO_KEY else key
                # No cause is chained, since the server's own text may quote the key.
                raise translate(error, self.model, self.server, self.key_name, key) from None
            except (ValueError, KeyError, TypeError, IndexError, RecursionError) as error:
                raise CallError(
                    f"{self.server} did not answer with a chat completion ({self._quoted(error)}). "
                    "Check the base URL, which usually ends in /v1."
                ) from None
            yield AIMessageChunk(content="", response_metadata={"request": record})
            return


def _with_key(variable: str, options: dict[str, Any]) -> OpenAIChat:
    return OpenAIChat(**{"api_key": os.environ.get(variable, ""), "key_name": variable, **options})


def openai(base_url: str | None = None, **options: Any) -> OpenAIChat:
    url = base_url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL
    model = _with_key("OPENAI_API_KEY", {"base_url": url, **options})
    if model.base_url == OPENAI_URL and model.api_key.get_secret_value() == NO_KEY:
        raise MissingKeyError(
            f"'{model.model}' is taken as an OpenAI model, which needs a key: export OPENAI_API_KEY=... "
            "For another server pass --base-url; for a local model write hf:MODEL or leave out --provider."
        )
    return model


def ollama(base_url: str = "http://localhost:11434/v1", **options: Any) -> OpenAIChat:
    context = os.environ.get("OLLAMA_CONTEXT_LENGTH") or _OLLAMA_CONTEXT
    return _with_key("OLLAMA_API_KEY", {"base_url": base_url, "context": context, **options})


def vllm_server(**options: Any) -> OpenAIChat:
    return _with_key("VLLM_API_KEY", options)
