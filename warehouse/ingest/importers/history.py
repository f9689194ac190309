"""Importing files into the home."""

import gzip
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ....engine.core.bundles import SUFFIX, CorruptBundle, bundle_paths, read_bundle, write_bundle
from ....engine.core.errors import UserError
from ....engine.core.files import replacing
from ....engine.core.home import Home
from ....engine.core.records.base import fingerprint, utc_now
from ....engine.core.records.measurement import Measurement
from ...storage.connection import Row, append_rows, fetch_value, literal
from ...storage.writer import Warehouse
from ..append import append, imports_folder
from .columns import COLUMNS
from .options import ImportOptions
from .rows import read_rows

_BATCH_ROWS = 20_000
_BUNDLE_START = b'{"format_version"'


@dataclass(frozen=True)
class Imported:
    added: int
    already_there: int
    run_id: str | None
    """What `exclude` takes to undo the rows of tables; bundles keep their own runs."""
    warnings: list[str]


@dataclass(frozen=True)
class Offered:
    """What the files hold, all of it read and found sound."""

    bundles: list[Path]
    rows: list[Row]
    measurement_count: int


def read_files(paths: Sequence[Path], options: ImportOptions) -> Offered:
    bundles = [bundle for path in paths for bundle in _bundles_at(path)]
    measured = sum(map(_holds_measurement, bundles))
    tables = [path for path in paths if not _bundles_at(path)]
    rows = {row["measurement_id"]: row for path in tables for row in read_rows(path, options)}
    return Offered(bundles, list(rows.values()), measured + len(rows))


def store_files(warehouse: Warehouse, offered: Offered) -> Imported:
    run_id = _store_rows(warehouse, offered.rows) if offered.rows else None
    for path in offered.bundles:
        write_bundle(warehouse.home, read_bundle(path))
    added = append(warehouse)
    return Imported(added, offered.measurement_count - added, run_id, warehouse.warnings)


def _bundles_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.name.endswith(SUFFIX) and _has_bundle_start(path) else []
    if found := bundle_paths(Home(path).bundles if Home(path).bundles.is_dir() else path):
        return found
    raise UserError(
        f"{path} holds no bundles. Name another machine's home, or CSV, Parquet or JSON Lines files."
    )


def _has_bundle_start(path: Path) -> bool:
    """Gzipped JSON Lines may have a bundle's suffix too. A file too damaged to tell counts as a bundle."""
    try:
        with gzip.open(path) as file:
            return file.read(len(_BUNDLE_START)) == _BUNDLE_START
    except (OSError, EOFError, zlib.error):
        return path.exists()


def _holds_measurement(path: Path) -> bool:
    try:
        return isinstance(read_bundle(path), Measurement)
    except CorruptBundle as error:
        raise UserError(
            f"{path} isn't a whole bundle ({error}). Copy it again. Nothing was imported."
        ) from None


def _store_rows(warehouse: Warehouse, rows: list[Row]) -> str | None:
    """Write the rows that are new as one file of the home, and return their run's id."""
    db = warehouse.db
    columns = ", ".join(f'"{column}"' for column in COLUMNS)
    db.execute(f"CREATE TEMP TABLE offered AS SELECT {columns} FROM stored.measurements LIMIT 0")
    for start in range(0, len(rows), _BATCH_ROWS):
        append_rows(db, "offered", rows[start : start + _BATCH_ROWS])
    db.execute("DELETE FROM offered WHERE measurement_id IN (SELECT measurement_id FROM stored.measurements)")
    ids = fetch_value(db, "SELECT string_agg(measurement_id ORDER BY measurement_id) FROM offered")
    if ids is None:
        return None
    _warn_of_rivals(warehouse)
    digest = fingerprint(ids)
    stamps = f"{literal(digest[:32])} AS run_id, {literal(f'{utc_now():%F %T}')}::TIMESTAMP AS imported_at"
    with replacing(imports_folder(warehouse.home) / f"{digest}.parquet") as draft:
        query = f"SELECT *, {stamps} FROM offered ORDER BY measured_at"
        db.execute(f"COPY ({query}) TO {literal(draft)} (FORMAT parquet, COMPRESSION zstd)")
    return digest[:32]


def _warn_of_rivals(warehouse: Warehouse) -> None:
    """The usual cause is one file imported twice, under two units."""
    count, run_id = warehouse.db.execute("""
        SELECT count(*), any_value(run_id)
        FROM measurements SEMI JOIN offered USING (measured_at, workload, target, agent)
        WHERE NOT excluded
    """).fetchall()[0]
    if count:
        warehouse.warnings.append(
            f"{count:,} stored rows have the time and series of a new row, but another value. "
            f"If the earlier ones are wrong:  nightlap exclude {run_id}"
        )
