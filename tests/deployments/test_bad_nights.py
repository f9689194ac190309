"""Every way for a night to go wrong: it is announced once, nothing is green meanwhile, and so is its end."""

import errno
import json
import re
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from prefect.states import Cancelled, Crashed, Running

from nightlap.deployments.deploy import join
from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.records.base import utc_now
from nightlap.engine.measure import steps
from nightlap.engine.validation.validate import ValidationResult
from support.command import nightlap
from support.models import dense
from support.server import overdue, rows, runs_of, start_run, wait_for
from support.suites import write_suite

HOLD_THE_HOST = """
from nightlap.engine.measure.host_lock import host_lock
with host_lock():
    print(flush=True)
    input()
"""
DISK_FULL = OSError(errno.ENOSPC, "No space left on device")
WAYS = {}


@dataclass
class Service:
    client: Any
    execute: Any
    folder: Path
    home: Any
    webhook: Any

    def deploy(self, more=""):
        alerts = f'[alerts]\nurls = ["{self.webhook.url}"]\nheartbeat_url = "{self.webhook.heartbeat_url}"\n'
        assert nightlap("deploy", write_suite(self.folder, more=more + alerts)).code == 0

    def night(self):
        return self.execute(start_run(self.client, "nightly/cpu"))

    def publish(self):
        return self.execute(start_run(self.client, "publish/warehouse"))

    def failed_night(self):
        assert self.night().is_failed()

    def lost_night(self, *states):
        """What the server sees of a night whose process is elsewhere."""
        run = start_run(self.client, "nightly/cpu")
        for state in states:
            self.client.set_flow_run_state(run, state, force=True)
        return run

    def retries(self):
        return [run for run in runs_of(self.client, "nightly/cpu") if "retry" in run.tags]

    @property
    def model(self):
        return self.folder / "models" / "small.onnx"

    @property
    def tone(self):
        index = re.search(r'id="index">(.*?)</script>', self.home.report.read_text())[1]
        return json.loads(index)["verdict"]["tone"]


@pytest.fixture
def service(prefect_api, execute, tmp_path, home, webhook):
    made = Service(prefect_api, execute, tmp_path, home, webhook)
    made.deploy()
    return made


def way(words, *, first=False, quick=False):
    """The function spoils a night up to its `yield`. With `first`, no good night has come before."""

    def register(function):
        marks = [] if quick else [pytest.mark.slow]
        name = function.__name__
        WAYS[name] = pytest.param(contextmanager(function), words, first, id=name, marks=marks)

    return register


def replaced(name, outcome):
    return mock.patch.object(steps, name, side_effect=[outcome])


@way("has never run", first=True)
def a_model_that_has_never_loaded(service):
    service.model.write_bytes(b"")
    service.failed_night()
    yield


@way("has not run")
def a_model_that_has_gone(service):
    service.model.unlink()
    service.failed_night()
    yield


@way("wrong outputs")
def wrong_outputs(service):
    with replaced("validate", ValidationResult("mismatch", "y is off by 0.5")):
        service.failed_night()
    yield


@way("each is unsupported", first=True)
def nothing_that_the_runtime_supports(service):
    with replaced("resolve_environment", NotMeasured("unsupported", "It has no such operator.")):
        service.failed_night()
    yield


@way("slower")
def a_lost_race(service):
    dense(service.model, layers=200, batch=1)
    service.failed_night()
    yield


@way("over its budget")
def a_broken_budget(service):
    service.deploy("budget_ms = 1e-9\n")
    service.night()
    yield


@way("timed runs number 1")
def a_failed_check_of_the_data(service):
    service.deploy("timing = { runs = 1 }\n")
    service.night()
    yield


@way("a fault in nightlap")
def a_fault_in_nightlap(service):
    with replaced("prepare", KeyError("oops")):
        service.failed_night()
    yield


@way("raise fetch_seconds")
def a_download_that_trickles(service):
    endless = f'[[workload]]\nname = "endless"\nmodel = "{service.webhook.trickle_url}"\n'
    service.deploy(endless + "[deadlines]\nfetch_seconds = 3\n")
    service.failed_night()
    yield


@way("raise night_seconds")
def a_night_that_never_ends(service):
    service.deploy("timing = { min_seconds = 3000 }\n[deadlines]\nnight_seconds = 1\n")
    service.failed_night()
    yield


@way("raise wait_seconds")
def a_host_that_is_never_free(service):
    service.deploy("[deadlines]\nwait_seconds = 0.2\n")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD_THE_HOST], **pipes) as holder:
        holder.stdout.readline()
        service.failed_night()
        holder.kill()
    yield


@way("No space left")
def a_full_disk_on_the_agent(service):
    with replaced("prepare", DISK_FULL):
        service.failed_night()
    yield


@way("newer nightlap", first=True)
def an_agent_that_cannot_start_its_first_night(service):
    stamp = service.folder / "cpu" / "format.json"
    stamp.parent.mkdir()
    stamp.write_text('{"format_version": 99}')
    service.failed_night()
    yield
    stamp.unlink()


