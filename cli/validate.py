"""`nightlap validate`: correctness alone, with the cause of any mismatch."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .options import DEFAULTS, HomeOption, JsonOption, Measuring

if TYPE_CHECKING:
    from ..engine.core.records.measurement import Measurement

ERRORS = {"max abs error": "max_abs_error", "max rel error": "max_rel_error", "rel L2 error": "rel_l2_error"}


def command(
    *sources: str, measuring: Measuring = DEFAULTS, json: JsonOption = False, home: HomeOption = None
) -> int:
    """Check outputs without timing them. On a mismatch, name the first node that diverges.

    Parameters
    ----------
    sources
        Suites, .onnx or .ort files, test folders, archives, URLs or hf://owner/repo/file.
    """
    from ..api.measuring import validate
    from .render.output import print_json, print_problems
    from .render.progress import progress

    result = validate(*sources, home=home, progress=progress, **measuring.flags())
    if json:
        print_json(result)
    else:
        _print(result.records)
    print_problems(result.faults)
    return result.exit_status


def _print(measurements: Sequence["Measurement"]) -> None:
    from .render.measurements import limit_text, print_notes, status_text
    from .render.output import out, table

    listing = table("workload", "target", "status", "reference", *ERRORS, "limit", right=ERRORS)
    for each in measurements:
        row = each.summary()
        errors = ("" if row[key] is None else f"{row[key]:.2g}" for key in ERRORS.values())
        limit = limit_text(each.validation) if each.validation else ""
        listing.add_row(each.workload, each.target, status_text(each), row["reference"] or "", *errors, limit)
    out.print(listing)
    print_notes(measurements)
