import csv
import io
from pathlib import Path

import pytest

from nightlap.engine.suite.loading import BUILTIN, load_suite
from support.command import QUICK, nightlap

EXAMPLES = Path(__file__).parents[2] / "examples"


def not_ok(*arguments):
    measurements = nightlap("validate", *arguments, "--json").json["measurements"]
    assert measurements
    return [(m["workload"], m["target"], m["reason"]) for m in measurements if m["status"] != "ok"]


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.toml")), ids=lambda path: path.name)
def test_every_example_loads(path):
    assert load_suite(path).pairs()


@pytest.mark.parametrize(
    ("name", "points"),
    [("single-thread", 16), ("multi-thread", 12), ("batch-single-thread", 16), ("batch-multi-thread", 12)],
)
def test_each_recurrent_sweep_covers_three_cells_in_three_forms(name, points):
    assert len(load_suite(EXAMPLES / f"rnn-{name}.toml").pairs()) == 9 * points


def test_the_built_in_suite_is_ten_generated_models_that_are_right_on_both_runtimes():
    suite = load_suite(BUILTIN)
    assert [workload.generate for workload in suite.workloads] == ["topk"] * 6 + ["dense"] + ["rnn"] * 3
    assert [target.runtime for target in suite.targets] == ["onnxruntime", "opencv"]
    assert not_ok(BUILTIN) == []


@pytest.mark.parametrize(
    "arguments",
    [("operators.toml",), ("dense.toml", "--dim", "rows=2000"), ("rnn.toml", "--only", "rnn[directions=2]")],
    ids=lambda arguments: arguments[0],
)
@pytest.mark.slow
def test_the_examples_that_need_no_download_validate(arguments):
    assert not_ok(EXAMPLES / arguments[0], *arguments[1:]) == []


def test_a_sweep_as_csv_has_each_forms_speedup_over_native():
    only = ("--only", "rnn[cell=gru,hidden=32,sequence=16]")
    result = nightlap("bench", EXAMPLES / "rnn-single-thread.toml", *only, *QUICK, "--csv")
    rows = list(csv.DictReader(io.StringIO(result.out)))
    assert [row["status"] for row in rows] == ["ok"] * 3
    for row in rows:
        assert float(row["speedup"]) == pytest.approx(float(rows[0]["median_ms"]) / float(row["median_ms"]))