@way("crashed", quick=True)
def a_crash_and_another_on_the_retry(service):
    service.lost_night(Running(), Crashed(message="Its agent stopped sending heartbeats."))
    service.publish()
    [retry] = service.retries()
    for state in (Running(), Crashed()):
        service.client.set_flow_run_state(retry.id, state, force=True)
    yield
    assert len(service.retries()) == 1


@way("was cancelled")
def a_night_that_is_cancelled(service):
    service.lost_night(Running(), Cancelled())
    yield
    assert service.retries() == []


@way("has been running since", first=True)
def a_first_night_that_hangs(service):
    run = service.lost_night(Running())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nightlap.tasks.watching.utc_now", lambda: utc_now() + timedelta(hours=5.1))
        yield
    service.client.set_flow_run_state(run, Cancelled(), force=True)


@way("didn't begin the night", first=True)
def an_agent_that_is_down_until_morning(service):
    missed = overdue(service.client, "nightly/cpu", days=2.1 / 24)
    yield
    service.client.delete_flow_run(missed)


@pytest.mark.parametrize(("spoil", "words", "first"), WAYS.values())
@pytest.mark.slow
def test_a_bad_night_is_announced_once_and_nothing_is_green_until_it_is_over(service, spoil, words, first):
    if not first:
        assert service.night().is_completed()
    messages = service.webhook.messages

    with spoil(service):
        for _ in range(2):
            assert service.publish().is_failed()
            assert [message["type"] for message in messages] == ["failure"]
        assert words in messages[0]["message"]
        assert service.tone in ("bad", "warn")
        assert nightlap("check").code == 1
    service.deploy()
    assert service.night().is_completed()

    assert service.publish().is_completed()
    assert len(messages) == 2
    assert messages[1]["type"] != "failure"
    assert re.search("recovered|ended", messages[1]["title"])


@pytest.mark.slow
@pytest.mark.parametrize(("step", "words"), [("write_report", "dashboard"), ("check_gate", "be checked")])
def test_publishing_that_fails_is_announced_once_and_stops_the_heartbeat(service, monkeypatch, step, words):
    service.night()
    with monkeypatch.context() as patch:
        patch.setattr(f"nightlap.tasks.publishing.{step}", mock.Mock(side_effect=DISK_FULL))

        assert [service.publish().name for _ in range(2)] == ["Failed", "Failed"]

    assert service.webhook.pings == 0
    assert service.publish().is_completed()
    assert [message["type"] for message in service.webhook.messages] == ["failure", "success"]
    assert words in service.webhook.messages[0]["message"]
    assert service.webhook.pings == 1


@pytest.mark.slow
def test_a_failed_delivery_shows_in_its_task_and_on_the_dashboard_and_stops_the_heartbeat(service):
    service.night()
    service.lost_night(Running(), Cancelled())
    service.webhook.status = 500

    state = service.publish()

    assert "Couldn't deliver to alert URL 1" in state.message
    assert "deliver to alert URL 1" in service.home.report.read_text()
    assert service.webhook.pings == 0
    tasks = service.client.read_task_runs
    [task] = wait_for(lambda: [t for t in tasks() if t.name == "alert" and t.state.is_final()], "its record")
    assert task.state.is_failed()
    service.webhook.status = 200
    service.publish()
    assert (len(service.webhook.messages), service.webhook.pings) == (1, 1)
    assert "deliver to alert URL 1" not in service.home.report.read_text()


@pytest.mark.slow
def test_a_run_with_parameters_of_its_own_neither_spoils_a_night_nor_makes_one_good(service):
    service.deploy('[[workload]]\nname = "other"\nmodel = "models/small.onnx"\n')
    service.night()
    assert service.execute(start_run(service.client, "nightly/cpu", workloads="typo")).is_failed()
    assert service.publish().is_completed()

    service.lost_night(Running(), Cancelled())
    assert service.execute(start_run(service.client, "nightly/cpu", workloads="other")).is_completed()

    assert "was cancelled" in service.publish().message


@pytest.mark.slow
def test_a_retired_agent_is_no_longer_expected_until_it_measures_again(service):
    join(service.client, "lab-box", "cpu")
    service.night()
    service.execute(start_run(service.client, "nightly/lab-box"))
    run = start_run(service.client, "nightly/lab-box")
    service.client.set_flow_run_state(run, Crashed(), force=True)
    assert service.publish().is_failed()

    retired = nightlap("retire", "lab-box", "--json").json

    assert retired["deleted"] == ["nightly/lab-box", "bisect/lab-box"]
    assert service.tone == "good"
    assert service.publish().is_completed()
    assert rows("SELECT DISTINCT agent FROM expected_series") == [("cpu",)]
    join(service.client, "lab-box", "cpu")
    service.execute(start_run(service.client, "nightly/lab-box"))
    service.publish()
    assert len(rows("SELECT DISTINCT agent FROM expected_series")) == 2
