import json
from datetime import UTC, datetime, timedelta

import pytest

from nightlap.engine.core.errors import UserError
from nightlap.warehouse.ingest.importers.options import ImportOptions
from support.command import nightlap
from support.importing import read_rows, saved, stored, stored_metrics

SERIES = {"workload": "net", "target": "ort", "agent": "ci"}
FLAGS = [f"--{name}={value}" for name, value in SERIES.items()]


def table(folder, header, *lines, name="history.csv"):
    """A line that is a list holds the several rows of one night. The last night was yesterday."""
    first = datetime.now(UTC).replace(hour=2, minute=0, second=0, microsecond=0) - timedelta(days=len(lines))
    rows = (
        f"{first + timedelta(days=night)},{row}\n"
        for night, line in enumerate(lines)
        for row in (line if isinstance(line, list) else [line])
    )
    return saved(folder, f"measured_at,{header}\n{''.join(rows)}", name)


def rows_of(path, **options):
    return read_rows(path, ImportOptions(constants=SERIES, **options))


def findings():
    nightlap("check")
    return [
        (f["kind"], f["workload"], f["metric"], round(f["ratio"], 2))
        for f in nightlap("findings", "--json").json["findings"]
    ]


def test_a_unit_that_changes_down_a_column_is_converted_row_by_row(tmp_path):
    lines = [f"{930 + n % 3},us" for n in range(20)] + [f"{1.042 + n % 3 / 1000},ms" for n in range(10)]
    path = table(tmp_path, "value,unit", *lines)
    assert nightlap("import", path, "--map", "median_ms=value", "--unit", "s", *FLAGS).code == 0
    assert findings() == [("regression", "net", "median_ms", 1.12)]


def test_a_rate_that_falls_is_a_regression_even_if_it_was_mapped_to_the_median(home, tmp_path):
    path = table(
        tmp_path, "value,unit", *(f"{(200.1 if n < 20 else 150.1) + n % 3 / 10},iter/sec" for n in range(30))
    )
    assert nightlap("import", path, "--map", "median_ms=value", *FLAGS).code == 0
    assert stored_metrics(home)[0] == ("iterations_per_second", 200.1, "iter/sec", "higher")
    assert findings() == [("regression", "net", "iterations_per_second", 0.75)]


@pytest.mark.parametrize(
    ("heading", "cell", "expected"),
    [
        ("QPS", "7", ("queries_per_second", 7, "qps", "higher")),
        ("items_per_second", "7", ("items_per_second", 7, "items/second", "higher")),
        ("Speed (tokens/s)", "7", ("tokens_per_second", 7, "tokens/s", "higher")),
        ("throughput", "7", ("throughput", 7, "", "higher")),
        ("result", "7 MB/s", ("bytes_per_second", 7, "MB/s", "higher")),
        ("result", "7 MBps", ("bytes_per_second", 7, "MBps", "higher")),
        ("result", "7 Mb/s", ("bits_per_second", 7, "Mb/s", "higher")),
        ("result", "7 Gbps", ("bits_per_second", 7, "Gbps", "higher")),
        ("result", "0 B/op", ("bytes_per_op", 0, "B/op", "lower")),
        ("result", "7 ms/token", ("ms_per_token", 7, "ms/token", "lower")),
        ("result", "7000 ns/iter", 0.007),
        ("ns_per_op", "7000", 0.007),
        ("Time / s", "7", 7000),
        ("result", "2 min", 120_000),
    ],
)
def test_a_heading_or_a_cell_says_what_is_measured(tmp_path, heading, cell, expected):
    (row,) = rows_of(table(tmp_path, heading, cell), columns={"median_ms": heading})
    assert (row.get("median_ms") or tuple(row["readings"][0].values())) == expected


@pytest.mark.parametrize("heading", ["Units", "time_unit", "delay_unit"])
def test_a_unit_column_is_found_under_its_other_names_and_holds_for_the_other_times(tmp_path, heading):
    path = table(tmp_path, f"delay,tail,{heading}", "2,3,us")
    (row,) = rows_of(path, columns={"median_ms": "delay", "p95_ms": "tail"})
    assert (row["median_ms"], row["p95_ms"]) == (0.002, 0.003)


def test_the_lines_of_one_moment_are_one_measurement_in_any_order(home, tmp_path):
    lines = ["median_ms,2,s,", "load_ms,40,,", "accuracy,0.9,,", "drift,-0.5,px,Lower is better"]
    for order, added in ((lines, 1), (lines[::-1], 0)):
        path = table(tmp_path, "metric,value,unit,better", order)
        assert nightlap("import", path, *FLAGS, "--json").json["added"] == added
    assert stored_metrics(home) == [
        ("accuracy", 0.9, "", "higher"),
        ("drift", -0.5, "px", "lower"),
        ("load_ms", 40, "ms", "lower"),
        ("median_ms", 2000, "ms", "lower"),
    ]


