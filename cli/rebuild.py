"""`nightlap rebuild`: the database again, from the home's files."""

from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from .options import HomeOption, JsonOption
from .render.notices import print_notices, print_warehouse
from .render.output import err, out, print_json


def command(*, json: JsonOption = False, home: HomeOption = None) -> int:
    """Make the warehouse again from the home's files. Findings, triage and sent alerts stay as they are."""
    from ..warehouse.query import reading
    from ..warehouse.storage.connection import fetch_rows
    from ..warehouse.storage.quarantine import list_quarantined
    from ..warehouse.updates import rebuild

    place = Home.locate(home)
    with err.status("Rebuilding the warehouse"):
        warehouse = rebuild(place)
    with reading(place) as db:
        counted = ", ".join(
            f"(SELECT count(*) FROM {v}) AS {v}" for v in ("measurements", "runs", "findings")
        )
        counts = fetch_rows(db, f"SELECT {counted}")[0]
    quarantined = list_quarantined(place)
    if json:
        print_json(
            {**counts, "warehouse": place.warehouse, "set_aside": quarantined, "warnings": warehouse.warnings}
        )
    else:
        out.print("Rebuilt. " + " ".join(f"{view.capitalize()}: {n:,}." for view, n in counts.items()))
        print_notices(quarantined, warehouse.warnings)
        print_warehouse(place)
    return EXIT_OK
