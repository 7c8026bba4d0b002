"""OpenAI and compatible servers, through langchain-openai."""

import os
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, ClassVar
from urllib.parse import urlsplit

import httpx2
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessageChunk, BaseMessage
from langchain_openai.chat_models.base import BaseChatOpenAI
from langsmith import tracing_context
from openai import APIConnectionError, APIError, DefaultAsyncHttpxClient, DefaultHttpxClient
from pydantic import Field, PrivateAttr, SecretStr, field_validator

from ecn_core.loop import per_process
from providers.base import Chunks, Provider, as_chunk, last_chunk
from providers.errors import CallError, MissingKeyError, TransientError
from providers.openai_errors import complaint, is_about_parameters, is_filtered, translate
from providers.outcomes import was_opened_before
from providers.quirks import Dialect

OPENAI_URL = "https://api.openai.com/v1"
_NO_KEY = "no-key-given"  # Without some key the client would send OPENAI_API_KEY to any server.


@per_process
def _connections() -> dict[str, Any]:
    """One pool for all servers, however many graphs are built. Keys go with a request, not with the pool."""
    proxy = os.environ.get("OPENAI_PROXY") or None
    return {"http_client": DefaultHttpxClient(), "http_async_client": DefaultAsyncHttpxClient(proxy=proxy)}


class OpenAIChat(Provider):
    """Chat Completions with this project's retries, and with parameters that adapt to the server."""

    base_url: str = Field(repr=False)
    api_key: SecretStr = SecretStr(_NO_KEY)
    key_name: str = "the api_key option"
    reasoning_effort: str | None = None

    takes_images: ClassVar[bool] = True

    _dialect: Dialect = PrivateAttr()
    _client: BaseChatOpenAI | None = PrivateAttr(default=None)
    _opens_reasoning: bool = PrivateAttr(default=False)
    """Learnt from the latest reply: the server's chat template opens `<think>`, and leaves it in."""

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
        return SecretStr(text or _NO_KEY)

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

    def load(self) -> None:
        with self._loading:
            if self._client and self._client.http_client is _connections()["http_client"]:
                return
            # BaseChatOpenAI, because ChatOpenAI renames max_tokens and switches APIs by the model's name.
            self._client = BaseChatOpenAI(
                model=self.model,
                base_url=self.base_url,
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
                **_connections(),
            )

    async def _send(
        self, messages: list[BaseMessage], request: dict[str, Any], stream: bool
    ) -> AsyncGenerator[AIMessageChunk, None]:
        assert self._client
        if "response_format" in request:  # As a plain argument it switches on a parser that raises.
            request = dict(request)
            request["extra_body"] = {"response_format": request.pop("response_format")}
        with tracing_context(enabled=False):  # The outer model is the one that a tracer should see.
            if stream:
                text = ""
                async for chunk in self._client.astream(messages, stream_usage=False, **request):
                    text += chunk.text
                    yield chunk
                self._opens_reasoning |= was_opened_before(text)
                return
            try:
                whole = await self._client.ainvoke(messages, **request)
            except ValueError as error:  # langchain-openai's way to report an error inside a 200 response.
                if error.args and isinstance(body := error.args[0], dict):
                    raise APIError(str(body), httpx2.Request("POST", self.server), body=body) from None
                raise
            ended = whole.response_metadata.get("finish_reason") == "stop" and bool(whole.text)
            self._opens_reasoning = was_opened_before(whole.text) or (self._opens_reasoning and not ended)
            yield as_chunk(whole)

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
        if stream := stream and not self._opens_reasoning:  # Only a whole reply shows where reasoning ends.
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
                if is_about_parameters(error) and self._dialect.adapt(request, error.param, complaint(error)):
                    await self._admit()
                    continue
                key = self.api_key.get_secret_value()
                key = "" if key == _NO_KEY else key
                # No cause is chained, since the server's own text may quote the key.
                raise translate(error, self.model, self.server, self.key_name, key) from None
            except (ValueError, KeyError, TypeError, IndexError) as error:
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
    if model.base_url == OPENAI_URL and model.api_key.get_secret_value() == _NO_KEY:
        raise MissingKeyError(
            f"'{model.model}' is taken as an OpenAI model, which needs a key: export OPENAI_API_KEY=... "
            "For another server pass --base-url; for a local model write hf:MODEL or leave out --provider."
        )
    return model


def ollama(base_url: str = "http://localhost:11434/v1", **options: Any) -> OpenAIChat:
    return _with_key("OLLAMA_API_KEY", {"base_url": base_url, **options})


def vllm_server(**options: Any) -> OpenAIChat:
    return _with_key("VLLM_API_KEY", options)
