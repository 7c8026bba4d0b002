"""An OpenAI-compatible endpoint in front of the graph, and a page to try it."""
