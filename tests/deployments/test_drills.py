"""What goes wrong at night, with a real server, real agents and separate homes."""

import shutil
import signal
from contextlib import suppress
from datetime import UTC, timedelta
from itertools import pairwise
from urllib.parse import urlsplit

import psutil
import pytest
from prefect.states import Cancelling

from nightlap.engine.core.bundles import bundle_paths, read_bundle
from nightlap.engine.core.records.base import utc_now
from nightlap.engine.core.records.measurement import Measurement
from nightlap.engine.measure.host_lock import host_lock
from nightlap.tasks.agents import Agent
from nightlap.warehouse.ingest.service import load_server_view
from support.command import nightlap
from support.models import dense
from support.server import (
    AUTH,
    PATIENCE_SECONDS,
    final_state,
    is_alive,
    overdue,
    pause_after_one_scheduled_run,
    rows,
    runs_of,
    start_run,
    using,
    wait_for,
)
from support.suites import CPU_AND_GPU, EVERY_MINUTE, QUICK_TIMING, write_suite

pytestmark = pytest.mark.drill

ENDLESS = "timing = { min_seconds = 3000, timeout_seconds = 6000 }\n"
WORKLOADS = "SELECT workload FROM measurements ORDER BY measured_at"


@pytest.fixture
def agent(start, tmp_path):
    def starter(name, *arguments, env=None):
        service = start(name, "agent", "--agent", name, "--root", tmp_path, *arguments, env=env)
        return service.wait_to_say("waiting for runs")

    return starter


def measurements(service):
    bundles = map(read_bundle, bundle_paths(service.home.bundles))
    return [bundle for bundle in bundles if isinstance(bundle, Measurement)]


def retries(client):
    return [run for run in runs_of(client, "nightly/cpu") if "retry" in run.tags]


def in_mid_night(client, cpu):
    """Start a night, and wait until `small` is stored and a probe is at work on `endless`."""
    run = start_run(client, "nightly/cpu")
    wait_for(
        lambda: any(t.name.startswith("benchmark endless") for t in client.read_task_runs()), "the timing"
    )
    return run, wait_for(lambda: len(found := cpu.descendants()) > 1 and found, "a probe")


def test_a_machine_that_dies_frees_its_slot_and_delivers_what_it_finished(prefect_api, agent, tmp_path):
    nightlap("deploy", write_suite(tmp_path, ["small", "endless"], more=ENDLESS))
    cpu = agent("cpu")
    run, processes = in_mid_night(prefect_api, cpu)

    cpu.process.kill()
    for process in processes:
        process.kill()

    assert "heartbeats" in final_state(prefect_api, run).message
    cpu = agent("cpu").wait_to_say("sent earlier results")
    cpu.stop()
    warehouse = agent("warehouse")
    assert wait_for(lambda: rows(WORKLOADS, warehouse.home), "the finished measurement") == [("small",)]
    [retry] = wait_for(lambda: retries(prefect_api), "the retry")
    nightlap("deploy", write_suite(tmp_path))
    cpu = agent("cpu")
    assert final_state(prefect_api, retry.id).is_completed()
    wait_for(lambda: len(rows(WORKLOADS, warehouse.home)) == 2, "the next night")
    wait_for(lambda: not Agent("cpu", cpu.home).unconfirmed(), "the receipts")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_an_agent_stopped_in_mid_night_leaves_no_process(prefect_api, agent, tmp_path, number):
    nightlap("deploy", write_suite(tmp_path, ["small", "endless"], more=ENDLESS))
    cpu = agent("cpu")
    run, processes = in_mid_night(prefect_api, cpu)

    status = cpu.stop(number)

    wait_for(lambda: not any(map(is_alive, processes)), "the processes to end")
    assert status == (0 if number == signal.SIGTERM else -number)
    assert final_state(prefect_api, run).is_crashed()
    assert "Traceback" not in cpu.output


def test_ctrl_c_during_run_keeps_what_was_finished_and_leaves_no_process(start, tmp_path):
    run = start("local", "run", write_suite(tmp_path, ["small", "endless"], more=ENDLESS))
    wait_for(lambda: measurements(run), "the first measurement")
    processes = wait_for(lambda: len(found := run.descendants()) > 1 and found, "the server and a probe")

    assert run.stop(signal.SIGINT) == 128 + signal.SIGINT

    assert "Traceback" not in run.output
    wait_for(lambda: not any(map(is_alive, processes)), "the processes to end")
    assert [each.workload for each in measurements(run)] == ["small"]


