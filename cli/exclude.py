"""`nightlap exclude`: leave a bad run out of detection."""

from ..engine.core.home import Home
from ..engine.core.statuses import EXIT_OK
from .findings import findings_json, print_current_verdict, print_findings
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
    from ..dashboards.report import renew_report
    from ..warehouse.updates import exclude

    place = Home.locate(home)
    done = exclude(place, run_id, note, undo)
    renew_report(place)
    run_id, count, findings = done.run_id, done.measurement_count, done.findings
    if json:
        result = {"run_id": run_id, "excluded": not undo, "note": note, "measurement_count": count}
        print_json(result | findings_json(findings, place))
    else:
        out.print(f"Run {run_id} is {'back in' if undo else 'excluded'}. Measurements: {count:,}.\n")
        print_findings(findings, place)
        print_current_verdict(place)
        print_notices([], done.warnings)
    return EXIT_OK
