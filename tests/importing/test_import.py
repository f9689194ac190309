import csv
import gzip
import io
import json
import random
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.errors import UserError
from nightlap.engine.core.home import Home
from nightlap.warehouse.ingest.importers import sheets
from nightlap.warehouse.ingest.importers.cells import read_date, read_number
from nightlap.warehouse.ingest.importers.options import ImportOptions
from support import records
from support.command import nightlap
from support.importing import read_rows, saved, stored

HEADER = "measured_at,workload,target,agent,median_ms\n"
CLEAN = HEADER + "2026-03-01,café,ort,cpu,3.879\n2026-03-13,café,ort,cpu,1204.5\n"
EXPECTED = [
    (datetime(2026, 3, 1, tzinfo=UTC), "café", 3.879),
    (datetime(2026, 3, 13, tzinfo=UTC), "café", 1204.5),
]


def dated(first, second):
    return CLEAN.replace("2026-03-01", first).replace("2026-03-13", second)


def semicolons(text):
    return text.replace(",", ";").replace(".", ",")


SPELLINGS = {
    "semicolons and decimal commas": semicolons(CLEAN),
    "grouped thousands": semicolons(CLEAN).replace("1204", "1.204"),
    "tabs": CLEAN.replace(",", "\t"),
    "a byte-order mark": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "header case and spaces": CLEAN.replace(HEADER, "Measured At, WORKLOAD ,Target,Agent,Median (ms)\n"),
    "title rows": "sep=,\nLatency, by night\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,,,\n\n"),
    "two files joined": CLEAN.replace("879\n", "879\n" + HEADER),
    "units in cells": CLEAN.replace("3.879", "3879 µs").replace("1204.5", "1.2045 s"),
    "a note of two lines": CLEAN.replace("_ms", "_ms,note").replace("879", '879,"hot,\nso run again"'),
    "day first": dated("01/03/2026", "13/03/2026"),
    "month first": dated("3/1/26 12:00 AM", "3/13/26 12:00 AM"),
    "dots": dated("01.03.2026", "13.03.2026"),
    "month names": dated("1 Mar 2026", '"March 13, 2026"'),
    "offsets": dated("2026-03-01T02:00+02:00", "2026/03/13 02:00 UTC+2"),
    "Unix time": dated("1772323200", "1773360000000"),
    "spreadsheet days": dated("46082", "46094.0"),
    "JSON Lines": "\n".join(
        json.dumps(
            {"Measured_At": str(at), "workload": name, "target": "ort", "agent": "cpu", "median_ms": ms}
        )
        for at, name, ms in EXPECTED
    ),
}
MISTAKES = {
    "an ambiguous date": (dated("01/03/2026", "02/03/2026"), "line 2.*ambiguous.*--date-order"),
    "dates in both orders": (dated("13/03/2026", "03/14/2026"), "line 3.*month above 12"),
    "a date with no day": (dated("March 2026", "2026-03-13"), "line 2.*lacks its day"),
    "a zone's abbreviation": (dated("1 Mar 2026 02:00 CST", "2026-03-13"), "line 2.*CST"),
    "an ambiguous comma": (HEADER + '2026-03-01,a,b,c,"1,234"\n', "line 2.*--decimal"),
    "an unquoted comma": (HEADER + "2026-03-01,a,b,c,1,25\n", "line 2.*more cells"),
    "a negative time": (CLEAN.replace("1204.5", "-4"), "line 3.*positive"),
    "a missing time": (CLEAN.replace("1204.5", "NaN"), "line 3.*median_ms has no value"),
    "a missing column": (CLEAN.replace("median_ms", "latency"), "--map median_ms="),
    "a broken JSON line": (SPELLINGS["JSON Lines"][:-9], "line 2"),
    "the year first, in two digits": (dated("26-03-01", "26-03-13"), "line 2.*ambiguous.*ymd"),
    "a quote left open in a column that isn't imported": (
        CLEAN.replace("_ms", "_ms,note").replace("879", '879,"rerun').replace("4.5", "4.5,"),
        "line 2.*quote isn't closed",
    ),
    "a wider table under the first": (
        CLEAN + HEADER.replace("_ms", "_ms,p95_ms") + "2026-03-14,a,b,c,1,2\n",
        "line 4.*differs from the one on line 1",
    ),
    "nothing": ("\n", "empty"),
    "a point that may group thousands": (
        semicolons(CLEAN).replace("3,879", "998").replace("1204,5", "1.002"),
        "line 3.*1.002.*--decimal",
    ),
    "a unit that means nothing": (CLEAN.replace("3.879", "3.879 parsecs"), "line 2.*parsecs.*--better"),
    "an endless line": (CLEAN + "x," * 2**20, "line 4.*over the limit of 1,048,576 characters"),
    "an endless name": (CLEAN.replace("ort", "x" * 1001), "line 2.*over the limit of 1,000 characters"),
    "deeply nested objects": ('{"a":' * 100_000, "line 1.*nest beyond the limit"),
    "deeply nested lists": ("[" * 100_000, "nests lists"),
    "a list that was cut off": (
        "[" + SPELLINGS["JSON Lines"].replace("\n", ",\n"),
        "line 2.*closes its list",
    ),
    "half of a character": (SPELLINGS["JSON Lines"].replace("u00e9", "ud800"), "line 1.*half of a character"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_gives_the_rows_of_a_clean_one(tmp_path, spelling):
    rows = read_rows(saved(tmp_path, SPELLINGS[spelling]), ImportOptions())
    assert [(row["measured_at"], row["workload"], row["median_ms"]) for row in rows] == EXPECTED
    assert rows == read_rows(saved(tmp_path, CLEAN), ImportOptions())


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_bad_file_gets_its_line_and_cause(tmp_path, mistake):
    content, message = MISTAKES[mistake]
    with pytest.raises(UserError, match=message):
        read_rows(saved(tmp_path, content), ImportOptions())


def test_a_file_of_no_bytes_is_called_empty_and_nothing_else(tmp_path, caplog):
    with pytest.raises(UserError, match="is empty"):
        read_rows(saved(tmp_path, b""), ImportOptions())
    assert not caplog.records


def test_ids_are_those_that_earlier_releases_gave(tmp_path):
    rows = read_rows(saved(tmp_path, CLEAN + CLEAN.splitlines()[1]), ImportOptions())
    assert [row["measurement_id"][:8] for row in rows] == ["c8b1241f", "03e8ad67", "2625a7b7"]


def test_points_in_a_file_with_semicolons_are_never_taken_in_silence(tmp_path):
    path = saved(tmp_path, CLEAN.replace(",", ";").replace("1204.5", "4.100"))
    assert "--decimal comma" in nightlap("import", path, "--json").json["warnings"][0]
    assert [row["median_ms"] for row in read_rows(path, ImportOptions(decimal="comma"))] == [3879, 4100]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_over_the_limit_is_refused_packed_or_not(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", 1000)
    with pytest.raises(UserError, match=r"over the limit.*Parquet"):
        read_rows(saved(tmp_path, pack((CLEAN * 20).encode())), ImportOptions())


def test_one_json_object_has_a_limit_that_lines_of_them_have_not(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_DOCUMENT_CHARACTERS", 200)
    monkeypatch.setattr(sheets, "MAX_LINE_CHARACTERS", 150)
    lines = SPELLINGS["JSON Lines"]
    assert len(read_rows(saved(tmp_path, lines), ImportOptions())) == 2
    with pytest.raises(UserError, match="for one JSON object"):
        read_rows(saved(tmp_path, '{"measurements": [' + lines.replace("\n", ",") + "]}"), ImportOptions())


@pytest.mark.slow
def test_escapes_in_a_name_are_stored_but_reach_no_terminal_or_markdown(home, tmp_path):
    name, today = "a\x1b]0;title\x07\x1b[2J\x9b\u202eb", datetime.now(UTC)
    lines = (
        f"{today - timedelta(days=30 - n)},{name},ort,cpu,{10.01 + n % 3 / 100 + 5 * (n > 20)}\n"
        for n in range(30)
    )
    assert nightlap("import", saved(tmp_path, HEADER + "".join(lines))).code == 0
    assert set(stored(home, "workload")) == {(name,)}
    bad = saved(tmp_path, f"{HEADER}{name},a,b,c,1", "bad.csv")
    for command in (["check", "--markdown"], ["findings"], ["sql", "FROM trends"], ["import", bad]):
        result = nightlap(*command)
        assert "0;title" in result.out + result.err
        assert not set(result.out + result.err) & set("\x1b\x07\x9b\u202e")


def test_importing_again_or_as_parquet_adds_nothing(home, tmp_path):
    path, parquet = saved(tmp_path, CLEAN), tmp_path / "history [1].parquet"
    duckdb.execute(f"COPY (FROM '{path}') TO '{parquet}'")
    assert nightlap("import", path, "--json").json["added"] == 2
    assert nightlap("import", path, parquet, "--json").json["added"] == 0
    assert nightlap("rebuild").code == 0
    assert stored(home, "workload, median_ms, imported") == [("café", 3.879, True), ("café", 1204.5, True)]


def test_flags_supply_what_the_file_lacks(home, tmp_path):
    path = saved(tmp_path, "when,model,seconds\n01/03/2026 02:00,encoder,0.0031\n")
    flags = "--map measured_at=when --map model=workload --map median_ms=seconds --unit s --date-order dmy"
    result = nightlap("import", path, *flags.split(), "--target=ort", "--agent=ci", "--timezone=Europe/Oslo")
    assert result.code == 0, result.err
    assert stored(home, "measured_at::VARCHAR, workload, agent, median_ms") == [
        ("2026-03-01 01:00:00", "encoder", "ci", 3.1)
    ]


@pytest.mark.parametrize(
    ("median", "p95", "unit", "expected_ms"),
    [
        ("latency (µs)", "tail", None, (0.002, 0.003)),
        ("realTimeNs", "p95_ms", None, (0.000002, 3)),
        ("Time [seconds]", "tail", "us", (0.002, 0.003)),
        ("latency", "p95_ms", "s", (2000, 3)),
        ("median_ms", "p95_ms", "s", (2000, 3000)),
        ("timings", "tails", None, (2, 3)),
    ],
)
def test_a_unit_that_ends_a_heading_is_heeded(tmp_path, median, p95, unit, expected_ms):
    path = saved(tmp_path, HEADER.replace("median_ms", f"{median},{p95}") + "2026-03-01,a,b,c,2,3\n")
    (row,) = read_rows(path, ImportOptions(columns={"median_ms": median, "p95_ms": p95}, unit=unit))
    assert (row["median_ms"], row["p95_ms"]) == expected_ms


def test_dates_with_the_year_first_are_read_when_the_order_is_given(tmp_path):
    rows = read_rows(saved(tmp_path, dated("26-03-01", "26/3/13")), ImportOptions(date_order="ymd"))
    assert [row["measured_at"] for row in rows] == [moment for moment, *_ in EXPECTED]


def test_one_bad_row_in_the_last_file_imports_nothing(home, tmp_path):
    result = nightlap("import", saved(tmp_path, CLEAN), saved(tmp_path, CLEAN + "soon,a,b,c,1\n", "bad.csv"))
    assert result.code == 2
    assert "bad.csv, line 4" in result.err
    assert stored(home) == []


def test_the_same_file_under_another_unit_is_pointed_out(tmp_path):
    first = nightlap("import", saved(tmp_path, CLEAN), "--json").json
    second = nightlap("import", saved(tmp_path, CLEAN), "--unit", "s", "--json").json
    assert f"nightlap exclude {first['run_id']}" in second["warnings"][0]


def test_another_machines_bundles_arrive_once_and_a_torn_one_stops_the_import(home, tmp_path):
    other = Home(tmp_path / "other")
    write_bundle(other, records.run())
    path = write_bundle(other, records.measurement(7.0))
    torn = saved(tmp_path, path.read_bytes()[:-20], path.name)
    assert nightlap("import", other.root, torn).code == 2
    assert stored(home) == []
    assert [nightlap("import", source, "--json").json["added"] for source in (other.root, path)] == [1, 0]
    assert stored(home) == [("encoder", 7.0)]


@pytest.mark.slow
def test_a_kill_at_any_point_of_an_import_leaves_all_of_its_rows_or_none(home, tmp_path):
    path = saved(tmp_path, CLEAN)
    script = (
        "import os, sys; from nightlap.cli.main import run_command; left = [int(sys.argv[1])]\n"
        "def hook(event, _):\n"
        "    left[0] -= event in ('os.rename', 'os.symlink', 'os.remove')\n"
        "    if not left[0] and event != 'os.kill': os.kill(os.getpid(), 9)\n"
        "sys.dont_write_bytecode = True; sys.addaudithook(hook); run_command(['import', sys.argv[2]])"
    )
    codes = []
    for point in random.Random(0).sample(range(1, 11), 5):
        shutil.rmtree(home.root, ignore_errors=True)
        codes.append(subprocess.run([sys.executable, "-c", script, str(point), path]).returncode)
        assert nightlap("import", path, "--json").json["added"] in (0, 2)
        assert len(stored(home)) == 2
    assert -9 in codes


@given(st.floats(min_value=1e-6, max_value=1e9))
def test_any_positive_number_reads_back_exactly_under_either_mark(value):
    assert float(read_number(repr(value), "point")[0]) == value
    assert float(read_number(repr(value).replace(".", ","), "comma")[0]) == value


@given(st.datetimes(datetime(2000, 1, 1), datetime(2060, 1, 1), timezones=st.just(UTC)))  # noqa: DTZ001
def test_any_moment_reads_back_from_each_spelling(moment):
    moment = moment.replace(microsecond=0)
    for form, order in [
        ("%FT%TZ", None),
        ("%d/%m/%Y %T", "dmy"),
        ("%m/%d/%y %r", "mdy"),
        ("%d %b %Y %T", None),
    ]:
        assert read_date(moment.strftime(form), order, UTC) == moment


@given(st.lists(st.text('0123456789,.;:/-+" eETZmar\n', max_size=14), min_size=2, max_size=2))
def test_any_cells_give_rows_or_a_user_error(tmp_path_factory, cells):
    path = saved(tmp_path_factory.getbasetemp(), f"{HEADER}{cells[0]},a,b,c,{cells[1]}\n")
    try:
        rows = read_rows(path, ImportOptions())
    except UserError as error:
        rows = []
        assert "line" in str(error)  # noqa: PT017
    assert all(row["median_ms"] > 0 for row in rows)


ROWS = st.tuples(
    st.dates(date(2000, 1, 1), date(2025, 1, 1)),
    st.text("abé[]=1,;|\"'# ", max_size=8).map("w{}x".format),
    st.floats(1e-3, 1e6),
)


@given(st.lists(ROWS, min_size=1, max_size=6), st.sampled_from(",;\t|"), st.permutations(range(5)))
def test_any_table_reads_back_under_any_delimiter_and_order_of_columns(
    tmp_path_factory, written, delimiter, order
):
    text = io.StringIO()
    lines = [HEADER.strip().split(","), *([day, name, "ort", "cpu", ms] for day, name, ms in written)]
    csv.writer(text, delimiter=delimiter).writerows([line[at] for at in order] for line in lines)
    rows = read_rows(saved(tmp_path_factory.getbasetemp(), text.getvalue()), ImportOptions(decimal="point"))
    assert [(row["measured_at"].date(), row["workload"], row["median_ms"]) for row in rows] == written
    assert len({row["measurement_id"] for row in rows}) == len(written)


def test_two_spellings_of_one_name_are_pointed_out(tmp_path):
    path = saved(tmp_path, CLEAN.replace("ort", "ORT", 1))
    assert '"ORT" and "ort"' in nightlap("import", path, "--json").json["warnings"][0]