def test_a_metric_keeps_its_first_unit_across_imports_or_is_refused(home, tmp_path):
    def imported(*lines):
        return nightlap("import", table(tmp_path, "value,unit", *lines), "--metric=first_token", *FLAGS)

    imported("0.2,s", "0.25,s")
    assert imported("300,ms").code == 0
    assert sorted(stored_metrics(home, "value, unit")) == [(0.2, "s"), (0.25, "s"), (0.3, "s")]
    assert 'is in "s" and in "MB", which don\'t convert' in imported("5,MB").err


def test_a_direction_is_never_guessed(tmp_path):
    path = table(tmp_path, "metric,value", "score,3")
    with pytest.raises(UserError, match=r"line 2.*--better"):
        rows_of(path)
    assert rows_of(path, better="higher")[0]["readings"][0]["better"] == "higher"


def test_the_processor_and_the_commit_are_stored(home, tmp_path):
    path = table(tmp_path, "median_ms,cpu,git_sha", "1,A,abc", "2,B,def")
    assert nightlap("import", path, "--map", "processor=cpu", *FLAGS).code == 0
    assert stored(home, "processor, commit") == [("A", "abc"), ("B", "def")]


@pytest.mark.parametrize(
    ("heading", "cell", "flags", "hinted"),
    [
        ("CPU model", "A64FX", [], "--map 'processor=CPU model'"),
        ("hardware", "AMD EPYC 7763 64-Core Processor", [], "--map processor=hardware"),
        ("cpu", "A64FX", ["--map", "processor=cpu"], None),
        ("cpu", "A64FX", ["--ignore", "cpu"], None),
        ("cpu", "97%", [], None),
        ("cpu", "true", [], None),
        ("gpu", "AMD Radeon", [], None),
    ],
)
def test_an_unmapped_column_that_names_the_processor_gets_a_hint(tmp_path, heading, cell, flags, hinted):
    path = table(tmp_path, f"median_ms,{heading}", "1,", f"2,{cell}")
    warnings = nightlap("import", path, *flags, *FLAGS, "--json").json["warnings"]
    assert [hinted in warning for warning in warnings] == ([True] if hinted else [])


def test_a_processor_that_is_mapped_too_late_gets_advice_that_works(home, tmp_path):
    path = table(tmp_path, "median_ms,cpu", "1,A", "2,B")
    mapped = ("import", path, "--map", "processor=cpu", *FLAGS, "--json")
    nightlap("import", path, *FLAGS)
    (kept,) = home.root.glob("imports/*.parquet")
    assert f"delete {kept}, run  nightlap rebuild" in nightlap(*mapped).json["warnings"][0]
    kept.unlink()
    assert nightlap("rebuild").code == 0
    assert [nightlap(*mapped).json["warnings"] for _ in range(2)] == [[], []]
    assert stored(home, "processor") == [("A",), ("B",)]


@pytest.mark.parametrize(
    ("settings", "heading", "names"),
    [
        ([{"params": {"batch_size": n}} for n in (1, 8)], "params.batch_size", ["1", "8"]),
        ([{"input_shape": [n, 3]} for n in (1, 8)], "input_shape", ["1x3", "8x3"]),
    ],
)
def test_settings_in_json_objects_and_lists_keep_series_apart(tmp_path, settings, heading, names):
    records = [{"measured_at": "2026-03-01", "median_ms": 2, **each} for each in settings]
    path = saved(tmp_path, json.dumps(records), "history.json")
    with pytest.raises(UserError, match=f"--by {heading}"):
        rows_of(path)
    assert [row["workload"].rpartition("=")[2][:-1] for row in rows_of(path, by=[heading])] == names


def test_a_point_that_may_group_thousands_is_refused_between_bars(tmp_path):
    path = saved(tmp_path, "measured_at|median_ms|note\n2026-03-01|998|\n2026-03-02|1.002|\n")
    with pytest.raises(UserError, match="--decimal"):
        rows_of(path)


def test_a_benchmark_that_google_benchmark_skipped_is_named(tmp_path):
    runs = [{"name": "BM_Gpu", "skipped": True, "real_time": 0}, {"name": "BM_Cpu", "real_time": 5}]
    path = saved(tmp_path, json.dumps({"context": {"date": "2026-03-01"}, "benchmarks": runs}), "runs.json")
    result = nightlap("import", path, "--agent", "ci", "--json").json
    assert (result["added"], "BM_Gpu: it was skipped" in result["warnings"][0]) == (1, True)


