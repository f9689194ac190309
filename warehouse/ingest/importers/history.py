"""Importing files into the home."""

import gzip
import pickle
import tempfile
import unicodedata
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import IO

from duckdb import DuckDBPyConnection

from ....engine.core.bundles import SUFFIX, CorruptBundle, bundle_paths, read_bundle, write_bundle
from ....engine.core.errors import UserError
from ....engine.core.files import replacing
from ....engine.core.home import Home
from ....engine.core.records.base import fingerprint, utc_now
from ....engine.core.records.measurement import Measurement
from ...storage.connection import Row, append_rows, fetch_value, literal
from ...storage.writer import Warehouse
from ..append import append, imports_folder
from .options import SERIES, STORED, ImportOptions
from .rows import read_rows
from .tools import is_asv_description
from .units import parse_unit

_BATCH_ROWS = 10_000
_SPARING = "SET memory_limit = '400MB'; SET threads = 2"
"""DuckDB spills the rest, so that a million rows take less than 1 GB in all."""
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
    batches: IO[bytes]
    """The rows wait on disk, as a million of them would take gigabytes of memory."""
    batch_count: int
    measurement_count: int
    warnings: list[str]


@contextmanager
def read_files(paths: Sequence[Path], options: ImportOptions) -> Iterator[Offered]:
    found = {path: _bundles_at(path) for path in paths}
    bundles = [bundle for path in found for bundle in found[path]]
    count = sum(map(_holds_measurement, bundles))
    tables = [table for path in found if not found[path] for table in _tables_at(path)]
    warnings: list[str] = []
    rows = _distinct(read_rows(tables, options, warnings))
    with tempfile.TemporaryFile() as batches:
        batch_count = 0
        while batch := list(islice(rows, _BATCH_ROWS)):
            pickle.dump(batch, batches)
            count, batch_count = count + len(batch), batch_count + 1
        batches.seek(0)
        yield Offered(bundles, batches, batch_count, count, warnings)


def store_files(warehouse: Warehouse, offered: Offered) -> Imported:
    run_id = _store_rows(warehouse, offered) if offered.batch_count else None
    for path in offered.bundles:
        write_bundle(warehouse.home, read_bundle(path))
    added = append(warehouse)
    return Imported(added, offered.measurement_count - added, run_id, offered.warnings + warehouse.warnings)


def _distinct(rows: Iterator[Row]) -> Iterator[Row]:
    seen: set[int] = set()
    for row in rows:
        if (number := int(row["measurement_id"], 16)) not in seen:
            seen.add(number)
            yield row


