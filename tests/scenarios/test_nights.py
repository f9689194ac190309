"""Each scenario through two nights, with a fault that only it can see."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.command import nightlap, nightlap_process
from support.suites import QUICK_TIMING

pytestmark = pytest.mark.slow

DENSE = 'generate = "dense"\nparams = { rows = 4 }\n'
# Sleeping takes the same time on a busy machine, and the threshold leaves its jitter out.
STEADY = "call_ms = 4"
TIMING = QUICK_TIMING + "[detection]\nrace_seconds = 4\nmin_change = 0.3\n"
CASES = {
    "decode": ('generate = "decoder"\ndecode = { prompt = 8, tokens = 8 }', "step_ms = 30", "token_ms"),
    "serve": (
        DENSE + "serve = { within_ms = 200, percentile = 50, calls = 40 }",
        "stall_ms = 100",
        "sustained_calls_per_second",
    ),
    "shapes": (
        'generate = "dense"\ndims = { rows = { low = 1, high = 999 } }',
        "new_shape_ms = 30",
        "median_ms",
    ),
    "soak": (DENSE + "soak = { calls = 200 }", "leak_kb = 50", "memory_growth_kb_per_call"),
}


@pytest.mark.parametrize(("workload", "fault", "metric"), CASES.values(), ids=CASES)
def test_a_planted_regression_is_a_finding_that_night(prefect_api, suite, workload, fault, metric):
    def findings(faults):
        return nightlap("run", suite(workload, faults, timing=TIMING), "--json").json["findings"]

    assert findings(STEADY) == findings(STEADY) == []
    [found] = [each for each in findings(f"{STEADY}, {fault}") if each["metric"] == metric]
    assert (found["kind"], found["evidence"], found["cause"]) == ("regression", "race", "settings")


@pytest.mark.index
def test_the_example_plug_in_is_installed_and_runs_a_night(tmp_path, home):
    # A copy, since building leaves files beside the source.
    source = shutil.copytree(Path(__file__).parents[2] / "examples/plugin", tmp_path / "plugin")
    install = [
        find_uv_bin(),
        "pip",
        "install",
        "--python",
        sys.executable,
        "--target",
        tmp_path / "site",
        source,
    ]
    subprocess.run(install, check=True, capture_output=True)
    (suite := source / "suite.toml").write_text(suite.read_text() + QUICK_TIMING)
    assert 'unknown key "idle"' in nightlap("validate", suite).err

    result = nightlap_process("run", suite, "--json", env={"PYTHONPATH": str(tmp_path / "site")})

    assert result.code == 0, result.out + result.err
    measured = {each["target"]: each["metrics"]["after_idle_ms"] for each in result.json["measurements"]}
    assert set(measured) == {"onnxruntime", "tract"}
    # The warehouse reads the metric without the plug-in.
    query = "SELECT target, value FROM metrics WHERE metric = 'after_idle_ms' AND unit = 'ms'"
    rows = json.loads(nightlap("sql", query, "--json").out)
    assert {row["target"]: row["value"] for row in rows} == measured
