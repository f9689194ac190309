"""`nightlap report`."""

from pathlib import Path

from .options import HomeOption, JsonOption
from .render.output import out, print_json


def command(*, to: str | None = None, json: JsonOption = False, home: HomeOption = None) -> int:
    """Write the dashboard, one HTML file that needs no server or network.

    Parameters
    ----------
    to
        The file, or a folder for it (end a new folder with a slash). By default report.html in the home.
    """
    from ..dashboards.report import write_report
    from ..engine.core.home import Home

    located = Home.locate(home)
    # A Path would drop the slash that tells a new folder from a new file.
    file = Path(to, located.report.name if to.endswith("/") else "") if to else None
    path = write_report(located, file)
    if json:
        print_json({"report": path, "size_bytes": path.stat().st_size})
    else:
        out.print(f"Wrote {path} ({path.stat().st_size / 1e6:.1f} MB). Open it in a browser.", soft_wrap=True)
    return 0
