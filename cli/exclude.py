"""`nightlap exclude`: leave a bad run out of detection."""

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from .findings import findings_json, print_findings
from .options import Flag, HomeOption, JsonOption
from .render.notices import print_notices
from .render.output import out, print_json


def command(
    run_id: str,
    /,
    *,
    note: str | None = None,
    undo: Flag = False,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Leave a run out of detection, trends and the gate. Its measurements are kept.

    Parameters
    ----------
    run_id
        The run's id, or its first characters. The `runs` and `measurements` views have it.
    note
        Why the run is bad.
    undo
        Take the run back in.
    """
    from ..engine.core.records.base import utc_now
    from ..warehouse.findings.update import update_findings
    from ..warehouse.ingest.exclusions import exclude_run, find_run, include_run
    from ..warehouse.storage.connection import fetch_value
    from ..warehouse.store import has_results, writing

    place = Home.locate(home)
    if undo and note is not None:
        raise UserError("--undo removes the exclusion and its note, so it takes no --note.")
    if not has_results(place):
        raise UserError(f"{place.root} has no runs. Give --home, or set NIGHTLAP_HOME.")
    with writing(place) as warehouse:
        run_id = find_run(warehouse.db, run_id)
        if undo:
            include_run(place, run_id)
        else:
            exclude_run(place, run_id, note)
        warehouse.refresh()
        findings = update_findings(warehouse, utc_now())
        count = fetch_value(warehouse.db, "SELECT count(*) FROM measurements WHERE run_id = ?", [run_id])
    if json:
        result = {"run_id": run_id, "excluded": not undo, "note": note, "measurement_count": count}
        print_json(result | findings_json(findings))
    else:
        out.print(f"Run {run_id} is {'back in' if undo else 'excluded'}. Measurements: {count:,}.\n")
        print_findings(findings)
        print_notices([], warehouse.warnings)
    return EXIT_OK
