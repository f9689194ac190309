"""The gate: a Great Expectations suite over the warehouse's rows."""
