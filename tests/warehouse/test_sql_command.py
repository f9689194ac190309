import csv
import io

import pytest

from nightlap.cli.sql import MOST_TABLE_ROWS
from nightlap.warehouse.query import current_verdict
from support.command import nightlap
from support.warehouse import store_night


@pytest.fixture(autouse=True)
def one_night(home):
    store_night(home, 0, {"workload": "=cmd|x[batch=1]", "params": {"batch": 1}})


def test_json_has_typed_values_and_keeps_repeated_columns():
    query = "SELECT measured_at, params, median_ms, 'nan'::DOUBLE AS x, 2 AS x, 3 AS x_1 FROM measurements"
    assert nightlap("sql", query, "--json").json == [
        {
            "measured_at": "2026-01-01T02:01:00+00:00",
            "params": {"batch": 1},
            "median_ms": 10,
            "x": None,
            "x_2": 2,
            "x_1": 3,
        }
    ]


def test_text_in_csv_stays_text_and_numbers_stay_numbers():
    printed = nightlap("sql", "SELECT workload, -median_ms AS n FROM measurements", "--csv").out
    assert list(csv.reader(io.StringIO(printed))) == [["workload", "n"], ["'=cmd|x[batch=1]", "-10.0"]]


def test_no_rows_still_give_a_header_or_an_empty_list():
    assert nightlap("sql", "SELECT id FROM findings", "--csv").out.split() == ["id"]
    assert nightlap("sql", "FROM findings", "--json").json == []


def test_a_table_shows_names_as_typed_and_says_when_it_is_cut_short():
    result = nightlap("sql", f"SELECT workload FROM measurements, range({MOST_TABLE_ROWS + 5})")
    assert result.out.count("=cmd|x[batch=1]") == MOST_TABLE_ROWS
    assert "--csv" in result.err


def test_a_query_can_come_from_standard_input_or_begin_with_a_comment(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("SET VARIABLE n = 2; SELECT getvariable('n') AS n;"))
    assert nightlap("sql", "-", "--json").json == [{"n": 2}]
    assert nightlap("sql", "-- mine\nSELECT 1 AS n", "--json").json == [{"n": 1}]


@pytest.mark.parametrize("query", ["DESCRIBE trends", "EXPLAIN FROM trends", "SHOW TABLES"])
def test_statements_other_than_select_run(query):
    result = nightlap("sql", query)
    assert (result.code, bool(result.out)) == (0, True)


def test_with_no_query_the_views_are_listed():
    assert "operator_times" in [row["view"] for row in nightlap("sql", "--json").json]


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["SELECT median FROM measurements"], "median_ms"),
        (["FROM measurement"], "measurements"),
        (["CREATE VIEW mine AS SELECT 1"], "views"),
        (["CREATE VIEW mine AS SELECT 1", "--home", "nowhere"], "views"),
        (["DELETE FROM stored.measurements"], "nightlap exclude"),
        (["FROM read_csv('no-such-file.csv')"], "no-such-file.csv"),
        (["COPY (SELECT 1) TO 'no-such-folder/out.csv'"], "no-such-folder"),
        ([" ; "], "empty"),
        (["--jsn"], "--json"),
        (["SELECT 1", "--json", "--csv"], "one of them"),
    ],
)
def test_a_mistake_exits_2_with_its_fix(arguments, fix):
    result = nightlap("sql", *arguments)
    assert (result.code, result.out) == (2, "")
    assert fix in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    ("query", "hint"),
    [
        (" ; ", 'nightlap sql "FROM trends LIMIT 10"'),
        ("FROM nowhere", "nightlap sql"),
        ("DELETE FROM stored.measurements", "nightlap exclude RUN_ID"),
    ],
)
def test_a_suggested_command_names_the_home(home, query, hint):
    assert f"{hint} --home {home.root}" in " ".join(nightlap("sql", query).err.split())


def test_a_warehouse_that_cannot_be_migrated_names_the_home_to_check(home, monkeypatch):
    monkeypatch.setattr("nightlap.warehouse.query.is_current", lambda *_: False)
    assert f"`nightlap check --home {home.root}`" in current_verdict(home).summary
