"""A support chat with the cascade as one node of its own graph, and threads in SQLite.

pip install langgraph-checkpoint-sqlite
ECN_PROVIDER=gpt-6-luna python examples/chat_app.py threads.sqlite
"""

import asyncio
import sys

from langchain_core.messages import SystemMessage
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from graphs import CascadeState, Crisis, build_graph

# With a fixed id, a thread holds it once however often it is sent.
SYSTEM = SystemMessage("You are the student support assistant of Northfield College.", id="system")
REFERRAL = "The college's counsellors answer at any hour on 555-0100. In an emergency, call 911."


def build_chat(provider=None, judges=(), alert=print, checkpointer=None):
    def alert_staff(state, config):
        alert(f"Thread {config['configurable']['thread_id']} needs a person.")

    builder = StateGraph(CascadeState)
    builder.add_node(
        "support", build_graph("ecn-chat", provider, judges, crisis=Crisis(REFERRAL), deadline=20)
    )
    builder.add_node(alert_staff)
    builder.add_edge(START, "support")
    builder.add_conditional_edges("support", lambda state: "alert_staff" if state["crisis"] else END)
    return builder.compile(checkpointer)


async def stream_reply(chat, thread, text):
    """The graph runs in its own task, so that its calls stop when a web framework drops this generator."""
    turn, config = {"messages": [SYSTEM, ("user", text)]}, {"configurable": {"thread_id": thread}}
    pieces = asyncio.Queue()

    async def run():
        async for _, (chunk, _) in chat.astream(turn, config, stream_mode="messages", subgraphs=True):
            pieces.put_nowait(chunk.text)

    task = asyncio.create_task(run())
    task.add_done_callback(lambda _: pieces.put_nowait(None))
    try:
        while (piece := await pieces.get()) is not None:
            yield piece
        await task
    finally:
        task.cancel()


async def main(database):
    async with AsyncSqliteSaver.from_conn_string(database) as saver:
        chat = build_chat(checkpointer=saver)
        while line := await asyncio.to_thread(sys.stdin.readline):
            if line.strip():
                async for text in stream_reply(chat, "student-1", line.strip()):
                    print(text, end="", flush=True)
                print()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else ":memory:"))
