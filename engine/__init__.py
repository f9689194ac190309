"""Measuring in plain Python, with no Prefect, DuckDB or Great Expectations."""