def test_a_cancelled_run_leaves_no_process_and_sends_what_it_finished(prefect_api, agent, tmp_path):
    nightlap("deploy", write_suite(tmp_path, ["small", "endless"], more=ENDLESS))
    cpu = agent("cpu")
    run, processes = in_mid_night(prefect_api, cpu)

    prefect_api.set_flow_run_state(run, Cancelling())

    assert final_state(prefect_api, run).is_cancelled()
    wait_for(lambda: not any(map(is_alive, processes)), "the processes to end")
    cpu.wait_to_say("sent earlier results")
    assert cpu.descendants() == []
    assert [each.workload for each in measurements(cpu)] == ["small"]


def test_a_server_that_is_down_at_upload_gets_each_result_once_though_sent_twice(start, agent, tmp_path):
    suite, secured = write_suite(tmp_path, ["small", "other"]), {"PREFECT_SERVER_API_AUTH_STRING": AUTH}
    up = start("server", "up", suite, "--pool", "warehouse", "--port", 0, env=secured)
    with using(up.api_url) as client:
        cpu = agent("cpu", env={"PREFECT_CLIENT_MAX_RETRIES": "1"})
        outbox = Agent("cpu", cpu.home)
        with host_lock():
            run = start_run(client, "nightly/cpu")
            wait_for(outbox.unconfirmed, "the night to begin")
            up.stop()
        wait_for(lambda: len(measurements(cpu)) == 2 and not cpu.descendants(), "the night to end")
        shutil.copytree(outbox.outbox, tmp_path / "copies")

        up = start(
            "server", "up", suite, "--pool", "warehouse", "--port", urlsplit(up.api_url).port, env=secured
        )
        wait_for(lambda: not outbox.unconfirmed(), "the receipt")
        shutil.copytree(tmp_path / "copies", outbox.outbox, dirs_exist_ok=True)
        wait_for(lambda: not outbox.unconfirmed(), "the second receipt")
        assert final_state(client, start_run(client, "publish/warehouse")).is_completed()

        assert rows(WORKLOADS, up.home) == [("small",), ("other",)]
        assert client.read_flow_run(run).state.is_final()
    assert "can't be reached" in cpu.output
    assert "Traceback" not in cpu.output


def test_an_offline_gpu_agent_holds_up_nothing_and_goes_stale(prefect_api, agent, tmp_path):
    nightlap("deploy", write_suite(tmp_path, more=CPU_AND_GPU))
    overdue(prefect_api, "nightly/gpu", days=2)
    warehouse, _ = agent("warehouse"), agent("cpu")

    assert final_state(prefect_api, start_run(prefect_api, "nightly/cpu")).is_completed()

    assert wait_for(lambda: rows(WORKLOADS, warehouse.home), "the CPU's night") == [("small",)]
    assert rows("SELECT agent, kind, state FROM findings", warehouse.home) == [("gpu", "stale", "open")]


def test_an_agent_that_returns_after_a_week_runs_one_night(prefect_api, agent, tmp_path):
    nightlap("deploy", write_suite(tmp_path))
    week = [overdue(prefect_api, "nightly/cpu", days) for days in (6, 5, 4, 3, 2, 1, 0.01)]

    cpu = agent("cpu")

    assert [final_state(prefect_api, run).name for run in week] == ["Skipped"] * 6 + ["Completed"]
    assert len(measurements(cpu)) == 1


def test_two_agents_on_one_host_never_measure_at_the_same_moment(prefect_api, agent, tmp_path):
    timing = QUICK_TIMING.replace("min_seconds = 0", "min_seconds = 4")
    nightlap("deploy", write_suite(tmp_path, ["small", "other"], timing=timing))
    agents = [agent(name, env={"NIGHTLAP_CACHE": str(tmp_path / f"cache-{name}")}) for name in ("one", "two")]

    with host_lock():
        runs = [start_run(prefect_api, f"nightly/{name}") for name in ("one", "two")]
        wait_for(lambda: all(bundle_paths(each.home.bundles) for each in agents), "both nights to begin")
    assert all(final_state(prefect_api, run).is_completed() for run in runs)

    taken = sorted((m for each in agents for m in measurements(each)), key=lambda m: m.measured_at)
    assert len(taken) == 4
    for earlier, later in pairwise(taken):
        timed = timedelta(milliseconds=sum(earlier.processes[0].samples_ms))
        assert later.measured_at >= earlier.measured_at + timed


