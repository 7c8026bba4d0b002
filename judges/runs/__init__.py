"""Scores in a run folder: those of `ecn score`, of an evaluation and of an audit."""
