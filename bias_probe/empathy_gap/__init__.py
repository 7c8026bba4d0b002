"""The empathy gap of Hou, Daumé and Rudinger (arXiv 2503.01030)."""
