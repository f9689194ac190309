"""`sql`: a query on the warehouse."""

from warnings import warn

import pandas as pd

from ..engine.core.home import Home
from ..warehouse.query import run_query
from .arguments import Source


def sql(query: str, *, home: Source | None = None) -> pd.DataFrame:
    """The rows of a read-only query in DuckDB's SQL, as `nightlap sql` gives them."""
    answer = run_query(Home.locate(home), query)
    for warning in answer.warnings:
        warn(warning, stacklevel=2)
    return pd.DataFrame(answer.rows, columns=answer.columns)
