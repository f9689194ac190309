import gzip
import json
import shutil
from datetime import datetime, timedelta, timezone

import duckdb
import pytest

from nightlap.engine.core.bundles import bundle_paths, write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.warehouse.ingest.append import imports_folder
from nightlap.warehouse.storage.quarantine import list_quarantined
from support.records import measurement, night, statistics
from support.warehouse import publish, rows, store_night, values


def write_import(home, name, ids):
    imports_folder(home).mkdir(parents=True, exist_ok=True)
    duckdb.connect().execute(f"""
        COPY (
            SELECT 2.5 AS median_ms, unnest({ids}) AS measurement_id, TIMESTAMP '2025-01-01' AS measured_at,
                TIMESTAMP '2026-01-01' AS imported_at, 'r' AS run_id, 'old' AS workload, 'ort' AS target,
                'cpu' AS agent, 'ok' AS status, 1 AS a_later_column
        ) TO '{imports_folder(home) / name}'
    """)


def edit(path, change):
    envelope = json.loads(gzip.decompress(path.read_bytes()))
    change(envelope)
    path.write_bytes(gzip.compress(json.dumps(envelope).encode()))


def renamed(workload, was=None, target="ort", target_was=None):
    return ExpectedSeries(workload=workload, workload_was=was, target=target, target_was=target_was)


def names(home):
    return values(home, "SELECT workload || '/' || target FROM measurements ORDER BY measured_at, median_ms")


def test_each_bundle_is_appended_once(home):
    store_night(home, 0)
    assert [publish(home).ingested, publish(home).ingested] == [1, 0]
    store_night(home, 0, {"workload": "late"})
    store_night(home, 1)
    assert publish(home).ingested == 2
    assert rows(home, "SELECT (FROM measurements SELECT count(*)) m, count(*) r FROM runs") == [
        {"m": 3, "r": 3}
    ]


def test_a_row_holds_every_key_of_the_summary(home):
    measured = measurement(workload='Ünï "x"\n\'); --', params={"batch": 8}, warnings=["constant"])
    write_bundle(home, measured)
    [row] = rows(home, "FROM measurements")
    summary = measured.summary() | {"measured_at": measured.measured_at.replace(tzinfo=None)}
    for key, value in summary.items():
        nested = isinstance(value, dict | list) and isinstance(row[key], str)
        assert (json.loads(row[key]) if nested else row[key]) == value, key


def test_times_are_stored_in_utc(home):
    write_bundle(home, measurement(measured_at=datetime(2026, 3, 1, 1, tzinfo=timezone(timedelta(hours=9)))))
    assert values(home, "SELECT measured_at::VARCHAR FROM measurements") == ["2026-02-28 16:00:00"]


def test_a_bundle_copied_under_another_name_or_folder_is_not_doubled(home):
    path = write_bundle(home, measurement())
    shutil.copy(path, path.with_name("copy of it.json.gz"))
    publish(home)
    shutil.copytree(path.parent, home.bundles / "backup" / "old")
    assert publish(home).ingested == 0
    assert values(home, "SELECT count(*) FROM measurements") == [1]


@pytest.mark.parametrize("content", [b"", b"not gzip", gzip.compress(b"[]", mtime=0), "truncated", "flipped"])
def test_a_corrupt_bundle_is_quarantined_and_the_rest_go_in(home, content):
    bad, good = measurement(), measurement()
    path = write_bundle(home, bad)
    write_bundle(home, good)
    whole = path.read_bytes()
    damaged = {"truncated": whole[:-9], "flipped": whole[:99] + bytes([whole[99] ^ 1]) + whole[100:]}
    path.write_bytes(damaged.get(content, content))

    assert values(home, "SELECT measurement_id FROM measurements") == [good.id]
    [aside] = list_quarantined(home)
    assert (aside.path.name, aside.path.read_bytes()) == (path.name, damaged.get(content, content))
    assert "isn't a whole bundle" in aside.reason

    write_bundle(home, bad)
    assert publish(home).ingested == 1


def test_a_value_too_large_for_its_column_costs_only_its_own_bundle(home):
    for runs in (100, 10**30, 100, 100):
        write_bundle(home, measurement(statistics=statistics(runs=runs)))
    assert publish(home).ingested == 3
    assert ["can't be stored" in aside.reason for aside in list_quarantined(home)] == [True]


def test_a_bundle_in_a_newer_format_is_left_in_place_and_named_each_time(home):
    path = write_bundle(home, measurement())
    write_bundle(home, measurement())
    edit(path, lambda envelope: envelope.update(format_version=99))
    for ingested in (1, 0):
        warehouse = publish(home)
        assert warehouse.ingested == ingested
        assert [str(path) in warning and "newer" in warning for warning in warehouse.warnings] == [True]
    assert path in bundle_paths(home.bundles)


def test_imports_are_appended_by_column_name_without_known_ids(home):
    write_import(home, "a.parquet", ["1", "2", "2"])
    publish(home)
    write_import(home, "b.parquet", ["2", "3"])
    assert publish(home).ingested == 1
    query = "SELECT measurement_id FROM measurements WHERE imported AND NOT ad_hoc AND median_ms = 2.5"
    assert sorted(values(home, query)) == ["1", "2", "3"]


def test_a_damaged_import_is_quarantined(home):
    write_import(home, "a.parquet", ["1"])
    (imports_folder(home) / "b.parquet").write_bytes(b"PAR1 half")
    assert publish(home).ingested == 1
    assert [aside.path.name for aside in list_quarantined(home)] == ["b.parquet"]


def test_a_history_follows_two_renames_even_after_was_is_removed(home):
    store_night(home, 0, {"workload": "a"})
    publish(home)
    store_night(home, 1, {"workload": "b"}, expected=[renamed("b", was="a")])
    store_night(home, 2, {"workload": "b", "target": "x"}, expected=[renamed("b", None, "x", "ort")])
    store_night(home, 3, {"workload": "b", "target": "x"})
    publish(home)
    assert names(home) == ["b/x"] * 4
    assert values(home, "SELECT recorded_workload FROM measurements ORDER BY measured_at") == list("abbb")


def test_a_new_workload_can_take_an_old_name(home):
    store_night(home, 0, {"workload": "a"})
    store_night(home, 1, {"workload": "b"}, expected=[renamed("b", was="a")])
    both = [{"workload": "b", "median_ms": 1}, {"workload": "a", "median_ms": 2}]
    store_night(home, 2, *both, expected=[renamed("b", was="a"), renamed("a")])
    assert names(home) == ["b/ort", "b/ort", "b/ort", "a/ort"]


def test_two_workloads_can_swap_names(home):
    both = [{"workload": "a", "median_ms": 1}, {"workload": "b", "median_ms": 2}]
    store_night(home, 0, *both)
    store_night(home, 1, *both, expected=[renamed("a", was="b"), renamed("b", was="a")])
    assert names(home) == ["b/ort", "a/ort", "a/ort", "b/ort"]


def test_a_rename_leaves_other_agents_alone(home):
    store_night(home, 0, {"workload": "a"}, agent="gpu")
    store_night(home, 1, {"workload": "b"}, expected=[renamed("b", was="a")])
    assert names(home) == ["a/ort", "b/ort"]


def test_a_night_dated_before_the_last_is_still_taken_in(home):
    store_night(home, 5)
    publish(home)
    store_night(home, 2)
    store_night(home, 5, {"measured_at": night(5) - timedelta(hours=1)})
    assert publish(home).ingested == 2
