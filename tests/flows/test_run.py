import errno
import json
import socket
import sqlite3
from contextlib import closing

import duckdb
import numpy as np
import pytest
from onnx import numpy_helper

from nightlap.engine.core.bundles import bundle_paths, read_bundle
from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.measure import steps
from nightlap.engine.validation.validate import ValidationResult
from support.command import QUICK, nightlap, nightlap_process
from support.models import dense
from support.server import wait_for
from support.suites import CPU_AND_GPU, write_suite


def states(client):
    flows = {flow.id: flow.name for flow in client.read_flows()}
    return {flows[run.flow_id]: run.state for run in client.read_flow_runs(sort="START_TIME_ASC")}


def test_a_run_needs_no_server_and_prints_only_its_results(tmp_path, home):
    prefect_home = tmp_path / "prefect"
    # Requests to the embedded server mustn't go to a proxy: this one's port is closed.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        env = {"PREFECT_HOME": str(prefect_home), "http_proxy": proxy, "no_proxy": "", "NO_PROXY": ""}
        result = nightlap_process("run", write_suite(tmp_path), env=env)

    assert (result.code, result.complaints) == (0, "")
    assert "small" in result.out
    assert f"{home.warehouse} (open it read-only" in result.out
    assert home.report.is_file()
    with closing(sqlite3.connect(prefect_home / "prefect.db")) as database:
        tasks = dict(database.execute("SELECT name, state_name FROM task_run"))
        assert database.execute("SELECT state_name FROM flow_run").fetchall() == [("Completed",)] * 2
    outline = ["fetch small for", "validate small on", "benchmark small on", "save small on"]
    assert {f"{step} onnxruntime" for step in outline} < set(tasks)
    assert {"append", "detect", "check", "report", "alert"} < set(tasks)
    assert set(tasks.values()) == {"Completed"}


@pytest.mark.slow
def test_a_second_run_adds_rows_that_any_duckdb_client_sees(prefect_api, tmp_path, home):
    suite = write_suite(tmp_path)

    results = [nightlap("run", suite, "--json") for _ in range(2)]

    assert [result.code for result in results] == [0, 0]
    assert results[1].json["findings"] == []
    with duckdb.connect(home.warehouse, read_only=True) as database:
        stored = database.sql("SELECT median_ms, agent FROM measurements ORDER BY measured_at").fetchall()
    assert stored == [(result.json["measurements"][0]["median_ms"], "cpu") for result in results]
    table = prefect_api.request(
        "POST", "/artifacts/filter", json={"artifacts": {"type": {"any_": ["table"]}}}
    )
    assert json.loads(table.json()[0]["data"])[0]["workload"] == "small"


@pytest.mark.slow
def test_the_terminal_agrees_with_a_failed_delivery_and_with_the_exit_status(
    prefect_api, tmp_path, webhook, monkeypatch
):
    suite = write_suite(tmp_path, more=f'[alerts]\nurls = ["{webhook.url}"]\n')
    monkeypatch.setattr(steps, "validate", lambda *_, **__: ValidationResult("mismatch", "y is off"))
    webhook.status = 500
    first = nightlap("run", suite, "--json").json
    assert any("Couldn't deliver" in concern["text"] for concern in first["verdict"]["concerns"])
    nightlap("findings", "accept", first["findings"][0]["id"])

    second = nightlap("run", suite)

    assert "No problem is open, tolerating 1 wrong output" in second.out
    assert (second.code, "This run failed all the same, and exits 1" in second.out) == (1, True)


def test_a_wrong_output_has_no_latency_and_fails_the_flows_once_it_is_stored(prefect_api, tmp_path):
    data = dense(tmp_path / "case" / "model.onnx", batch=1).parent / "test_data_set_0"
    data.mkdir()
    inputs, outputs = np.zeros((2, 1, 16), np.float32)
    outputs[0, 3] = 0.5
    (data / "input_0.pb").write_bytes(numpy_helper.from_array(inputs, "x").SerializeToString())
    (data / "output_0.pb").write_bytes(numpy_helper.from_array(outputs, "y").SerializeToString())

    result = nightlap("run", data.parent, *QUICK, "--json")

    [row] = result.json["measurements"]
    assert (result.code, row["status"], row["median_ms"]) == (1, "mismatch", None)
    assert nightlap("sql", "SELECT status FROM measurements", "--json").json == [{"status": "mismatch"}]
    ended = states(prefect_api)
    assert ended["nightly"].is_failed()
    assert "case on onnxruntime: mismatch" in ended["nightly"].message
    assert ended["publish"].is_failed()
    failed = wait_for(
        lambda: [t for t in prefect_api.read_task_runs() if "validate case" in t.name and t.state.is_final()],
        "the task's record",
    )
    assert failed[0].state.is_failed()