def test_rows_of_several_settings_are_refused_and_then_split_as_advised(home, tmp_path):
    nights = [
        [
            f"1,32,{6.5 + n % 3 / 100}",
            f"1,128,{25.5 + n % 3 / 10}",
            f"8,128,{(204.1 if n < 20 else 286.1) + n % 3}",
        ]
        for n in range(30)
    ]
    path = table(tmp_path, "batch_size,Sequence Length,median_ms", *nights)
    assert "--by 'batch_size,Sequence Length'" in nightlap("import", path, *FLAGS).err
    assert "--by 'Sequence Length'" in nightlap("import", path, *FLAGS, "--by", "batch_size").err
    assert nightlap("import", path, *FLAGS, "--by", "batch_size,Sequence Length").code == 0
    assert findings() == [("regression", "net[batch_size=8,sequence_length=128]", "median_ms", 1.4)]
    assert stored(home, "DISTINCT params ->> 'batch_size'", order="1") == [("1",), ("8",)]


@pytest.mark.parametrize(
    ("heading", "nights"),
    [
        ("flavour", [["a", "b"], ["b", "a"], ["a", "b"]]),
        ("runtime_version", [["1.26", "1.27"]] * 2),
        ("threads", [["1", "4"]]),
        ("threads", [["1"], ["1"], ["4"]]),
    ],
)
def test_a_setting_shows_by_its_heading_or_by_coming_back_each_day(tmp_path, heading, nights):
    path = table(tmp_path, f"{heading},median_ms", *([f"{value},5" for value in night] for night in nights))
    with pytest.raises(UserError, match=f"--by {heading}"):
        rows_of(path)
    assert len(rows_of(path, ignore=[heading])) == sum(map(len, nights))


@pytest.mark.parametrize(
    ("heading", "nights"),
    [
        ("repeat", [["1", "2"]] * 3),
        ("build", [["101", "102"], ["103", "104"], ["105", "106"]]),
        ("runtime_version", [["1.26"], ["1.26", "1.27"], ["1.27"]]),
        ("author", [["a", "b"], ["a", "a"], ["b", "b", "a"], ["b", "b"]]),
        ("threads", [[""], ["1"]]),
    ],
)
def test_repeats_and_notes_are_no_settings(tmp_path, heading, nights):
    path = table(tmp_path, f"{heading},median_ms", *([f"{value},5" for value in night] for night in nights))
    assert len(rows_of(path)) == sum(map(len, nights))


@pytest.mark.parametrize(("nights", "warns"), [(["a", "b"] * 5, True), (["a"] * 5 + ["b"] * 5, False)])
def test_values_that_take_turns_by_day_are_pointed_out(tmp_path, nights, warns):
    path = table(tmp_path, "quant,median_ms", *(f"{value},5" for value in nights))
    warnings = nightlap("import", path, *FLAGS, "--json").json["warnings"]
    assert ["--by quant" in warning for warning in warnings] == [True] * warns


def test_settings_are_compared_across_the_files_of_one_import(tmp_path):
    paths = [table(tmp_path, "batch,median_ms", f"{batch},5", name=f"{batch}.csv") for batch in (1, 8)]
    assert "--by batch" in nightlap("import", *paths, *FLAGS).err


def test_rows_far_apart_on_each_day_are_pointed_out_though_no_column_tells_them_apart(tmp_path):
    path = table(tmp_path, "median_ms", ["5", "40"], ["5.1", "41"])
    assert "different settings" in nightlap("import", path, *FLAGS, "--json").json["warnings"][0]


def test_a_direction_given_for_a_score_leaves_the_times_beside_it_alone(home, tmp_path):
    path = table(tmp_path, "metric,value,unit", ["score,3,", "first_token,200,ms"])
    (warning,) = nightlap("import", path, "--better=higher", *FLAGS, "--json").json["warnings"]
    assert "first_token stays better lower" in warning
    assert stored_metrics(home, "metric, better") == [("first_token", "lower"), ("score", "higher")]


@pytest.mark.parametrize(("column", "cell"), [("median_ms", "3"), ("value", "3"), ("value", "3 MB")])
def test_a_direction_given_for_a_files_only_metric_holds(tmp_path, column, cell):
    (row,) = rows_of(table(tmp_path, "score", cell), columns={column: "score"}, better="higher")
    assert "median_ms" not in row
    assert row["readings"][0]["better"] == "higher"


def test_whole_hundreds_in_another_column_cast_no_doubt_on_a_decimal_point(tmp_path):
    path = saved(tmp_path, "measured_at\tmedian_ms\tpeak_memory_mb\n2026-03-01\t12.701\t512\n")
    assert [(row["median_ms"], row["peak_memory_mb"]) for row in rows_of(path)] == [(12.701, 512)]
