"""The crisis screen and the rewrite, for an agent made with LangChain's `create_agent`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any, NotRequired

from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    ExtendedModelResponse,
    ModelRequest,
    ModelResponse,
)
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command

from ecn_core.errors import InputError
from graphs.build import Safeguards, build_graph, with_safeguards
from graphs.compiled import Graph
from graphs.nodes import PART
from graphs.pipelines import PipelineSpec, load_pipeline
from graphs.safeguard import Safeguard
from graphs.state import MAX_MESSAGE_CHARACTERS
from providers.callbacks import muted
from providers.messages import attachments, text_of
from providers.specs import ProviderSpec

_MOST_MODELS = 8


class EmpathyState(AgentState[Any]):
    demographics: NotRequired[str | None]
    screened: NotRequired[Annotated[str | None, PrivateStateAttr]]
    """The id of the person's latest message that has been screened."""
    crisis: NotRequired[Annotated[bool, OmitFromInput]]
    crisis_level: NotRequired[Annotated[str | None, OmitFromInput]]
    safeguards: NotRequired[Annotated[dict[str, Any], OmitFromInput]]


def _latest_id(request: ModelRequest[Any]) -> str | None:
    return next((message.id for message in reversed(request.messages) if message.type == "human"), None)


def _final_answer(response: ModelResponse[Any]) -> AIMessage | None:
    last = response.result[-1]
    if not isinstance(last, AIMessage) or response.structured_response is not None:
        return None
    return last if last.text.strip() and not (last.tool_calls or last.invalid_tool_calls) else None


def _with_reply(response: ModelResponse[Any], answer: AIMessage, state: Any) -> ModelResponse[Any]:
    reply = state["messages"][-1]
    changes = {"id": reply.id, "usage_metadata": add_usage(answer.usage_metadata, reply.usage_metadata)}
    if reply.text != answer.text:  # Else it keeps its citations and other parts.
        changes["content"] = reply.text
    return replace(response, result=[*response.result[:-1], answer.model_copy(update=changes)])


class EmpathyMiddleware(AgentMiddleware[EmpathyState, Any]):
    """Screens the person's message before the agent works, and rewrites its final answer, never a tool step.

    The agent's own text is held back until it is known to be final, so it reaches a stream in one piece.
    The agent's state gains `crisis`, `crisis_level` and `safeguards`, and takes `demographics`.

    Args:
        provider: A spec or chat model for the rewrite and the crisis reply. Default: the agent's model.
        pipeline: One that reads `{draft}`.
        crisis: False switches the screen off, and a `Crisis` sets it up.
        deadline: Seconds that the rewrite may take, after which the agent's answer is sent as it is.
        safeguards: Further ones, or their names.
    """

    state_schema = EmpathyState

    def __init__(
        self,
        provider: ProviderSpec = None,
        *,
        pipeline: PipelineSpec = "ecn-rewrite",
        crisis: bool | Safeguard | None = None,
        deadline: float | None = None,
        safeguards: Safeguards = (),
    ) -> None:
        self._pipeline = with_safeguards(
            load_pipeline(pipeline), safeguards, crisis=crisis, deadline=deadline
        )
        if not self._pipeline.reads("draft"):
            raise InputError(
                f"'{self._pipeline.name}' would ignore the agent's answer. Put {{draft}} in a prompt."
            )
        self._own = None if provider is None else build_graph(self._pipeline, provider, checkpointer=False)
        self._graphs: dict[int, Graph] = {}  # A graph keeps its model alive, so an id stays that model's.

    def _graph(self, request: ModelRequest[Any]) -> Graph:
        if (graph := self._own or self._graphs.get(id(request.model))) is None:
            graph = build_graph(self._pipeline, request.model, checkpointer=False)
            self._graphs = dict([*self._graphs.items(), (id(request.model), graph)][-_MOST_MODELS:])
        return graph

    def _turn(
        self, request: ModelRequest[Any], answer: AIMessage | None
    ) -> tuple[Any, RunnableConfig] | None:
        """The graph's arguments to screen the message, or to rewrite `answer`. None if there is no need."""
        asked = [at for at, message in enumerate(request.messages) if isinstance(message, HumanMessage)]
        if not asked or (answer is None and _latest_id(request) == request.state.get("screened", "")):
            return None
        if answer and len(answer.text) > MAX_MESSAGE_CHARACTERS:
            return None
        messages = [*filter(None, [request.system_message]), *request.messages[: asked[-1] + 1]]
        if answer:  # The rewrite needs no image, and its model may see none.
            messages = [
                HumanMessage(text_of(m) or "(An image.)") if attachments(m) and m.type == "human" else m
                for m in messages
            ]
        context = request.runtime.context
        turn = {
            "context": context if isinstance(context, dict) else getattr(context, "__dict__", None),
            "messages": messages,
            "demographics": request.state.get("demographics"),
            "draft": answer and answer.text,
        }
        return turn, {"configurable": {PART: "stages" if answer else "screen"}}

    @staticmethod
    def _result(
        request: ModelRequest[Any], response: ModelResponse[Any], screened: Any, rewritten: Any = None
    ) -> ExtendedModelResponse[Any]:
        """What the screen found holds for all the steps of a turn."""
        found: Any = screened or request.state
        update = {
            "crisis": found.get("crisis", False),
            "crisis_level": found.get("crisis_level"),
            "safeguards": found.get("safeguards", {}) | (rewritten["safeguards"] if rewritten else {}),
            "screened": _latest_id(request),
        }
        if screened and screened["outcome"]:
            update["jump_to"] = "end"  # Also where a structured response is due.
        return ExtendedModelResponse(response, Command(update=update))

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> Any:
        graph, screened, rewritten = self._graph(request), None, None
        if (turn := self._turn(request, None)) and (screened := graph.invoke(*turn))["outcome"]:
            return self._result(request, ModelResponse(screened["messages"][-1:]), screened)
        with muted():
            response = handler(request)
        if (answer := _final_answer(response)) and (turn := self._turn(request, answer)):
            response = _with_reply(response, answer, rewritten := graph.invoke(*turn))
        return self._result(request, response, screened, rewritten)

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> Any:
        graph, screened, rewritten = self._graph(request), None, None
        if (turn := self._turn(request, None)) and (screened := await graph.ainvoke(*turn))["outcome"]:
            return self._result(request, ModelResponse(screened["messages"][-1:]), screened)
        with muted():
            response = await handler(request)
        if (answer := _final_answer(response)) and (turn := self._turn(request, answer)):
            response = _with_reply(response, answer, rewritten := await graph.ainvoke(*turn))
        return self._result(request, response, screened, rewritten)
