"""The files in results/ were written by the tools themselves, with results/write.sh."""

import json
import statistics
from datetime import UTC, datetime
from pathlib import Path

import pytest

from nightlap.warehouse.ingest.importers import rows
from support.command import nightlap
from support.importing import saved, stored, stored_metrics

RESULTS = Path(__file__).with_name("results")
(ASV_FILE,) = RESULTS.glob("asv/ci/*-*.json")
ASV, GOOGLE, PYTEST = (
    json.loads(path.read_text()) for path in (ASV_FILE, RESULTS / "google.json", RESULTS / "pytest.json")
)
COMMIT = ASV["commit_hash"]


@pytest.fixture(autouse=True)
def _after_the_files_were_written(monkeypatch):
    monkeypatch.setattr(rows, "utc_now", lambda: datetime(2100, 1, 1, tzinfo=UTC))


def imported(*arguments):
    result = nightlap("import", *arguments, "--json")
    assert result.code == 0, result.err
    return result.json


def test_pytest_benchmark(home):
    assert imported(RESULTS / "pytest.json")["added"] == 3
    assert stored(home, "workload, median_ms, max_ms", order="workload") == sorted(
        (
            test["name"],
            pytest.approx(test["stats"]["median"] * 1000),
            pytest.approx(test["stats"]["max"] * 1000),
        )
        for test in PYTEST["benchmarks"]
    )
    machine = PYTEST["machine_info"]
    assert set(stored(home, "target, agent, processor, commit")) == {
        ("CPython-3.11", machine["node"], machine["cpu"]["brand_raw"], COMMIT)
    }


def test_a_folder_of_runs_on_hosted_runners_gets_advice_on_their_names(home, tmp_path):
    folder = tmp_path / ".benchmarks" / "Linux-CPython-3.11-64bit"
    folder.mkdir(parents=True)
    for day in range(1, 6):
        run = PYTEST | {"datetime": f"2026-03-0{day}T02:00:00", "machine_info": {"node": f"runner-{day}"}}
        saved(folder, json.dumps(run), f"000{day}.json")
    assert "--agent ci" in imported(folder.parent)["warnings"][0]
    assert imported(folder.parent, "--agent=ci")["added"] == 15


def test_google_benchmark_gives_the_median_of_its_repetitions_with_rates_and_failures(home):
    assert "allocations" in imported(RESULTS / "google.json")["warnings"][0]
    runs = [run for run in GOOGLE["benchmarks"] if run["name"] == "sum_range/10"]
    assert stored_metrics(home, "workload, metric, value, better")[:2] == [
        (
            "sum_range/10",
            "items_per_second",
            statistics.median(r["items_per_second"] for r in runs),
            "higher",
        ),
        (
            "sum_range/10",
            "median_ms",
            pytest.approx(statistics.median(r["real_time"] for r in runs) / 1000),
            "lower",
        ),
    ]
    assert stored(home, "workload, status, reason, commit", order="workload") == [
        ("broken", "crashed", "no such device", COMMIT),
        ("sum_range/10", "ok", None, COMMIT),
        ("sum_range/1000", "ok", None, COMMIT),
    ]


def test_google_benchmark_with_only_aggregates_gives_their_median(home, tmp_path):
    aggregates = [run for run in GOOGLE["benchmarks"] if run["run_type"] == "aggregate"]
    assert imported(saved(tmp_path, json.dumps(GOOGLE | {"benchmarks": aggregates})))["added"] == 2
    medians = [run["real_time"] / 1000 for run in aggregates if run["aggregate_name"] == "median"]
    assert [ms for _, ms in stored(home, order="workload")] == pytest.approx(medians)


def test_google_benchmarks_csv(home):
    imported(RESULTS / "google.csv", "--agent=ci", "--commit=abc", "--better=lower")
    lines = (RESULTS / "google.csv").read_text().splitlines()
    median = next(line for line in lines if line.startswith('"sum_range/10_median"')).split(",")[2]
    values = dict(stored_metrics(home, "metric, value")[:3])
    assert (values["allocations"], values["median_ms"]) == (3, pytest.approx(float(median) / 1000))
    assert set(stored(home, "measured_at, commit")) == {(datetime.fromisoformat(lines[0][:19]), "abc")}


