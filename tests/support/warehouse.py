"""Filling a home and looking into its warehouse."""

from datetime import timedelta

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.warehouse.query import reading
from nightlap.warehouse.storage.connection import fetch_rows
from nightlap.warehouse.updates import refresh
from support.records import measurement, night, run


def store_night(home, number, *results, **run_fields):
    """A run and its measurements, each given as its fields. With none, one of encoder on ort."""
    results = [{"workload": "encoder", "target": "ort"} | fields for fields in results or [{}]]
    expected = [ExpectedSeries(workload=r["workload"], target=r["target"]) for r in results]
    started = run(**{"started_at": night(number), "expected": expected} | run_fields)
    write_bundle(home, started)
    shared = {"run_id": started.id, "agent": started.agent, "ad_hoc": started.ad_hoc}
    for fields in results:
        moment = started.started_at + timedelta(minutes=1)
        write_bundle(home, measurement(**shared | {"measured_at": moment} | fields))
    return started


def publish(home):
    return refresh(home)


def rows(home, query):
    with reading(home) as db:
        return fetch_rows(db, query)


def values(home, query):
    """The first column."""
    return [next(iter(row.values())) for row in rows(home, query)]
