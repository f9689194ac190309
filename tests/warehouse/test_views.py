import re
from pathlib import Path

import pytest

from nightlap.engine.core.records.race import BaselineRace
from nightlap.engine.core.records.timing import OperatorTime, ProcessSamples
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.findings.finding import Finding
from nightlap.warehouse.storage.connection import connect
from nightlap.warehouse.storage.schema import migrate as migrations
from support.command import nightlap
from support.records import build, night, race
from support.warehouse import publish, rows, store_night, values

MANUAL = Path(__file__).parents[2] / "docs" / "sql.md"


def test_every_view_and_column_has_a_comment(home):
    publish(home)
    columns = rows(home, "FROM duckdb_columns() WHERE schema_name = 'main' AND NOT internal")
    assert {column["table_name"] for column in columns} == set(migrations.VIEW_NAMES)
    assert [column["column_name"] for column in columns if not column["comment"]] == []
    assert values(home, "SELECT count(comment) FROM duckdb_views() WHERE NOT internal") == [
        len(migrations.VIEW_NAMES)
    ]


def test_the_findings_view_has_every_field_of_a_finding(home):
    assert set(values(home, "DESCRIBE findings")) == {*Finding.model_fields, "sentence", "blame", "remedy"}


def test_a_trend_has_one_row_a_night_against_the_nights_before(home):
    for number, median_ms in enumerate([10, 12, 11, 22]):
        store_night(home, number, {"median_ms": median_ms})
    store_night(home, 0.1, {"median_ms": 10})
    store_night(home, 4, {"median_ms": 99}, ad_hoc=True)
    store_night(home, 5, {"status": "crashed"})
    trend = rows(home, "FROM trends ORDER BY night")
    assert [row["measurements"] for row in trend] == [2, 1, 1, 1]
    assert [row["rolling_median_ms"] for row in trend] == [10, 11, 11, 11.5]
    assert [row["change"] for row in trend] == [None, pytest.approx(0.2), 0, 1]


def test_the_race_index_chains_races_and_ignores_the_machines_drift(home):
    a, b, c, d = (build(version) for version in "abcd")
    nights = [(a, None), (b, race(1.3, a, b)), (b, None), (c, race(1.01, b, c)), (c, None), (b, None)]
    nights += [(d, race(0.5, b, d)), (d, None)]
    for number, (built, raced) in enumerate(nights):
        store_night(home, number, {"median_ms": 10 + number, "build": built, "baseline_race": raced})
    index = values(home, "SELECT race_index FROM trends ORDER BY night")
    assert index == pytest.approx([1, 1.3, 1.3, 1.313, 1.313, 1.3, 0.65, 0.65])


def test_a_race_repeated_after_a_kill_counts_once_in_the_index(home):
    a, b = build("a"), build("b")
    nights = [
        (a, None),
        (b, race(1.3, a, b)),
        (b, race(1.3, a, b)),
        (a, race(1 / 1.3, b, a)),
        (b, race(1.3, a, b)),
    ]
    for number, (built, raced) in enumerate(nights):
        store_night(home, number, {"build": built, "baseline_race": raced})
    assert values(home, "SELECT race_index FROM trends ORDER BY night") == pytest.approx(
        [1, 1.3, 1.3, 1, 1.3]
    )


def test_a_race_comes_back_whole(home):
    raced = race(1.3)
    store_night(home, 0, {"baseline_race": raced})
    store_night(home, 1, {"baseline_race": BaselineRace(baseline=build(), note="other inputs")})
    store_night(home, 2)
    first, second = rows(home, "FROM races ORDER BY measured_at")
    assert BaselineRace.model_validate_json(first["baseline_race"]) == raced
    assert (first["verdict"], first["ratio"], first["cause"]) == ("slower", 1.3, "runtime")
    assert (second["verdict"], second["note"]) == (None, "other inputs")


def test_samples_keep_their_process_phase_and_order(home):
    costs = {"load_ms": 1, "first_run_ms": 1, "cpu_ms": 1, "peak_memory_mb": 1}
    first = ProcessSamples(samples_ms=[3, 2], warmup_ms=[9], **costs)
    second = ProcessSamples(samples_ms=[4], device_samples_ms=[1], **costs)
    store_night(home, 0, {"processes": [first, second]})
    found = rows(home, "SELECT process, phase, iteration, time_ms FROM samples ORDER BY ALL")
    assert [tuple(row.values()) for row in found] == [
        (1, "timed", 1, 3),
        (1, "timed", 2, 2),
        (1, "warmup", 1, 9),
        (2, "device", 1, 1),
        (2, "timed", 1, 4),
    ]


def test_a_series_is_due_at_its_schedules_next_time_in_its_zone(home):
    store_night(home, 0, {"workload": "removed"}, {})
    store_night(home, 1, cron="30 9 * * 1", timezone="America/New_York")
    store_night(home, 2, {"workload": "tried"}, ad_hoc=True)
    store_night(home, 2, {"workload": "by hand"}, suite="other", cron=None)
    found = rows(home, "SELECT workload, due_at::VARCHAR AS due FROM expected_series")
    assert {row["workload"]: row["due"] for row in found} == {
        "encoder": "2026-01-05 14:30:00",
        "by hand": None,
    }


def test_a_later_migration_keeps_the_rows_and_a_failed_one_changes_nothing(home, tmp_path, monkeypatch):
    store_night(home, 0)
    publish(home)
    added = tmp_path / "next.sql"
    monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, added])
    added.write_text("ALTER TABLE stored.ingested ADD COLUMN size BIGINT; SELECT error('half way')")
    with pytest.raises(Exception, match="half way"):
        publish(home)
    added.write_text("ALTER TABLE stored.ingested ADD COLUMN extra BIGINT")
    assert values(home, "DESCRIBE stored.ingested") == ["path", "digest", "extra"]
    store_night(home, 1)
    assert publish(home).ingested == 1


def test_the_file_is_in_the_storage_format_of_duckdb_1_4(home):
    publish(home)
    with connect(home.warehouse, read_only=True) as db:
        [(tags,)] = db.execute("SELECT tags FROM duckdb_databases() WHERE NOT internal").fetchall()
    assert tags["storage_version"].startswith("v1.4.0")


def test_each_of_the_manuals_ten_queries_gives_rows(home):
    old, new = build(), build("1.27.0")
    for number in range(3):
        slow = number == 2
        operators = [OperatorTime(name="act", op_type="PRelu", time_ms=6 if slow else 3)]
        encoder = {"median_ms": 13 if slow else 10, "build": new if slow else old, "operators": operators}
        encoder["baseline_race"] = race(1.3, old, new) if slow else None
        failing = {"workload": "detector", "status": "mismatch", "reason": "boxes differ"}
        store_night(home, number, encoder, {"target": "opencv", "median_ms": 20}, failing)
    check(home, night(2.1))
    section = MANUAL.read_text().partition("## Ten queries")[2].partition("\n## ")[0]
    queries = re.findall(r"```sql\n(.*?)```", section, re.DOTALL)
    assert len(queries) == 10
    for query in queries:
        assert nightlap("sql", query, "--json").json, query