def test_asv_gives_a_series_for_each_combination_of_parameters(home):
    assert imported(RESULTS / "asv")["warnings"] == []
    times, (peak,) = ASV["results"]["sums.Sums.time_sum"][0], ASV["results"]["sums.peakmem_list"][0]
    assert stored_metrics(home, "workload, metric, value, better") == [
        ("sums.Sums.time_sum[kind=list,size=1000]", "median_ms", pytest.approx(times[2] * 1000), "lower"),
        ("sums.Sums.time_sum[kind=list,size=10]", "median_ms", pytest.approx(times[0] * 1000), "lower"),
        ("sums.Sums.time_sum[kind=tuple,size=1000]", "median_ms", pytest.approx(times[3] * 1000), "lower"),
        ("sums.peakmem_list", "peak_memory_mb", peak / 2**20, "lower"),
        ("sums.track_accuracy", "accuracy", 0.91, "higher"),
    ]
    assert ("sums.time_broken", "crashed") in stored(home, "workload, status")
    assert set(stored(home, "epoch_ms(measured_at), target, agent, commit")) == {
        (ASV["date"], "virtualenv-py3.11", "ci", COMMIT)
    }
    assert imported(ASV_FILE)["added"] == 0


def test_github_action_benchmark(home, tmp_path):
    """The action is on no package index, so this file is written here, after its source."""
    suites = {
        "Python": ("pytest", 200.5, "iter/sec"),
        "Go": ("go", 1500, "ns/op\t      64 B/op\t       2 allocs/op"),
        "Java": ("jmh", 9, "ops/ms"),
        "Custom": ("customBiggerIsBetter", 91, "Percent"),
        "Empty": ("cargo", 0, "ns/iter"),
    }
    entries = {
        suite: [
            {
                "commit": {"id": COMMIT, "message": "Sum", "timestamp": "2026-02-27T10:00:00+02:00"},
                "date": 1772323200000,
                "tool": tool,
                "benches": [{"name": suite.lower(), "value": value, "unit": unit, "range": "± 1"}],
            }
        ]
        for suite, (tool, value, unit) in suites.items()
    }
    data = json.dumps({"lastUpdate": 1772323200000, "repoUrl": "", "entries": entries}, indent=2)
    assert (
        "Left out empty"
        in imported(saved(tmp_path, f"window.BENCHMARK_DATA = {data}", "data.js"))["warnings"][0]
    )
    assert stored_metrics(home, "target, metric, value, better") == [
        ("Custom", "percent", 91, "higher"),
        ("Go", "median_ms", 0.0015, "lower"),
        ("Java", "ops_per_second", 9, "higher"),
        ("Python", "iterations_per_second", 200.5, "higher"),
    ]
    assert set(stored(home, "measured_at::DATE::VARCHAR, commit")) == {("2026-03-01", COMMIT)}
    assert imported(saved(tmp_path, data, "benchmark-data.json"))["added"] == 0


def test_a_run_with_no_results_is_pointed_out(tmp_path):
    assert (
        "holds no results"
        in imported(saved(tmp_path, json.dumps(PYTEST | {"benchmarks": []})))["warnings"][0]
    )


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (PYTEST | {"benchmarks": [{"name": "a"}]}, "looks like a file of pytest-benchmark"),
        (GOOGLE | {"context": []}, "looks like a file of Google Benchmark"),
        ({"commit_hash": COMMIT, "results": {}, "version": 1}, "asv update"),
    ],
)
def test_a_tools_file_that_cannot_be_read_says_why(tmp_path, document, message):
    result = nightlap("import", saved(tmp_path, json.dumps(document)))
    assert (result.code, message in result.err) == (2, True)
