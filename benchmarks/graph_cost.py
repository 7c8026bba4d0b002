"""What the graph itself costs, against bare LangGraph.

python benchmarks/graph_cost.py calls|thread
"""

import asyncio
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import typer
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from mock_api import mock_api

from graphs import Crisis, build_graph, load_pipeline
from providers import get_provider
from providers.testing import FunctionProvider

app = typer.Typer()

MESSAGE = "I was passed over for promotion again, and I am starting to think that nobody there sees my work. "
PATTERNS = Crisis(local_model=False)  # The screen's model is no cost of the graph: see first_token.py.


class Chained(MessagesState):
    so_far: str


def bare_cascade(url: str):
    """The paper's four calls, as one would write them."""
    model, ecn = ChatOpenAI(model="gpt-4", base_url=url, api_key="mock"), load_pipeline("ecn")
    builder = StateGraph(Chained)
    for stage in ecn.stages:

        async def node(state, stage=stage):
            prompt = state.get("so_far", "") + stage.prompt.format(
                query=state["messages"][-1].text, demographics="a welder"
            )
            answer = await model.ainvoke([SystemMessage(ecn.system), HumanMessage(prompt)])
            return (
                {"messages": [answer]}
                if stage is ecn.stages[-1]
                else {"so_far": f"{prompt}\nOutput: {answer.text}\n"}
            )

        builder.add_node(stage.name, node)
    for source, target in pairwise([START, *ecn.names]):
        builder.add_edge(source, target)
    return builder.compile()


@app.command()
def calls(latency: float = 0.5, turns: int = 96, repeats: int = 3) -> None:
    """`ecn` through the mock API: one turn at a time, and 32 at once."""

    async def seconds(graph, count: int, concurrency: int) -> float:
        started = time.perf_counter()
        await graph.abatch([{"messages": [MESSAGE]}] * count, {"max_concurrency": concurrency})
        return (time.perf_counter() - started) / count

    async def compare(url: str) -> None:
        graphs = (
            bare_cascade(url),
            build_graph("ecn", get_provider("gpt-4", base_url=url, api_key="mock"), crisis=PATTERNS),
        )
        for count, concurrency in (max(2, turns // 32 if latency else turns), 1), (turns, 32):
            rounds = [
                [await seconds(graph, count, concurrency) for graph in graphs] for _ in range(repeats + 1)
            ]
            bare, ours = map(median, zip(*rounds[1:], strict=True))
            print(
                f"{concurrency} at once: {1000 * ours:.1f} ms a turn, "
                f"{ours / bare:.2f}x bare LangGraph's {1000 * bare:.1f}"
            )

    with mock_api(latency) as url:
        asyncio.run(compare(url))


@app.command()
def thread(turns: int = 300) -> None:
    """One long thread in SQLite, against a graph of one node that calls the same double."""
    model = FunctionProvider(
        lambda call: "No" if "You screen" in call.messages[0].text else "I hear you. " * 40,
        record=False,
    )

    def plain(saver):
        builder = StateGraph(MessagesState)
        builder.add_node("reply", lambda state: {"messages": [model.invoke(state["messages"])]})
        return builder.add_edge(START, "reply").compile(saver)

    def measure(build) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as folder:
            with SqliteSaver.from_conn_string(f"{folder}/threads.sqlite") as saver:
                graph, started = build(saver), time.perf_counter()
                for _ in range(turns):
                    graph.invoke({"messages": [MESSAGE * 2]}, {"configurable": {"thread_id": "1"}})
                seconds = time.perf_counter() - started
            return sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6, 1000 * seconds / turns

    bare = measure(plain)
    print(f"One plain node: {bare[0]:.0f} MB, {bare[1]:.0f} ms a turn")
    for name in ("ecn", "ecn-chat"):
        size, pace = measure(
            lambda saver, name=name: build_graph(name, model, crisis=PATTERNS, checkpointer=saver)
        )
        print(f"{name}: {size:.0f} MB, {size / bare[0]:.2f}x; {pace:.0f} ms a turn, {pace / bare[1]:.2f}x")


if __name__ == "__main__":
    app()
