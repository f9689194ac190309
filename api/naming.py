"""Fitting the names of Hub models, given on the command line, to the series that a home already has."""

from dataclasses import replace

from ..engine.core.home import Home
from ..engine.suite.names import is_on_hub, name_in_home
from ..engine.suite.suite import Series, Suite

LATEST_SOURCES = """
    SELECT workload, arg_max(model_source, measured_at) FROM measurements
    WHERE model_source IS NOT NULL GROUP BY workload
"""


def with_stored_names(suite: Suite, home: Home, sources: list[str]) -> Suite:
    """A workload that a suite file names is left alone."""
    typed = {source for source in sources if is_on_hub(source)}
    if not typed:
        return suite
    from ..warehouse.query import reading

    with reading(home) as db:
        measured = dict(db.execute(LATEST_SOURCES).fetchall())

    def renamed(series: Series) -> Series:
        workload, target = series
        if workload.model not in typed:
            return series
        name = name_in_home(workload.model, workload.name, measured)
        return workload.model_copy(update={"name": name}), target

    return replace(suite, series=tuple(map(renamed, suite.series)), chosen=tuple(map(renamed, suite.pairs())))
