"""`nightlap exclude`: leave a bad run out of detection."""

from ..engine.errors import UserError
from ..engine.home import Home
from ..engine.statuses import EXIT_OK
from .findings import finding_json, print_findings
from .notices import print_notices
from .options import Flag, HomeOption, JsonOption
from .output import out, print_json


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
    from ..engine.records.base import utc_now
    from ..warehouse.connection import fetch_value
    from ..warehouse.exclusions import exclude_run, find_run, include_run
    from ..warehouse.findings.update import update_findings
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
        print_json(result | {"findings": [finding_json(finding) for finding in findings]})
    else:
        out.print(f"Run {run_id} is {'back in' if undo else 'excluded'}. Measurements: {count:,}.\n")
        print_findings(findings)
        print_notices([], warehouse.warnings)
    return EXIT_OK
