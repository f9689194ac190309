"""Files to import, and what became of them."""

from nightlap.warehouse.ingest.importers import rows
from nightlap.warehouse.query import reading


def saved(folder, content, name="history.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def read_rows(path, options):
    return list(rows.read_rows([path], options, []))


def stored(home, columns="workload, median_ms", view="measurements", order="measured_at"):
    with reading(home) as db:
        return db.sql(f"SELECT {columns} FROM {view} ORDER BY {order}").fetchall()


def stored_metrics(home, columns="metric, value, unit, better"):
    return stored(home, columns, "metrics", "measured_at, workload, metric")
