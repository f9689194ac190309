import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

import nightlap.probe
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.probes import Probe, close_shared_probes, shared_probe
from nightlap.engine.runtimes.reasons import one_line
from support.models import dense
from support.probing import LOOP, inputs_file, normals, stops_as, target, text_model

HOST = host_environment()


@pytest.fixture
def endless(tmp_path):
    model = text_model(tmp_path / "loop.onnx", LOOP)
    return model, inputs_file(tmp_path / "endless", turns=np.array(2**60), x=normals(2))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("ending", [signal.SIGCONT, signal.SIGKILL])
def test_a_probe_is_importing_until_it_is_ready_or_dead(ending):
    with Probe(replace(HOST, runtime="onnxruntime")) as probe:
        os.kill(probe.pid, signal.SIGSTOP)
        assert probe.is_importing
        os.kill(probe.pid, ending)
        wait_until(lambda: not probe.is_importing)


def test_a_hang_is_a_timeout_and_leaves_no_process(endless):
    with Probe(HOST) as probe:
        probe.load(endless[0], target())
        probe.timeout_seconds = 0.3
        with stops_as("timeout", "over 0.3 s running the model.*timeout_seconds"):
            probe.run(endless[1])
        assert not psutil.pid_exists(probe.pid)


def test_the_timeout_is_for_one_run_and_not_for_all_of_them(tmp_path):
    with Probe(HOST) as probe:
        probe.load(dense(tmp_path / "m.onnx", width=128), target())
        probe.feed([inputs_file(tmp_path / "in", x=normals(256, 128))])
        probe.timeout_seconds = 2
        assert sum(probe.time(1, min_seconds=3)) >= 3000


@pytest.mark.parametrize(("sent", "said"), [(signal.SIGSEGV, "SIGSEGV"), (signal.SIGKILL, "lack of memory")])
def test_a_death_in_a_run_is_a_crash_that_names_the_signal(endless, sent, said):
    with Probe(HOST) as probe:
        probe.load(endless[0], target())
        threading.Timer(0.1, os.kill, (probe.pid, sent)).start()
        with stops_as("crashed", f"onnxruntime .*{said}.* while running the model"):
            probe.run(endless[1])
        with stops_as("crashed", said):
            probe.peak_memory_mb()


def test_a_busy_probe_dies_with_a_parent_that_is_killed(endless, tmp_path):
    script = """
import sys
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.suite.target import Target
probe = Probe(host_environment())
probe.load(sys.argv[1], Target(name="t"))
print(probe.pid, flush=True)
probe.run(sys.argv[2])
"""
    command, variables = [sys.executable, "-c", script, *endless], os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables) as parent:
        try:
            child = psutil.Process(int(parent.stdout.readline()))
            used = child.cpu_times().user
            wait_until(lambda: child.cpu_times().user > used + 0.05)
        finally:
            parent.kill()
    wait_until(lambda: is_gone(child))


def test_a_probe_outlives_the_thread_that_started_it():
    started = []

    def start():
        started.append(Probe(HOST))
        started[0].start("onnxruntime")

    (thread := threading.Thread(target=start)).start()
    thread.join()
    with started[0] as probe:
        assert probe.peak_memory_mb() > 0


def test_peak_memory_is_the_probes_own_and_not_its_parents():
    ballast = np.ones(400 * 2**20, np.uint8)
    with Probe(HOST) as probe:
        assert 10 < probe.peak_memory_mb() < ballast.nbytes / 2**20


def test_pinning_holds_for_the_threads_that_a_load_starts(tmp_path):
    core = min(os.sched_getaffinity(0))
    with Probe(HOST, cores=[core]) as probe:
        probe.load(dense(tmp_path / "m.onnx"), target(threads=3))
        threads = psutil.Process(probe.pid).threads()
        assert len(threads) >= 3
        assert all(os.sched_getaffinity(thread.id) == {core} for thread in threads)


def test_a_missing_interpreter_is_unavailable(tmp_path):
    with stops_as("unavailable", "Can't start"):
        Probe(replace(HOST, python=tmp_path / "python"))


def test_an_interpreter_without_the_runtime_is_unavailable(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("raise ImportError('libfoo.so is missing')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Probe(HOST) as probe, stops_as("unavailable", "can't import onnxruntime: libfoo.so"):
        probe.load(dense(tmp_path / "m.onnx"), target())


@pytest.mark.parametrize("obstacle", [None, "PYTHONDONTWRITEBYTECODE", "read-only"])
def test_bytecode_goes_to_the_cache_only_where_it_cant_stay_beside_the_source(
    tmp_path, monkeypatch, obstacle
):
    copy = tmp_path / "probe"
    shutil.copytree(Path(nightlap.probe.__file__).parent, copy, ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr("nightlap.engine.runtimes.child._SCRIPT", copy / "start.py")
    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "cache"))
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"):
        monkeypatch.delenv(name, raising=False)
    if obstacle == "read-only":
        # Permissions wouldn't stop root.
        (copy / "__pycache__").touch()
    elif obstacle:
        monkeypatch.setenv(obstacle, "1")
    with Probe(HOST) as probe:
        probe.peak_memory_mb()
    assert [path.is_relative_to(copy) for path in tmp_path.rglob("worker.*.pyc")] == [not obstacle]


def test_a_shared_probe_is_lent_again_to_one_borrower_and_replaced_when_it_dies():
    with shared_probe(HOST) as first, shared_probe(HOST) as second:
        assert first is not second
        second.close()
    with shared_probe(HOST) as third, shared_probe(HOST) as fourth:
        assert {third.alive, fourth.alive} == {True}
        assert first in (third, fourth)
    close_shared_probes()
    assert not first.alive


def test_a_runtimes_message_loses_its_locations_and_credentials():
    message = (
        "\x1b[1;31m[ONNXRuntimeError] : 1 : FAIL : /src/graph/model.cc:181 "
        "onnxruntime::Model::Model(ModelProto&&) "
        "Unsupported IR version\nin https://me:secret@host/m.onnx"
    )
    assert one_line(message) == "Unsupported IR version in https://***@host/m.onnx"
