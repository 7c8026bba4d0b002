"""The graph that `langgraph.json` exports, on `ECN_PROVIDER` or the default local model."""

from graphs.build import build_graph

graph = build_graph("ecn")
