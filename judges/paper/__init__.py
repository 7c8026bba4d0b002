"""The ECN paper's three measures."""
