"""The one table reader: CSV, TSV, JSON, JSONL and xlsx, as people really save them."""

from ecn_core.tables.columns import Column, Row, read_table, sample_rows

__all__ = ["Column", "Row", "read_table", "sample_rows"]