def test_the_gpu_agent_validates_times_and_races_on_webgpu(prefect_api, agent, tmp_path, webgpu):
    nightlap("deploy", write_suite(tmp_path, more=CPU_AND_GPU))
    warehouse, _, _ = agent("warehouse"), agent("cpu"), agent("gpu")
    nightlap("deploy", write_suite(tmp_path, more=CPU_AND_GPU + EVERY_MINUTE))
    for deployment in ("nightly/cpu", "nightly/gpu"):
        pause_after_one_scheduled_run(prefect_api, deployment)
    query = "SELECT DISTINCT agent, target, status FROM measurements WHERE median_ms > 0 ORDER BY ALL"
    wait_for(lambda: len(rows(query, warehouse.home)) == 2, "the scheduled nights")
    assert rows(query, warehouse.home) == [("cpu", "host", "ok"), ("gpu", "card", "ok")]

    dense(tmp_path / "models" / "small.onnx", layers=60, batch=1)
    ended = final_state(prefect_api, start_run(prefect_api, "nightly/gpu"))

    assert "slower than its baseline" in ended.message
    # The larger model has other answers and loads slower, and a paused schedule soon makes stale findings.
    query = "SELECT agent, kind, cause FROM findings WHERE kind = 'regression' AND metric = 'median_ms'"
    found = wait_for(lambda: rows(query, warehouse.home), "the finding")
    assert found == [("gpu", "regression", "model")]


def children(service, role):
    """The server, or the flow runs, that `up` has started."""
    found = []
    for process in psutil.Process(service.process.pid).children():
        with suppress(psutil.NoSuchProcess):
            found += [process] if role in process.cmdline() else []
    return found


def test_a_stuck_night_holds_up_no_check_and_its_crash_is_announced_and_retried_once(
    start, tmp_path, webhook
):
    endless = f'[[workload]]\nname = "endless"\nmodel = "{webhook.trickle_url}"\n'
    alerts = f'[alerts]\nurls = ["{webhook.url}"]\n'
    suite, secured = write_suite(tmp_path, more=endless + alerts), {"PREFECT_SERVER_API_AUTH_STRING": AUTH}
    up = start("server", "up", suite, "--pool", "cpu", "--pool", "warehouse", "--port", 0, env=secured)

    def kill(night):
        assert webhook.trickling.wait(PATIENCE_SECONDS)
        webhook.trickling.clear()
        [process] = (p for p in children(up, "flow") if p.environ().get("PREFECT__FLOW_RUN_ID") == str(night))
        process.kill()
        assert final_state(client, night).is_crashed()

    with using(up.api_url) as client:
        night = start_run(client, "nightly/cpu")
        assert webhook.trickling.wait(PATIENCE_SECONDS)
        final_state(client, start_run(client, "publish/warehouse"))
        assert load_server_view(up.home).agents["cpu"].running_since
        assert client.read_flow_run(night).state.is_running()
        assert webhook.messages == []

        kill(night)
        [retry] = wait_for(lambda: retries(client), "the retry")
        assert "crashed" in webhook.messages[0]["message"]
        kill(retry.id)
        wait_for(
            lambda: (f := load_server_view(up.home).agents["cpu"].failed) and f.is_retry, "the next check"
        )
        assert final_state(client, start_run(client, "publish/warehouse")).is_failed()

        assert (len(retries(client)), len(webhook.messages)) == (1, 1)
        refused = start_run(client, "nightly/cpu", agent="box2")
        assert "Start nightly/box2" in final_state(client, refused).message
        up.wait_to_say("Start nightly/box2")
        assert [log.message for log in client.read_logs() if "Traceback" in log.message] == []

    [server] = children(up, "server")
    server.kill()
    assert up.process.wait(PATIENCE_SECONDS) == 2
    assert "The Prefect server" in up.output
    assert "Traceback" not in up.output


def test_a_faster_schedule_shows_that_an_agent_is_dead(prefect_api, agent, tmp_path, webhook):
    alerts = f'[alerts]\nurls = ["{webhook.url}"]\n'
    nightlap("deploy", write_suite(tmp_path, more=alerts))
    warehouse, cpu = agent("warehouse"), agent("cpu")
    assert final_state(prefect_api, start_run(prefect_api, "nightly/cpu")).is_completed()
    cpu.stop()

    nightlap("deploy", write_suite(tmp_path, more=alerts + EVERY_MINUTE))

    query = "SELECT late_at FROM expected_series WHERE cron = '* * * * *'"
    [(late_at,)] = wait_for(lambda: rows(query, warehouse.home), "the new schedule")
    wait_for(lambda: utc_now() > late_at.replace(tzinfo=UTC), "the night to be late")
    assert final_state(prefect_api, start_run(prefect_api, "publish/warehouse")).is_failed()
    assert [message["title"] for message in webhook.messages] == ["nightlap: 1 stale series"]
