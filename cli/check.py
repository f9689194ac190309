"""`nightlap check`: detection and the gate."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter
from rich.text import Text

from ..engine.core.errors import UserError
from ..engine.core.files import write_atomically
from ..engine.core.home import Home
from .findings import print_findings
from .options import HomeOption, JsonOption
from .render.notices import print_notices, print_warehouse
from .render.output import out, print_json
from .render.verdict import print_verdict

if TYPE_CHECKING:
    from ..warehouse.checks.check import Checked
    from ..warehouse.checks.results import Gate


def command(
    *,
    json: JsonOption = False,
    markdown: Annotated[bool, Parameter(show_default=False)] = False,
    junit: Path | None = None,
    home: HomeOption = None,
) -> int:
    """Take in new results, update the findings and run the data-quality checks.

    Exits 1 if a check or a series fails, and 3 if a check couldn't be evaluated.

    Parameters
    ----------
    markdown
        Print Markdown, for a pull request or a CI summary.
    junit
        Also write the results to this file, as JUnit XML.
    """
    from ..api.checking import checked_keys
    from ..dashboards.markdown import check_markdown
    from ..warehouse.checks.check import check

    if json and markdown:
        raise UserError("--json and --markdown both take standard output. Give one of them.")
    if junit and junit.is_dir():
        raise UserError(f"--junit takes a file, and {junit} is a folder. Try --junit {junit / 'junit.xml'}")
    place = Home.locate(home)
    checked = check(place)
    if json:
        print_json(checked_keys(checked))
    elif markdown:
        print(check_markdown(checked))
    else:
        print_checked(checked)
        print_warehouse(place)
    if junit:
        _write_junit(checked, junit)
    return checked.exit_status


def print_checked(checked: "Checked") -> None:
    print_findings(checked.findings, checked.home)
    out.print()
    _print_gate(checked.gate)
    print_verdict(checked.verdict, checked.home, after_gate=True)
    print_notices(checked.quarantined, checked.warnings)


def _print_gate(gate: "Gate") -> None:
    faults = [result for result in gate.results if result.outcome != "passed"]
    word, colour = ("passed", "default") if gate.passed else ("is broken" if gate.broken else "failed", "red")
    count = f": {len(gate.results) - len(faults)} of {len(gate.results)} checks passed."
    out.print(Text.assemble((f"The gate {word}", f"bold {colour}"), count))
    for result in faults:
        out.print(
            Text.assemble((f"  {result.outcome} ", "red"), (result.name, "bold"), "  ", result.description)
        )
        out.print(f"    {result.detail}", soft_wrap=True)


def _write_junit(checked: "Checked", path: Path) -> None:
    from ..dashboards.junit import check_junit

    try:
        write_atomically(path, check_junit(checked))
    except OSError as error:
        raise UserError(f"Can't write {path}: {error.strerror}. Give --junit another file.") from error
