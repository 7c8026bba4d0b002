import os
import socket
import subprocess
import tempfile
from pathlib import Path
from shutil import chown, which

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

from graphs import CascadeState, build_graph
from judges import FunctionJudge
from providers.testing import FakeProvider, FunctionProvider

WORDS = FunctionJudge("words", lambda reply, _: len(reply.split()))


def parent(state_type, checkpointer=None):
    builder = StateGraph(state_type)
    builder.add_node("support", build_graph("ecn", FunctionProvider(lambda _: "You are not alone."), [WORDS]))
    return builder.add_edge(START, "support").compile(checkpointer)


@pytest.mark.parametrize("subgraphs", [False, True])
async def test_as_a_subgraph_it_streams_the_reply_alone_and_once(subgraphs):
    items = parent(MessagesState).astream(
        {"messages": ["Hi"]}, stream_mode="messages", subgraphs=subgraphs, version="v2"
    )
    pieces = [item["data"][0].text async for item in items]
    assert "".join(pieces) == "You are not alone."
    assert (len(pieces) > 1) == subgraphs


def test_a_parent_that_shares_the_state_gets_nothing_twice():
    with SqliteSaver.from_conn_string(":memory:") as saver:
        graph, thread = parent(CascadeState, saver), {"configurable": {"thread_id": "1"}}
        graph.invoke({"messages": ["Hi"]}, thread)
        state = graph.invoke({"messages": ["Again"]}, thread)
    assert (len(state["messages"]), len(state["stages"]), state["scores"]["words"]["value"]) == (4, 4, 4)


@pytest.fixture(scope="module")
def postgres():
    initdb = which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if not initdb and not os.environ.get("CI"):
        pytest.skip("needs a PostgreSQL server")
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "-D", f"{folder}/data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        if user:
            chown(folder, user)
        run("initdb", "--auth=trust", "--username=ecn", "--no-sync", "--encoding=UTF8")
        run("pg_ctl", "start", "--wait", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        yield f"postgresql://ecn@127.0.0.1:{port}/postgres"
        run("pg_ctl", "stop", "--mode=immediate")


@pytest.mark.parametrize("store", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
async def test_threads_outlive_the_graph_and_nothing_leaks_between_turns_or_users(request, tmp_path, store):
    address = request.getfixturevalue("postgres") if store == "postgres" else str(tmp_path / "threads.sqlite")
    sync, asynchronous = (
        (PostgresSaver, AsyncPostgresSaver) if store == "postgres" else (SqliteSaver, AsyncSqliteSaver)
    )
    ann, bob = ({"configurable": {"thread_id": name}} for name in ("ann", "bob"))
    with sync.from_conn_string(address) as saver:
        saver.setup()
        graph = build_graph("ecn-chat", "fake", [WORDS], checkpointer=saver)
        assert graph.invoke({"messages": ["I want to die."], "demographics": "a baker"}, ann)["crisis"]

    model = FakeProvider()
    async with asynchronous.from_conn_string(address) as saver:
        graph = build_graph("ecn-chat", model, checkpointer=saver)
        await graph.ainvoke({"messages": ["Hello there."]}, bob)
        assert not any(word in str(model.calls) for word in ("baker", "to die"))
        state = await graph.ainvoke({"messages": ["I am safe now. Can you help me plan my week?"]}, ann)
    assert (len(state["messages"]), len(state["stages"]), state["crisis"], state["scores"]) == (
        4,
        4,
        False,
        {},
    )
    assert model.calls[-1].messages[1].text == "I want to die."
    assert "a baker" in model.calls[-1].prompt
