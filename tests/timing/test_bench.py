import csv
import io
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest
from onnx import numpy_helper

from nightlap.cli.render.measurements import figure
from support.command import nightlap, nightlap_process
from support.models import dense
from support.probing import normals, text_model

BRIEF = ("--runs", "2", "--warmup", "0", "--min-seconds", "0")
ONE_PROCESS = "[timing]\nruns = 2\nwarmup = 0\nmin_seconds = 0\nprocesses = 1\nprofile = false\n"


def test_bench_times_a_model_on_two_runtimes_with_no_chatter_and_no_warehouse(tmp_path, home):
    targets = ("--target", "onnxruntime", "--target", "opencv")
    result = nightlap_process(
        "bench", dense(tmp_path / "m.onnx"), *targets, "--dim", "batch=3", "--json", *BRIEF
    )
    assert (result.code, result.complaints) == (0, "")
    rows = result.json["measurements"]
    assert [(row["target"], row["status"], row["runs"]) for row in rows] == [
        ("onnxruntime", "ok", 2),
        ("opencv", "ok", 2),
    ]
    for row in rows:
        assert 0 < row["min_ms"] <= row["median_ms"] <= row["max_ms"]
        assert (row["inputs"][0]["shape"], row["outputs"][0]["shape"]) == ([3, 16], [3, 16])
        assert row["operators"]
    assert not home.warehouse.exists()
    assert not home.bundles.exists()


def test_an_output_that_is_off_in_one_element_has_no_latency_and_exits_1(tmp_path):
    (data := tmp_path / "relu" / "test_data_set_0").mkdir(parents=True)
    text_model(data.parent / "model.onnx", "g (float[8] x) => (float[8] y) { y = Relu(x) }")
    x = normals(8)
    y = np.maximum(x, 0)
    y[5] += 1
    for name, array in (("input_0.pb", x), ("output_0.pb", y)):
        (data / name).write_bytes(numpy_helper.from_array(array).SerializeToString())
    result = nightlap("bench", data.parent, "--json", *BRIEF)
    (row,) = result.json["measurements"]
    assert (result.code, row["status"], row["median_ms"]) == (1, "mismatch", None)


def test_one_bad_workload_doesnt_stop_the_next_and_its_reason_is_printed(tmp_path):
    (tmp_path / "empty.onnx").touch()
    result = nightlap("bench", tmp_path / "empty.onnx", dense(tmp_path / "good.onnx"), *BRIEF)
    lines = result.out.splitlines()
    assert result.code == 2
    assert [line.split()[:3] for line in lines[2:4]] == [
        ["empty", "onnxruntime", "invalid"],
        ["good", "onnxruntime", "ok"],
    ]
    assert "invalid: empty on onnxruntime" in lines


def test_profile_prints_the_ten_slowest_operators_even_if_the_suite_turns_it_off(tmp_path):
    dense(tmp_path / "m.onnx", layers=8)
    (suite := tmp_path / "suite.toml").write_text(
        f'{ONE_PROCESS}[[workload]]\nname = "m"\nmodel = "m.onnx"\n'
    )
    printed = nightlap("bench", suite, "--profile").out
    assert "the slowest 10 of 16 operators" in printed
    assert sum(line.startswith(("matmul", "tanh")) for line in printed.splitlines()) == 10
    assert "x float32[" in printed


def test_a_sweeps_csv_has_its_params_and_speedups(tmp_path):
    params = '{ cell = "rnn", form = ["native", "scan"], hidden = 8, layers = 1 }'
    (suite := tmp_path / "suite.toml").write_text(
        f'{ONE_PROCESS}[[workload]]\nname = "rnn"\ngenerate = "rnn"\nparams = {params}\n'
    )
    native, scan = csv.DictReader(io.StringIO(nightlap("bench", suite, "--csv").out))
    assert (native["param_form"], scan["param_form"], float(native["speedup"])) == ("native", "scan", 1)
    assert float(scan["speedup"]) == pytest.approx(float(native["median_ms"]) / float(scan["median_ms"]))
    assert float(scan["fastest_mean_ms"]) > 0


@pytest.mark.parametrize("processes", [1, 3])
def test_ctrl_c_ends_bench_with_one_line_and_leaves_no_process(tmp_path, processes):
    """It comes as the first child starts, and again among the timed ones."""
    with subprocess.Popen(
        [sys.executable, "-m", "nightlap", "bench", dense(tmp_path / "m.onnx"), "--min-seconds", "600"],
        stderr=subprocess.PIPE,
        text=True,
        # The tests may run as a background job, which ignores SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as bench:
        while len(children := psutil.Process(bench.pid).children()) < processes:
            assert bench.poll() is None, bench.stderr.read()
            time.sleep(0.02)
        bench.send_signal(signal.SIGINT)
        _, said = bench.communicate(timeout=120)
    assert (bench.returncode, said) == (128 + signal.SIGINT, "nightlap: interrupted.\n")
    assert psutil.wait_procs(children, timeout=60)[1] == []


@pytest.mark.parametrize("params", ['{ widths = "400x400", rows = 1 }', "{ rows = 10_000 }"])
def test_a_cache_with_no_room_for_the_model_or_its_inputs_blames_no_workload(tmp_path, params):
    suite = tmp_path / "suite.toml"
    suite.write_text(f'[[workload]]\nname = "a"\ngenerate = "dense"\nparams = {params}\n')
    done = subprocess.run(
        [sys.executable, "-B", "-m", "nightlap", "bench", suite, *BRIEF],
        capture_output=True,
        text=True,
        env=os.environ | {"NIGHTLAP_CACHE": str(tmp_path / "cache")},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (done.returncode, done.stdout) == (3, "")
    assert done.stderr.startswith("nightlap: The disk is full")


def test_a_narrow_terminal_gets_progress_and_a_table_that_fits(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "nightlap", "bench", dense(tmp_path / "[red]m.onnx"), *BRIEF]
    variables = os.environ | {"COLUMNS": "80", "TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"0/1" in shown
    assert b"[red]m on onnxruntime" in shown
    assert b"median ms" in shown
    assert b"peak MB" not in shown


@pytest.mark.parametrize(
    ("arguments", "said"), [((), "needs a model"), (("m.onnx", "--json", "--csv"), "not both")]
)
def test_bad_usage_gets_a_sentence_and_exits_2(arguments, said):
    result = nightlap("bench", *arguments)
    assert (result.code, result.out) == (2, "")
    assert said in result.err


@pytest.mark.parametrize(
    ("value", "text"), [(0.004321, "0.00432"), (9.996, "10.0"), (123456.7, "123,457"), (0, "0"), (None, "")]
)
def test_figures_keep_three_digits_and_no_exponent(value, text):
    assert figure(value) == text
