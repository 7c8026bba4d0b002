"""Pipelines, cases and runs: the ECN paper's experiment, on any provider and data."""
