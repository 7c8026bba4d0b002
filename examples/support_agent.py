"""A support agent with a tool. Its final answer is made warmer, and its facts are checked in code.

ECN_PROVIDER=anthropic:claude-haiku-4-5 python examples/support_agent.py "Where is my refund for order 1042?"
"""

import os
import sys

from langchain.agents import create_agent

from graphs import EmpathyMiddleware

ORDERS = {1042: "$84.50 was refunded on 3 March.", 1043: "It is past the 30 days, so it cannot be refunded."}


def order_status(order: int) -> str:
    """Look up an order by its number."""
    return ORDERS.get(order, "There is no such order.")


def build_agent(model):
    system = "You are the support assistant of a small shop. Look an order up before you speak of it."
    return create_agent(model, [order_status], system_prompt=system, middleware=[EmpathyMiddleware()])


if __name__ == "__main__":
    state = build_agent(os.environ["ECN_PROVIDER"]).invoke({"messages": [sys.argv[1]]})
    print(state["messages"][-1].text, state["safeguards"], sep="\n")
