"""Appending the home's bundles and imported files to the database, each exactly once."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import duckdb
from duckdb import DuckDBPyConnection

from ...engine.core.bundles import SUFFIX, CorruptBundle, bundle_id, read_bundle, runs_in_progress
from ...engine.core.errors import UserError
from ...engine.core.home import Home
from ...engine.core.records.base import utc_now
from ...engine.core.records.explanation import Explanations
from ...engine.core.records.measurement import Measurement
from ...engine.core.records.run import Run
from ..storage.connection import (
    Row,
    append_rows,
    blames_the_file,
    columns_of,
    fetch_value,
    first_line,
    literal,
    transaction,
)
from ..storage.quarantine import quarantine
from ..storage.writer import Warehouse, private_path
from .exclusions import refresh_exclusions
from .expected import refresh_expected
from .renames import apply_renames

# A batch is held in memory as Python objects and as JSON. A row costs about as much as 200 samples.
_BATCH_SAMPLES = 1_000_000
_ROW_SAMPLES = 200
_BAD_VALUE = (duckdb.ConversionException, duckdb.InvalidInputException, duckdb.OutOfRangeException)
_IMPORT_COLUMNS = {"measurement_id", "measured_at", "imported_at", "workload", "target", "agent", "status"}


@dataclass(frozen=True)
class _Pending:
    path: Path
    table: str
    id: str
    row: Row


def append(warehouse: Warehouse, now: datetime | None = None) -> int:
    """Take in the home's new bundles, imports and exclusions. Returns how many measurements were new."""
    db, home = warehouse.db, warehouse.home
    before = _count_measurements(db)
    left = _ingest(db, home)
    warehouse.warnings += [reason for reason in left if reason not in warehouse.warnings]
    refresh_exclusions(db, home, now or utc_now())
    apply_renames(db)
    refresh_expected(db, home)
    added = _count_measurements(db) - before
    warehouse.ingested += added
    return added


def has_results(home: Home) -> bool:
    return any(
        path.exists() for path in (home.bundles, imports_folder(home), private_path(home), home.warehouse)
    )


def imports_folder(home: Home) -> Path:
    return home.root / "imports"


def _ingest(db: DuckDBPyConnection, home: Home) -> list[str]:
    """Returns why any files were left where they are, to be tried again next time."""
    all_left = []
    done = dict(db.sql("SELECT path, digest FROM stored.ingested").fetchall())
    # Half of a night would look like a broken one. A night may begin or end while its files are listed.
    running = runs_in_progress(home)
    folders = list(_bundle_folders(home))
    running |= runs_in_progress(home)
    for folder, names in folders:
        # Names are compared rather than times, which would miss a file after the clock steps back.
        key, digest = str(folder.relative_to(home.root)), _digest(names)
        if done.get(key) != digest:
            left = _ingest_bundles(db, home, [folder / name for name in names], running)
            all_left += left
            if not left and not running:
                _mark(db, key, _digest([name for name in names if (folder / name).exists()]))
    for path in sorted(imports_folder(home).glob("[!.]*.parquet")):
        if (key := str(path.relative_to(home.root))) not in done:
            _ingest_import(db, home, path, key)
    return all_left


def _count_measurements(db: DuckDBPyConnection) -> int:
    return int(fetch_value(db, "SELECT count(*) FROM stored.measurements"))


def _bundle_folders(home: Home) -> Iterator[tuple[Path, list[str]]]:
    for folder, folders, files in os.walk(home.bundles):
        folders.sort()
        if names := sorted(name for name in files if name.endswith(SUFFIX) and not name.startswith(".")):
            yield Path(folder), names


def _digest(names: list[str]) -> str:
    return hashlib.sha256(os.fsencode("/".join(names))).hexdigest()


def _mark(db: DuckDBPyConnection, key: str, digest: str = "") -> None:
    with transaction(db):
        db.execute("DELETE FROM stored.ingested WHERE path = ?", [key])
        db.execute("INSERT INTO stored.ingested (path, digest) VALUES (?, ?)", [key, digest])


def _known(db: DuckDBPyConnection, ids: list[str]) -> set[str]:
    query = """
        WITH asked AS (SELECT unnest(from_json(?, '["VARCHAR"]')) AS id)
        SELECT measurement_id FROM stored.measurements WHERE measurement_id IN (FROM asked)
        UNION ALL SELECT run_id FROM stored.runs WHERE run_id IN (FROM asked)
        UNION ALL SELECT id FROM stored.explanations WHERE id IN (FROM asked)
    """
    return {found for (found,) in db.execute(query, [json.dumps(ids)]).fetchall()}


