"""Writing the dashboard."""

from datetime import datetime
from pathlib import Path

from ..engine.core.errors import UserError
from ..engine.core.files import write_atomically
from ..engine.core.home import Home
from ..engine.core.records.base import utc_now
from ..warehouse.query import reading
from .index import collect
from .page import render_page


def write_report(home: Home, to: Path | None = None, now: datetime | None = None) -> Path:
    """Write the published warehouse as one HTML file: `to`, a folder's report.html, or else the home's."""
    path = to.expanduser().absolute() if to else home.report
    if path.is_dir():
        path /= home.report.name
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a device or a pipe, which the report would replace. Give --to a file.")
    with reading(home) as db:
        index, packed = collect(db, home, now or utc_now())
    try:
        write_atomically(path.resolve(), render_page(index, packed))
    except OSError as error:
        raise UserError(
            f"Can't write the report to {path}: {error.strerror}. Give --to a place that you can write to."
        ) from error
    return path


def renew_report(home: Home) -> None:
    """After a user's decision, the home's report mustn't go on asking for it."""
    if home.report.exists():
        write_report(home)