def fail_preparing(monkeypatch, name, error):
    prepare = steps.prepare

    def failing(workload, *arguments):
        if workload.name == name:
            raise error
        return prepare(workload, *arguments)

    monkeypatch.setattr(steps, "prepare", failing)


def test_a_full_disk_ends_the_night_and_blames_no_workload(prefect_api, tmp_path, monkeypatch, home):
    fail_preparing(monkeypatch, "small", OSError(errno.ENOSPC, "No space left on device"))

    result = nightlap("run", write_suite(tmp_path, ["small", "other"]))

    assert "The disk is full" in result.err
    assert [type(read_bundle(path)).__name__ for path in bundle_paths(home.bundles)] == ["Run"]


@pytest.mark.slow
def test_neither_a_bad_file_nor_a_fault_in_nightlap_stops_the_others(prefect_api, tmp_path, monkeypatch):
    suite = write_suite(tmp_path, ["empty", "cursed", "fine"])
    (tmp_path / "models" / "empty.onnx").write_bytes(b"")
    fail_preparing(monkeypatch, "cursed", ConnectionResetError(errno.ECONNRESET, "Reset by peer"))

    result = nightlap("run", suite, "--json")

    assert [row["status"] for row in result.json["measurements"]] == ["invalid", "crashed", "ok"]
    assert result.code == 3
    assert "ConnectionResetError" in result.err
    assert not any("Traceback" in log.message and "empty" in log.message for log in prefect_api.read_logs())


@pytest.mark.slow
def test_a_slower_model_loses_its_race_and_fails_that_night_only(prefect_api, tmp_path):
    suite = write_suite(tmp_path)
    nightlap("run", suite)
    dense(tmp_path / "models" / "small.onnx", layers=200, batch=1)

    slower = nightlap("run", suite, "--json")

    found = {finding["metric"]: (finding["kind"], finding["cause"]) for finding in slower.json["findings"]}
    assert (slower.code, found["median_ms"]) == (1, ("regression", "model"))
    assert found["answers"] == ("answers_changed", "model")
    assert "slower than its baseline" in states(prefect_api)["nightly"].message
    assert nightlap("run", suite, "--json").json["measurements"][0]["baseline_race"] is None
    assert states(prefect_api)["nightly"].is_completed()


@pytest.mark.slow
def test_device_targets_are_measured_as_the_gpu_agent(prefect_api, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    targets = '[[target]]\nname = "host"\n[[target]]\nname = "card"\ndevice = "cuda"\noptional = true\n'
    suite = write_suite(tmp_path, more=targets)

    result = nightlap("run", suite, "--json")

    assert {row["target"]: row["agent"] for row in result.json["measurements"]} == {
        "host": "cpu",
        "card": "gpu",
    }
    assert result.code == 0


@pytest.mark.slow
def test_a_device_that_supports_no_workload_fails_nothing_if_the_cpu_ran_one(
    prefect_api, tmp_path, monkeypatch
):
    resolve = steps.resolve_environment

    def without_the_card(target):
        if target.pool == "gpu":
            raise NotMeasured("unsupported", "It has no such operator.")
        return resolve(target)

    monkeypatch.setattr(steps, "resolve_environment", without_the_card)

    result = nightlap("run", write_suite(tmp_path, more=CPU_AND_GPU), "--json")

    assert [row["status"] for row in result.json["measurements"]] == ["ok", "unsupported"]
    assert result.code == 0


def test_a_suite_meant_for_other_agents_names_them(tmp_path):
    suite = write_suite(tmp_path, more='[[target]]\nname = "ort"\nagents = ["rack-2"]\n')

    result = nightlap("run", suite)

    assert result.code == 2
    assert "--agent rack-2" in result.err


def test_a_server_that_is_down_is_named_before_anything_is_measured(tmp_path, home, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}/api"
        monkeypatch.setenv("PREFECT_API_URL", f"http://me:hunter2@{address}")

        result = nightlap("run", write_suite(tmp_path))

    assert result.code == 2
    assert f"{address} can't be reached" in result.err
    assert "hunter2" not in result.err
    assert bundle_paths(home.bundles) == []