def _bundles_at(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.name.endswith(SUFFIX) and _has_bundle_start(path) else []
    return bundle_paths(Home(path).bundles if Home(path).bundles.is_dir() else path)


def _tables_at(path: Path) -> list[Path]:
    """A folder is one in which a tool keeps its results, such as `.benchmarks` or `.asv/results`."""
    files = sorted([*path.rglob("[!.]*.json"), *path.rglob("data.js")]) if path.is_dir() else [path]
    tables = [file for file in files if not is_asv_description(file)]
    if path.is_dir() and (not tables or (path / "format.json").exists()):
        raise UserError(
            f"{path} holds no bundles and no tool's results. Name another machine's home, or CSV, Parquet "
            "or JSON files."
        )
    return tables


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


def _store_rows(warehouse: Warehouse, offered: Offered) -> str | None:
    """Write the rows that are new as one file of the home, and return their run's id."""
    db = warehouse.db
    db.execute(_SPARING)
    columns = ", ".join(f'"{column}"' for column in (*STORED, "params", "readings"))
    db.execute(f"CREATE TEMP TABLE offered AS SELECT {columns} FROM stored.measurements LIMIT 0")
    units = _Units(db)
    for _ in range(offered.batch_count):
        append_rows(db, "offered", list(map(units.converted, pickle.load(offered.batches))))
    _warn_of_late_columns(warehouse)
    db.execute("DELETE FROM offered WHERE measurement_id IN (SELECT measurement_id FROM stored.measurements)")
    ids = fetch_value(db, "SELECT string_agg(measurement_id ORDER BY measurement_id) FROM offered")
    if ids is None:
        return None
    _warn_of_rivals(warehouse)
    _warn_of_passing_agents(warehouse)
    _warn_of_spread(warehouse)
    _warn_of_spellings(warehouse)
    digest = fingerprint(ids)
    stamps = f"{literal(digest[:32])} AS run_id, {literal(f'{utc_now():%F %T}')}::TIMESTAMP AS imported_at"
    with replacing(imports_folder(warehouse.home) / f"{digest}.parquet") as draft:
        query = f"SELECT *, {stamps} FROM offered ORDER BY measured_at"
        db.execute(f"COPY ({query}) TO {literal(draft)} (FORMAT parquet, COMPRESSION zstd)")
    db.execute("DROP TABLE offered")
    return digest[:32]


class _Units:
    """A series keeps each metric in the unit that it first came in, and in one direction."""

    def __init__(self, db: DuckDBPyConnection) -> None:
        stored = db.execute("""
            SELECT workload, target, agent, reading ->> 'name', arg_max(reading ->> 'unit', measured_at)
            FROM (SELECT *, unnest(readings) AS reading FROM stored.measurements)
            ANTI JOIN stored.excluded_runs USING (run_id)
            GROUP BY ALL
        """).fetchall()
        self._units: dict[tuple[str, ...], str] = {row[:4]: row[4] or "" for row in stored}
        self._directions: dict[tuple[str, ...], str] = {}

    def converted(self, row: Row) -> Row:
        for reading in row.get("readings", ()):
            key = (row["workload"], row["target"], row["agent"], reading["name"])
            own, kept = parse_unit(reading["unit"]), parse_unit(self._units.setdefault(key, reading["unit"]))
            if own.dimension != kept.dimension:
                clash = f'is in "{kept.text}" and in "{own.text}", which don\'t convert'
            elif self._directions.setdefault(key, reading["better"]) != reading["better"]:
                clash = "is better both lower and higher"
            else:
                reading.update(value=float(reading["value"] * own.scale / kept.scale), unit=kept.text)
                continue
            raise UserError(
                f"{reading['name']} of {row['workload']} on {row['target']} {clash}. Correct the rows, "
                "or give them different metrics. Nothing was imported."
            )
        return row


def _warn_of_late_columns(warehouse: Warehouse) -> None:
    """An id leaves these out, so a row that is there already doesn't gain them."""
    for (run_id,) in warehouse.db.execute("""
        SELECT DISTINCT old.run_id FROM offered JOIN measurements AS old USING (measurement_id)
        WHERE old.imported AND (offered.processor <> coalesce(old.processor, '')
            OR offered."commit" <> coalesce(old."commit", ''))
        ORDER BY 1 LIMIT 5
    """).fetchall():
        warehouse.warnings += [
            f"The rows of run {run_id} are kept as they are, without this processor or commit. To replace "
            f"them, delete {path}, run  nightlap rebuild{warehouse.home.flag}  and import all of that run's "
            "files again."
            for path in imports_folder(warehouse.home).glob(f"{run_id}*.parquet")
        ]


def _warn_of_passing_agents(warehouse: Warehouse) -> None:
    """Hosted CI gives each job a new host name, and tools record that as the machine."""
    agents, moments = warehouse.db.execute(
        "SELECT count(DISTINCT agent), count(DISTINCT measured_at) FROM offered"
    ).fetchall()[0]
    if agents > 3 and agents <= moments < 2 * agents:
        warehouse.warnings.append(
            f"{moments:,} runs came from {agents:,} agents, so no series has a history. If these are runners "
            "of one kind, exclude this run and import again with  --agent ci"
        )


def _warn_of_spread(warehouse: Warehouse) -> None:
    """No column may tell two settings apart, but their times still do."""
    for workload, target in warehouse.db.execute("""
        SELECT workload, target FROM (
            SELECT workload, target, agent, max(median_ms) > 2 * min(median_ms) AS is_wide
            FROM offered GROUP BY workload, target, agent, measured_at::DATE
        ) GROUP BY workload, target, agent HAVING avg(is_wide::INTEGER) > 0.5 ORDER BY ALL LIMIT 1
    """).fetchall():
        warehouse.warnings.append(
            f"On most days, rows of {workload} on {target} are more than 2 times apart. If they are of "
            "different settings, exclude this run and import again with  --by HEADING"
        )


def _warn_of_spellings(warehouse: Warehouse) -> None:
    for column in SERIES:
        spellings: dict[str, str] = {}
        for (name,) in warehouse.db.execute(f"SELECT DISTINCT {column} FROM offered ORDER BY 1").fetchall():
            other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
            if other != name:
                warehouse.warnings.append(
                    f'The {column}s "{other}" and "{name}" are different series. If they are one, exclude '
                    "this run, and import again with one spelling."
                )
                break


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
            f"If the earlier ones are wrong:  nightlap exclude {run_id}{warehouse.home.flag}"
        )
