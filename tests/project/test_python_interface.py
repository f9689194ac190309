"""The functions that a notebook or a test calls in place of the commands."""

import asyncio
import subprocess
import sys

import onnx
import psutil
import pytest

import nightlap
from nightlap.engine.core.records.explanation import Explanation
from nightlap.engine.core.records.race import Bisection
from support import command
from support.models import dense

QUICK = {"runs": 5, "warmup": 1, "min_seconds": 0}
PRIVATE_URL = "https://me:secret@host.invalid/m.onnx"


def test_every_export_shows_in_dir():
    assert set(nightlap.__all__) <= set(dir(nightlap))


def test_bench_has_the_keys_of_the_json_as_attributes_and_leaves_no_process(tmp_path):
    model, before = dense(tmp_path / "net.onnx"), set(psutil.Process().children())
    result = nightlap.bench(model, targets="onnxruntime", dims={"batch": 3}, **QUICK)
    assert set(psutil.Process().children()) <= before
    (found,) = result.measurements
    assert (result.exit_status, found.status, found.dims, found.runs) == (0, "ok", {"batch": 3}, 5)
    assert found.validation.outputs[0].passed
    (printed,) = command.nightlap("bench", model, *command.QUICK, "--json").json["measurements"]
    assert printed.keys() == found.model_dump().keys()
    assert printed.keys() <= set(dir(found))


def test_a_model_that_fails_has_a_status_and_raises_nothing(tmp_path):
    (tmp_path / "net.onnx").write_text("not a model")
    result = nightlap.validate(tmp_path / "net.onnx")
    assert result.exit_status != 0
    assert (result.measurements[0].status, result.measurements[0].median_ms) == ("invalid", None)


def test_compare_gives_the_verdict_and_the_exit_status(tmp_path):
    small, large = dense(tmp_path / "small.onnx"), dense(tmp_path / "large.onnx", layers=64)
    result = nightlap.compare(small, large, min_change=0.05, budget=20)
    assert (result.verdict, result.exit_status, result.new.workload) == ("slower", 1, "large")
    assert 1 < result.low <= result.ratio <= result.high


def test_a_search_has_an_exit_status_too():
    assert Bisection().exit_status == 0
    ends = [{"problem": "none"}, {"stopped": "budget"}, {"problem": "slower", "stopped": "interrupt"}]
    assert [Explanation(workload="a", target="b", **end).exit_status for end in ends] == [0, 1, 130]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: nightlap.bench(), "needs a model"),
        (lambda model: nightlap.bench(model, target="opencv"), 'Did you mean "targets"'),
        (lambda model: nightlap.bench(model, runs="many"), "runs: .* not 'many'"),
        (lambda model: nightlap.bench(model, runs=0), "runs"),
        (lambda model: nightlap.bench(onnx.load(model)), "not a ModelProto"),
        (lambda model: nightlap.validate(model, targets=["onnxrutime"]), "onnxruntime"),
        (lambda model: nightlap.compare(model), "two sides"),
        (lambda model: nightlap.compare(model, model, budget="soon"), "number of seconds"),
        (lambda model: nightlap.compare("missing.onnx", model), "missing.onnx"),
        (lambda model: nightlap.bisect(model, good="1.27.0", bad="1.28.0", min_change=5), "between 0 and 1"),
        (lambda model: nightlap.bisect(model, good=1.26, bad=1.30), "good takes text in quotes"),
        (lambda model: nightlap.explain(model, good=1.26), "good takes text in quotes"),
        (lambda model: nightlap.explain(PRIVATE_URL, targets=["onnxruntime", "opencv"]), r"//\*\*\*@host"),
        (lambda model: nightlap.sql("FROM nowhere"), "lists the views"),
    ],
)
def test_a_mistake_raises_a_user_error_that_names_it(call, words, tmp_path):
    with pytest.raises(nightlap.UserError, match=words):
        call(dense(tmp_path / "net.onnx"))


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "error:coroutine .* never awaited", "error::pytest.PytestUnraisableExceptionWarning"
)
def test_a_notebook_runs_a_night_and_queries_it(prefect_api, tmp_path):
    async def cell():
        return nightlap.run(dense(tmp_path / "net.onnx"), home=tmp_path / "elsewhere", **QUICK)

    night = asyncio.run(cell())
    assert (night.exit_status, night.gate.passed, night.findings) == (0, True, [])
    assert night.report.is_file()
    frame = nightlap.sql("SELECT workload, median_ms FROM measurements", home=str(tmp_path / "elsewhere"))
    assert frame.to_dict("records") == [{"workload": "net", "median_ms": night.measurements[0].median_ms}]


NOTEBOOK = """
import logging, sys, nightlap
nightlap.run(sys.argv[1], runs=5, warmup=1, min_seconds=0)
logging.getLogger("mine").warning("seen by default")
logging.basicConfig(level=logging.INFO)
logging.info("seen once asked for")
"""


@pytest.mark.slow
def test_a_notebooks_logging_works_after_a_night(prefect_api, tmp_path):
    cell = [sys.executable, "-c", NOTEBOOK, dense(tmp_path / "net.onnx")]

    logged = subprocess.run(cell, capture_output=True, text=True, check=True, cwd=tmp_path).stderr

    assert logged.splitlines()[:2] == ["seen by default", "INFO:root:seen once asked for"]
