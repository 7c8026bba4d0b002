"""A request, in the shape of OpenAI's Chat Completions."""

from typing import Annotated, Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, SystemMessage, ToolMessage
from pydantic import BaseModel, ConfigDict, Field

from graphs.server.errors import ApiError
from providers.messages import with_attachments
from stages.stage import Temperature, Tokens

_LEAST_TOP_P = 1e-6  # It means what 0 does, which some models refuse.
_FOR_THE_BOT = {
    *("tools", "tool_choice", "parallel_tool_calls", "response_format"),
    *("frequency_penalty", "presence_penalty", "logit_bias"),
}


class Part(BaseModel):
    model_config = ConfigDict(extra="allow")

    type: str
    text: str = ""


class Function(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[Part] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str = ""

    def convert(self) -> AnyMessage:
        """Only a user's message keeps what is not text."""
        parts = (
            self.content if isinstance(self.content, list) else [Part(type="text", text=self.content or "")]
        )
        text = "\n".join(part.text for part in parts if part.type == "text")
        if self.role == "user":
            return with_attachments(text, [p.model_dump(exclude={"text"}) for p in parts if p.type != "text"])
        if self.role == "tool":
            return ToolMessage(text, tool_call_id=self.tool_call_id)
        calls = {"tool_calls": [call.model_dump() for call in self.tool_calls]} if self.tool_calls else {}
        return AIMessage(text, additional_kwargs=calls) if self.role == "assistant" else SystemMessage(text)


class StreamOptions(BaseModel):
    include_usage: bool = False


class Common(BaseModel):
    """What both of OpenAI's protocols have, and our own fields. Unknown ones are ignored."""

    model: str
    stream: bool | None = None
    temperature: Temperature | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    user: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    parallel_tool_calls: bool | None = None

    demographics: str | None = None
    context: dict[str, Any] | None = None
    draft: str | None = None
    details: bool = False
    """Adds the stages' outputs and the judges' scores."""


class ChatRequest(Common):
    messages: list[Message] = Field(min_length=1, max_length=1000)
    stream_options: StreamOptions | None = None
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    n: Literal[1] | None = None
    stop: str | Annotated[list[str], Field(max_length=16)] | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**63)] | None = None
    logprobs: Literal[False] | None = None
    response_format: dict[str, Any] | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    logit_bias: dict[str, float] | None = None

    html: bool = False
    """For the page: adds the reply so far, rendered."""

    @property
    def stops(self) -> list[str]:
        return list(filter(None, [self.stop] if isinstance(self.stop, str) else self.stop or ()))

    @property
    def is_structured(self) -> bool:
        return self.response_format not in (None, {"type": "text"})

    @property
    def has_tools(self) -> bool:
        return bool(self.tools) and self.tool_choice != "none"

    def conversation(self) -> list[AnyMessage]:
        """A system message that a front end has put last goes to the others, at the start."""
        messages = [message.convert() for message in self.messages]
        last = max((at for at, m in enumerate(messages) if not isinstance(m, SystemMessage)), default=-1)
        if last < 0:
            raise ApiError(400, "The request has only system messages. Add the person's.")
        first = next(at for at, m in enumerate(messages) if not isinstance(m, SystemMessage))
        return [*messages[:first], *messages[last + 1 :], *messages[first : last + 1]]

    def reply_settings(self) -> dict[str, Any]:
        settings = {
            "temperature": self.temperature,
            "top_p": self.top_p if self.top_p is None else max(self.top_p, _LEAST_TOP_P),
            "max_tokens": self.max_completion_tokens or self.max_tokens,
            "stop": self.stops or None,
        }
        return {name: value for name, value in settings.items() if value is not None}

    def bot_settings(self) -> dict[str, Any]:
        """For the model that a rewrite stands in front of."""
        return self.reply_settings() | self.model_dump(include=_FOR_THE_BOT, exclude_none=True)

    def call_settings(self) -> dict[str, Any]:
        """For every call of the turn."""
        return self.model_dump(include={"user", "seed"}, exclude_none=True)
