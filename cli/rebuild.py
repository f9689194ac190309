"""`nightlap rebuild`: the database again, from the home's files."""

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from .options import HomeOption, JsonOption
from .render.notices import print_notices, print_warehouse
from .render.output import err, out, print_json


def command(*, json: JsonOption = False, home: HomeOption = None) -> int:
    """Make the warehouse again from the home's files. Findings, triage and sent alerts stay as they are."""
    from ..warehouse.storage.connection import fetch_rows
    from ..warehouse.storage.quarantine import list_quarantined
    from ..warehouse.store import has_results, reading, writing

    place = Home.locate(home)
    if not has_results(place):
        raise UserError(f"{place.root} has no results to rebuild from. Give --home, or set NIGHTLAP_HOME.")
    with err.status("Rebuilding the warehouse"), writing(place, rebuild=True) as warehouse:
        pass
    with reading(place) as db:
        counted = ", ".join(
            f"(SELECT count(*) FROM {v}) AS {v}" for v in ("measurements", "runs", "findings")
        )
        counts = fetch_rows(db, f"SELECT {counted}")[0]
    set_aside = list_quarantined(place)
    if json:
        print_json(
            {**counts, "warehouse": place.warehouse, "set_aside": set_aside, "warnings": warehouse.warnings}
        )
    else:
        out.print("Rebuilt. " + " ".join(f"{view.capitalize()}: {n:,}." for view, n in counts.items()))
        print_notices(set_aside, warehouse.warnings)
        print_warehouse(place)
    return EXIT_OK
