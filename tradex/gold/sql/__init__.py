"""Queries, on DuckDB."""
