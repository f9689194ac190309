"""Bringing a database to this release's tables and views."""

import tomllib
from functools import cache
from pathlib import Path

from duckdb import DuckDBPyConnection

from ....engine.core.errors import UserError
from ....engine.core.home import FORMAT_VERSION, refuse_newer
from ....engine.core.records.base import fingerprint, new_id
from ....engine.core.records.metrics import STATISTICS
from ..connection import columns_of, literal, transaction

_HERE = Path(__file__).parent
MIGRATIONS = sorted((_HERE / "migrations").glob("*.sql"))
_VIEWS = sorted((_HERE / "views").glob("*.sql"))
_COMMENTS = _HERE / "comments.toml"
INTERVALS = {
    "median_ms": ("median_low_ms", "median_high_ms"),
    "rows_per_second": ('"rows" / median_high_ms * 1e3', '"rows" / nullif(median_low_ms, 0) * 1e3'),
}
VIEW_NAMES = [path.stem.partition("_")[2] for path in _VIEWS]


def migrate(db: DuckDBPyConnection, name: object) -> None:
    """Apply the migrations that `db` lacks, then make the views again. It is all or nothing."""
    if is_current(db, name):
        return
    applied = int(read_state(db).get("migration", 0))
    with transaction(db):
        db.execute("CREATE SCHEMA IF NOT EXISTS stored")
        db.execute("CREATE TABLE IF NOT EXISTS stored.state (key VARCHAR, value VARCHAR)")
        for script in [*MIGRATIONS[applied:], *_VIEWS]:
            db.execute(_read(script))
        _comment(db)
        if not applied:
            # Tells a database that has grown from one that was made again.
            write_state(db, made=new_id())
        write_state(db, format_version=FORMAT_VERSION, migration=len(MIGRATIONS), views=_views_digest())


def is_current(db: DuckDBPyConnection, name: object) -> bool:
    """Whether `db` has this release's tables and views. One from a newer release is a `UserError`."""
    state = read_state(db)
    refuse_newer(int(state.get("format_version", 0)), name)
    applied = int(state.get("migration", 0))
    if applied > len(MIGRATIONS):
        raise UserError(
            f"{name} was written by a newer nightlap (migration {applied}; this one knows "
            f"{len(MIGRATIONS)}), and was left untouched. Upgrade nightlap to open it."
        )
    return applied == len(MIGRATIONS) and state.get("views") == _views_digest()


def read_state(db: DuckDBPyConnection) -> dict[str, str]:
    if not db.sql("FROM duckdb_tables() WHERE schema_name = 'stored' AND table_name = 'state'").fetchall():
        return {}
    return dict(db.sql("SELECT key, value FROM stored.state").fetchall())


def write_state(db: DuckDBPyConnection, **values: object) -> None:
    for key, value in values.items():
        db.execute(f"DELETE FROM stored.state WHERE key = {literal(key)}")
        db.execute(f"INSERT INTO stored.state VALUES ({literal(key)}, {literal(value)})")


@cache
def _views_digest() -> str:
    return fingerprint([_read(path) for path in [*_VIEWS, _COMMENTS]])


def with_statistics(sql: str, aggregate: str = "") -> str:
    """Fills in each statistic that is a metric, as a struct with the columns of the `metrics` view."""
    figures = (
        f"{{metric: '{name}', value: {aggregate}({name}), unit: '{metric.unit}', better: '{metric.better}', "
        f"low: {aggregate}({low}), high: {aggregate}({high})}}"
        for name, metric in STATISTICS.items()
        for low, high in [INTERVALS.get(name, ("NULL::DOUBLE", "NULL::DOUBLE"))]
    )
    return sql.replace("/* statistics */", ", ".join(figures))


def _read(script: Path) -> str:
    return with_statistics(script.read_text())


def _comment(db: DuckDBPyConnection) -> None:
    comments = tomllib.loads(_COMMENTS.read_text())
    statements = []
    for view in VIEW_NAMES:
        statements.append(f"COMMENT ON VIEW {view} IS {literal(comments['views'][view])}")
        known = comments["measurements"] | comments[view]
        statements += [
            f'COMMENT ON COLUMN {view}."{column}" IS {literal(known[column])}'
            for column in columns_of(db, view)
        ]
    db.execute(";".join(statements))
