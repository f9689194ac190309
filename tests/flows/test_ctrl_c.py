import os
import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

from nightlap.cli.interrupts import interruptible
from nightlap.engine.core.bundles import bundle_paths, read_bundle
from nightlap.engine.core.records.measurement import Measurement
from support.command import Result, nightlap
from support.server import PATIENCE_SECONDS, is_alive, rows, wait_for
from support.suites import write_suite

# Each phase of a run: how its beginning shows, and how many seconds of it a Ctrl-C may fall in.
PHASES = {
    "starting": (lambda process, news: psutil.Process(process.pid).children(), 4.0),
    "measuring": (lambda process, news: len(news) >= 1, 1.0),
    "publishing": (lambda process, news: len(news) >= 2, 2.0),
    "ending": (lambda process, news: any(path.suffix == ".html" for path, _ in news), 2.0),
}


def written(home):
    paths = [*bundle_paths(home.bundles), *filter(os.path.exists, [home.report])]
    return {(path, path.stat().st_mtime_ns) for path in paths}


def working_in(folder):
    """Those whose parent is gone too."""
    inside = (
        each for each in psutil.process_iter(["cwd"]) if (each.info["cwd"] or "").startswith(str(folder))
    )
    return list(filter(is_alive, inside))


def interrupted_run(suite, home, phase, draw):
    """Press Ctrl-C as a terminal does, for the whole process group. Returns the status and standard error."""
    has_begun, span_seconds = PHASES[phase]
    before, errors = written(home), suite.with_name("errors.txt")
    with errors.open("w") as file:
        process = subprocess.Popen(
            [sys.executable, "-m", "nightlap", "run", suite],
            cwd=suite.parent,
            env=os.environ | {"PREFECT_HOME": "", "TMPDIR": str(suite.parent)},
            stdout=subprocess.DEVNULL,
            stderr=file,
            process_group=0,
            # The tests may run as a background job, which ignores SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
    while process.poll() is None and not has_begun(process, written(home) - before):
        time.sleep(0.02)
    time.sleep(draw.uniform(0, span_seconds))
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGINT)
    status = process.wait(PATIENCE_SECONDS)
    # As a shell gives it, since Python may end by the signal even after handling it.
    return 128 - status if status < 0 else status, Result(status, "", errors.read_text()).complaints


@pytest.mark.parametrize(
    ("phases", "embedded"),
    [
        pytest.param(["measuring"], False, id="once", marks=pytest.mark.slow),
        pytest.param([*PHASES] * 3, True, id="often", marks=pytest.mark.drill),
    ],
)
def test_ctrl_c_anywhere_leaves_no_process_no_traceback_and_a_sound_home(
    prefect_api, tmp_path, home, phases, embedded
):
    suite, draw = write_suite(tmp_path), random.Random(len(phases))

    with pytest.MonkeyPatch.context() as patch:
        if embedded:
            patch.delenv("PREFECT_API_URL")
        exits = [interrupted_run(suite, home, phase, draw) for phase in phases]

    stopped = (128 + signal.SIGINT, "nightlap: interrupted.\n")
    assert stopped in exits
    # A run may be over, or have printed its results, when the signal comes.
    assert set(exits) <= {stopped, (0, ""), (128 + signal.SIGINT, "")}
    wait_for(lambda: not working_in(tmp_path), "the child processes to end")
    assert nightlap("run", suite).code == 0
    bundles = map(read_bundle, bundle_paths(home.bundles))
    measured = sorted((each.id, "ok") for each in bundles if isinstance(each, Measurement))
    assert rows("SELECT measurement_id, status FROM measurements ORDER BY ALL") == measured


class Finalizer:
    def __del__(self):
        signal.raise_signal(signal.SIGINT)


def swallow():
    with suppress(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)


def disguise():
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


@pytest.mark.parametrize("press", [Finalizer, swallow, disguise])
def test_a_ctrl_c_that_a_library_mislays_still_stops_the_work_and_lets_it_clean_up(press, monkeypatch):
    done = []
    monkeypatch.setattr(sys, "unraisablehook", done.append)

    def work():
        try:
            press()
            time.sleep(PATIENCE_SECONDS)
            done.append("went on")
        finally:
            time.sleep(0.6)
            done.append("cleaned up")

    former = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), interruptible():
            work()
    finally:
        signal.signal(signal.SIGINT, former)

    assert done == ["cleaned up"]
