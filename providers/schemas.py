"""Ask a chat model for JSON of a given shape, and read its answer."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.runnables import Runnable, RunnableLambda
from langchain_core.utils.function_calling import convert_to_json_schema
from pydantic import BaseModel

from providers.reasoning import visible

Shape = TypeVar("Shape", bound=BaseModel)


def response_format(schema: dict[str, Any]) -> dict[str, Any]:
    """The setting by which a server enforces `schema`. OpenAI refuses `strict` for one that is not closed."""
    closed = schema.get("additionalProperties") is False and "$defs" not in schema
    strict = closed and set(schema.get("required", ())) == set(schema.get("properties", ()))
    return {"type": "json_schema", "json_schema": {"name": "answer", "strict": strict, "schema": schema}}


def json_request(schema: dict[str, Any]) -> str:
    """The same in words, since many servers ignore the setting."""
    text = json.dumps(schema, ensure_ascii=False)
    return f"Answer with one JSON object and nothing else. It must fit this schema: {text}"


def json_objects(text: str) -> Iterator[str]:
    """The JSON objects in a text. One that is inside another does not count."""
    decoder, end = json.JSONDecoder(), 0
    for brace in re.finditer(r"\{", text):
        if brace.start() >= end:
            with suppress(ValueError, RecursionError):
                end = decoder.raw_decode(text, brace.start())[1]
                yield text[brace.start() : end]


def parse(text: str, schema: type[Shape], *, strict: bool = False) -> Shape | None:
    """The one instance of `schema` in a model's answer. None if there is none, or if two disagree."""
    found = []
    for candidate in json_objects(text):
        with suppress(ValueError):
            found.append(schema.model_validate_json(candidate, strict=strict))
    return found[0] if found and found.count(found[0]) == len(found) else None


def structured(model: BaseChatModel, schema: dict[str, Any] | type, include_raw: bool) -> Runnable[Any, Any]:
    """LangChain's `with_structured_output`: an instance for a pydantic model, else a dict."""
    is_model = isinstance(schema, type) and issubclass(schema, BaseModel)
    shape = schema.model_json_schema() if is_model else convert_to_json_schema(schema)  # type: ignore[union-attr]

    def ask(given: LanguageModelInput) -> list[BaseMessage]:
        *earlier, last = messages = model._convert_input(given).to_messages()
        if last.type == "human" and isinstance(last.content, str):
            return [*earlier, HumanMessage(f"{last.content}\n\n{json_request(shape)}")]
        return [*messages, HumanMessage(json_request(shape))]

    def read(raw: AIMessage) -> Any:
        text = visible(raw.text)
        parsed = parse(text, schema) if is_model else json.loads(next(json_objects(text), "null"))  # type: ignore[arg-type]
        error = OutputParserException("The answer does not fit the schema.") if parsed is None else None
        if error and not include_raw:
            raise error
        return {"raw": raw, "parsed": parsed, "parsing_error": error} if include_raw else parsed

    return RunnableLambda(ask) | model.bind(response_format=response_format(shape)) | RunnableLambda(read)