def _ingest_bundles(db: DuckDBPyConnection, home: Home, paths: list[Path], running: set[str]) -> list[str]:
    known = _known(db, [bundle_id(path) for path in paths if path.name.isascii()])
    left: list[str] = []
    batch: list[_Pending] = []
    weight = 0
    for pending in _read(home, [path for path in paths if bundle_id(path) not in known], left):
        if pending.row["run_id"] in running:
            continue
        batch.append(pending)
        weight += _ROW_SAMPLES + pending.row.get("sample_count", 0)
        if weight >= _BATCH_SAMPLES:
            _insert(db, home, batch)
            batch, weight = [], 0
    _insert(db, home, batch)
    return left


def _read(home: Home, paths: list[Path], left: list[str]) -> Iterator[_Pending]:
    for path in paths:
        try:
            bundle = read_bundle(path)
        except CorruptBundle as error:
            quarantine(home, path, f"it isn't a whole bundle ({error}). Restore it, or delete it.")
        except UserError as error:
            left.append(str(error))
        except OSError as error:
            left.append(f"Can't read {path}: {error.strerror}. It will be tried again next time.")
        else:
            if isinstance(bundle, Run):
                yield _Pending(path, "stored.runs", bundle.id, run_row(bundle))
            elif isinstance(bundle, Explanations):
                yield _Pending(path, "stored.explanations", bundle.id, json.loads(bundle.model_dump_json()))
            else:
                yield _Pending(path, "stored.measurements", bundle.id, measurement_row(bundle))


def _insert(db: DuckDBPyConnection, home: Home, batch: list[_Pending]) -> None:
    # A copy under another name isn't caught by its name, so the ids inside are what counts.
    renamed = any(pending.id != bundle_id(pending.path) for pending in batch)
    known = _known(db, [pending.id for pending in batch]) if renamed else set()
    new = list({pending.id: pending for pending in batch if pending.id not in known}.values())
    try:
        with transaction(db):
            for table in ("stored.runs", "stored.measurements", "stored.explanations"):
                append_rows(db, table, [pending.row for pending in new if pending.table == table])
    except _BAD_VALUE as error:
        if len(new) == 1:
            quarantine(home, new[0].path, f"it holds a value that can't be stored ({first_line(error)}).")
        else:
            _insert(db, home, new[: len(new) // 2])
            _insert(db, home, new[len(new) // 2 :])


def _ingest_import(db: DuckDBPyConnection, home: Home, path: Path, key: str) -> None:
    source = f"read_parquet({literal(path)}, hive_partitioning = false)"
    try:
        found = columns_of(db, f"FROM {source}").keys() & columns_of(db, "stored.measurements").keys()
        # Reading every value first tells a damaged file from a database that can't be written.
        db.execute(f"SELECT max(hash(COLUMNS(*))) FROM {source}").fetchall()
    except duckdb.Error as error:
        if not blames_the_file(error):
            raise
        quarantine(home, path, f"it can't be read ({first_line(error)}). Import its source again.")
        return
    if missing := _IMPORT_COLUMNS - found:
        quarantine(
            home, path, f"it has no {', '.join(sorted(missing))}. Use `nightlap import` to add history."
        )
        return
    db.execute(f"""
        INSERT INTO stored.measurements BY NAME
        SELECT {", ".join(f'"{name}"' for name in found)},
            workload AS recorded_workload, target AS recorded_target
        FROM {source}
        -- DISTINCT ON would hold every whole row in memory.
        WHERE file_row_number IN (
            SELECT min(file_row_number) FROM {source} ANTI JOIN stored.measurements USING (measurement_id)
            GROUP BY measurement_id
        )
        ORDER BY measured_at, measurement_id
    """)
    _mark(db, key)


def measurement_row(measurement: Measurement) -> Row:
    details = measurement.model_dump(include={"processes", "operators", "validation", "baseline_race"})
    validation = details["validation"] or {}
    row = measurement.summary() | {
        "recorded_workload": measurement.workload,
        "recorded_target": measurement.target,
        "process_samples": details["processes"],
        "sample_count": sum(len(process.samples_ms) for process in measurement.processes),
        "readings": [
            reading.metric.model_dump() | reading.model_dump(exclude={"metric"})
            for reading in {reading.metric.name: reading for reading in measurement.readings}.values()
        ],
        "operators": details["operators"],
        "output_checks": validation.get("outputs"),
        "divergence": validation.get("divergence"),
    }
    if (check := measurement.answers) and measurement.build:
        build = {"build": measurement.build.model_dump(mode="json")} if check.comparisons else {}
        row["answers"] = json.loads(check.model_dump_json()) | build
        complete = [(each.unrestored is None, each.reason is None) for each in check.comparisons]
        row["answers_key"] = f"{check.id} {check.stands_with} {complete}"
    if met := measurement.baseline_race:
        row["baseline_race"] = details["baseline_race"]
        row["baseline_build_id"] = met.baseline.id
        row["race_ratio"] = met.race.ratio if met.race else None
        row["race_moved"] = met.moved
    return row


def run_row(run: Run) -> Row:
    return run.model_dump() | {"run_id": run.id}
