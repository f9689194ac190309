"""A real Prefect server that the tests share, and `up` and `agent` as users start them."""

import atexit
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

import duckdb
import psutil
import pytest

from nightlap.deployments.connection import connected, quieten_prefect
from nightlap.deployments.server import full_server
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.base import utc_now

quieten_prefect()

AUTH = "tester:open-sesame"
BRISK = {"PREFECT_WORKER_QUERY_SECONDS": "4"}
# Far beyond what any step needs: this only turns a hang into a failure.
PATIENCE_SECONDS = 900


@cache
def shared_server():
    stack = ExitStack()
    atexit.register(stack.close)
    home = Home(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nightlap-server-"))))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_SERVER_API_AUTH_STRING", AUTH)
        return stack.enter_context(full_server(home, "127.0.0.1", 0, meanwhile=lambda: None))


@contextmanager
def using(api_url):
    """A client. Commands and flows, here or in a child process, use the same server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_API_URL", api_url)
        patch.setenv("PREFECT_API_AUTH_STRING", AUTH)
        with connected() as client:
            yield client


@pytest.fixture
def prefect_api():
    """A client of the shared server, which is emptied afterwards."""
    with using(shared_server().api_url) as client:
        yield client
        for kind in ("deployments", "flow_runs", "artifacts", "variables"):
            while found := client.request("POST", f"/{kind}/filter", json={}).json():
                for each in found:
                    client.request("DELETE", f"/{kind}/{each['id']}")


def wait_for(condition, what):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(1)
    return found


def start_run(client, deployment, **parameters):
    found = client.read_deployment_by_name(deployment)
    return client.create_flow_run_from_deployment(found.id, parameters=parameters).id


def overdue(client, deployment, days, **parameters):
    """A run that has waited for its agent for that long."""
    found = client.read_deployment_by_name(deployment)
    from prefect.states import Scheduled

    state = Scheduled(scheduled_time=utc_now() - timedelta(days=days))
    return client.create_flow_run_from_deployment(found.id, state=state, parameters=parameters).id


def rows(query, home=None):
    """The warehouse's answer as tuples; none before it is first published."""
    home = home or Home.locate()
    if not home.warehouse.exists():
        return []
    with duckdb.connect(home.warehouse.resolve(), read_only=True) as database:
        return database.sql(query).fetchall()


def final_state(client, run_id):
    def ended():
        state = client.read_flow_run(run_id).state
        return state if state.is_final() else None

    return wait_for(ended, "a flow run to end")


def runs_of(client, deployment):
    """Oldest first."""
    deployment_id = client.read_deployment_by_name(deployment).id
    runs = [run for run in client.read_flow_runs() if run.deployment_id == deployment_id]
    return sorted(runs, key=lambda run: run.expected_start_time)


def pause(client, deployment):
    client.pause_deployment(client.read_deployment_by_name(deployment).id)


def pause_after_one_scheduled_run(client, deployment):
    def begun():
        return any(run.auto_scheduled and not run.state.is_scheduled() for run in runs_of(client, deployment))

    wait_for(begun, f"a scheduled run of {deployment}")
    pause(client, deployment)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


class Service:
    """A long command such as `up` or `agent` in a child process, with a home of its own."""

    def __init__(self, home, *arguments, env=None):
        self.home = Home(home)
        home.parent.mkdir(parents=True, exist_ok=True)
        self._log = home.with_suffix(".log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "nightlap", *map(str, arguments), "--home", str(home)],
                env=os.environ | BRISK | (env or {}),
                cwd=home.parent,
                stdout=log,
                stderr=log,
                # The tests may run as a background job, which ignores SIGINT.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_to_say(self, words):
        def said():
            ended = self.process.poll() is not None
            assert words in self.output or not ended, self.output
            return words in self.output

        wait_for(said, repr(words))
        return self

    @property
    def api_url(self):
        """Of `up`, once it is ready."""
        return re.search(r"PREFECT_API_URL=(\S+)", self.wait_to_say("To run now").output)[1]

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self.process.wait(PATIENCE_SECONDS)


@pytest.fixture
def start(tmp_path):
    """Starts a `Service`, by the name of its home. Those still running are stopped afterwards."""
    services = []

    def starter(name, *arguments, env=None):
        services.append(Service(tmp_path / name, *arguments, env=env))
        return services[-1]

    yield starter
    for service in reversed(services):
        service.stop()
        print(f"--- {service.home.root.name}\n{service.output}")
