"""The shapes of OpenAI's Chat Completions requests, replies and errors."""

from typing import Any, Literal

from fastapi.responses import JSONResponse
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from pydantic import BaseModel, Field

from ecn_core.errors import InputError
from ecn_core.notices import logger
from graphs.state import CascadeInput
from providers.errors import ContextError
from providers.messages import with_attachments
from stages.stage import Temperature, Tokens, TopP

FINISH_REASONS = {"cut_off": "length", "filtered": "content_filter"}

_KINDS = {401: "authentication_error", 429: "rate_limit_error", 502: "api_error"}


class ApiError(Exception):
    def __init__(self, status: int, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _KINDS.get(status, "invalid_request_error")
        self.body = {"error": {"message": message, "type": kind, "param": None, "code": code}}

    @classmethod
    def of(cls, error: Exception) -> "ApiError":
        """What a client may know. The provider's own words, with its address, go to the log only."""
        if isinstance(error, ApiError):
            return error
        if isinstance(error, ContextError):
            return cls(400, "The message is too long for the model. Shorten it.", "context_length_exceeded")
        if isinstance(error, InputError):
            return cls(400, str(error))
        logger.warning("A request failed: %s: %s", type(error).__name__, error)
        return cls(
            502, "The model behind this server failed. The server's log has the cause.", "upstream_error"
        )

    def response(self) -> JSONResponse:
        # The provider has retried already, and OpenAI's clients would multiply those attempts.
        headers = {
            429: {"Retry-After": "1"},
            502: {"x-should-retry": "false"},
            401: {"WWW-Authenticate": "Bearer"},
        }
        return JSONResponse(self.body, self.status, headers.get(self.status))


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class ImagePart(BaseModel):
    type: Literal["image_url"]
    image_url: dict[str, str]


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart | ImagePart] | None = None

    def convert(self) -> AnyMessage:
        parts = (
            self.content
            if isinstance(self.content, list)
            else [TextPart(type="text", text=self.content or "")]
        )
        text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
        images = [part.model_dump() for part in parts if isinstance(part, ImagePart)]
        if self.role == "user":
            return with_attachments(text, images)
        if images:
            raise ApiError(400, "Only a user's message can hold an image.")
        return AIMessage(text) if self.role == "assistant" else SystemMessage(text)


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Unknown fields are ignored. Those that would change the meaning of the reply are refused."""

    model: str
    messages: list[Message] = Field(min_length=1, max_length=1000)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    temperature: Temperature | None = None
    top_p: TopP | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    n: Literal[1] | None = None
    tools: Any = None
    stop: Any = None
    logprobs: Any = None
    response_format: dict[str, Any] | None = None

    demographics: str | None = None
    context: dict[str, Any] | None = None
    draft: str | None = None
    details: bool = False
    """Adds the stages' outputs and the judges' scores."""

    def turn(self) -> CascadeInput:
        structured = self.response_format not in (None, {"type": "text"})
        if self.tools or self.stop or self.logprobs or structured:
            message = "This server writes plain replies. Leave out tools, stop, logprobs and response_format."
            raise ApiError(400, message, "unsupported_parameter")
        messages = [message.convert() for message in self.messages]
        return CascadeInput(
            messages=messages, demographics=self.demographics, context=self.context, draft=self.draft
        )

    def reply_settings(self) -> dict[str, Any]:
        settings = self.model_dump(include={"temperature", "top_p"}, exclude_none=True)
        asked = self.max_completion_tokens or self.max_tokens
        return settings | ({"max_tokens": asked} if asked else {})
