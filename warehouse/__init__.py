"""The DuckDB warehouse, its findings and its data-quality gate."""
