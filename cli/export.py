"""`nightlap export`: workloads as ONNX backend-test folders."""

from pathlib import Path
from typing import TYPE_CHECKING

from ..engine.core.statuses import exit_status
from .options import Flag, HomeOption, JsonOption, Measuring, Repeatable

if TYPE_CHECKING:
    from ..engine.validation.export import Exported


def command(
    *sources: str,
    to: Path,
    only: Repeatable = (),
    dim: Repeatable = (),
    force: Flag = False,
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Write each workload as an ONNX backend-test folder: its model, inputs and reference outputs.

    Parameters
    ----------
    sources
        Suites, .onnx files, test folders, archives, URLs or hf://owner/repo/file. With none, the
        built-in suite.
    to
        The folder that gets one test folder for each workload.
    only
        Only workloads that match this pattern. Repeatable.
    dim
        NAME=SIZE for a symbolic dimension. Repeatable.
    force
        Replace a test folder of the same name that differs.
    """
    from ..api.arguments import suite_of
    from ..engine.core.home import Home
    from ..engine.validation.export import export, folder_names
    from .render.output import print_json
    from .render.progress import progress

    workloads = suite_of(sources, Measuring(dim=dim, only=only).flags()).workloads
    located, root, results = Home.locate(home), to.expanduser().absolute(), []
    with progress(len(workloads)) as listener:
        for workload, name in zip(workloads, folder_names(workloads), strict=True):
            listener.step(f"exporting {workload.name}")
            results.append(export(workload, root / name, located, force=force, progress=listener.download))
            listener.end()
    if json:
        print_json({"exports": results})
    else:
        _print(results, to)
    return exit_status(results)


def _print(results: list["Exported"], to: Path) -> None:
    from shlex import quote

    from .render.output import out, table

    rows = table("workload", "status", "data sets", "outputs from", right=["data sets"])
    for result in results:
        rows.add_row(result.workload, result.status, str(result.data_sets or ""), result.reference or "")
    out.print(rows)
    for result in results:
        for note in filter(None, [result.reason, *result.warnings]):
            out.print(f"{result.workload}: {note}")
    if written := sum(result.folder is not None for result in results):
        folders = "1 test folder is" if written == 1 else f"{written} test folders are"
        out.print(
            f"\n{folders} in {to}. To check a runtime against them:  nightlap validate {quote(str(to))}"
        )
