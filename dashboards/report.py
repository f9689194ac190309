"""The dashboard as one file: the template, the styles, the scripts, the chart library and the data."""

import hashlib
import re
from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from importlib.metadata import distribution
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from ..engine.core.errors import UserError
from ..engine.core.files import write_atomically
from ..engine.core.home import Home
from ..engine.core.records.base import utc_now
from ..engine.core.version import __version__
from ..warehouse.checks.verdict import spell_moment
from ..warehouse.query import not_migrated, reading
from ..warehouse.storage.connection import Row
from ..warehouse.storage.schema.migrate import is_current
from .index import collect
from .packing import compact

_SOURCES = Path(__file__).with_name("page")
_MODULE_SYNTAX = re.compile(r"^import [^;]+;\n|^export ", re.MULTILINE)
_PREVIEWED_FINDINGS = 30


def write_report(home: Home, to: Path | None = None, now: datetime | None = None) -> Path:
    """Write the published warehouse as one HTML file: `to`, a folder's report.html, or else the home's."""
    path = to.expanduser().absolute() if to else home.report
    if path.is_dir():
        path /= home.report.name
    if path.exists() and not path.is_file():
        raise UserError(f"{path} is a device or a pipe, which the report would replace. Give --to a file.")
    with reading(home) as db:
        if not is_current(db, home.warehouse):
            raise UserError(not_migrated(home))
        index, packed = collect(db, home, now or utc_now())
    try:
        write_atomically(path.resolve(), _render(index, packed))
    except OSError as error:
        raise UserError(
            f"Can't write the report to {path}: {error.strerror}. Give --to a place that you can write to."
        ) from error
    return path


def renew_report(home: Home) -> None:
    """After a user's decision, the home's report mustn't go on asking for it."""
    if home.report.exists():
        write_report(home)


def _render(index: Row, packed: Mapping[str, str]) -> str:
    script, plotly = _script(), _plotly()
    jinja = Environment(autoescape=True, undefined=StrictUndefined)
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return jinja.from_string(_read(_SOURCES / "report.html")).render(
        index=compact(index),
        packed=packed,
        verdict=index["verdict"],
        preview=[finding for finding in index["findings"] if finding["state"] == "open"][
            :_PREVIEWED_FINDINGS
        ],
        styles="\n".join(map(_read, sorted(_SOURCES.glob("styles/*.css")))),
        script=script,
        plotly=plotly,
        script_hashes=" ".join(map(_policy_hash, (script, plotly))),
        written=index["written_at"],
        spell=lambda seconds: spell_moment(datetime.fromtimestamp(seconds, UTC)),
        version=__version__,
    )


def _script() -> str:
    """The modules as one, since a page on disk can't import.

    So top-level names must differ between modules, and only main.js, which comes last, may use another
    module's names while it loads.
    """
    paths = sorted(_SOURCES.rglob("*.js"), key=lambda path: (path.name == "main.js", path))
    return "\n".join(_MODULE_SYNTAX.sub("", _read(path)) for path in paths)


def _plotly() -> str:
    """The script that plotly's wheel carries, with nothing in it that could end its element."""
    script = _read(Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))))
    return re.sub(r"<(?=/script|!--)", r"\\x3c", script, flags=re.IGNORECASE)


def _policy_hash(script: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
