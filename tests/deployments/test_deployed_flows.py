"""The deployed flows, run in this process as a worker's child would run them."""

import json
from pathlib import Path

import pytest
from prefect.blocks.system import Secret
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.states import Running

from nightlap.deployments.deploy import join
from nightlap.deployments.workers import free_slot
from nightlap.engine.core.bundles import bundle_paths, read_bundle
from nightlap.engine.core.home import Home
from support.command import nightlap
from support.models import dense
from support.server import overdue, rows, runs_of, start_run
from support.suites import CPU_AND_GPU, write_suite


@pytest.mark.slow
def test_parameters_narrow_a_night_and_its_bundles_start_a_publish(prefect_api, execute, tmp_path):
    nightlap("deploy", write_suite(tmp_path, ["small", "other"], more=CPU_AND_GPU))

    night = execute(start_run(prefect_api, "nightly/cpu", workloads="sm*", targets=["host"]))
    published = execute(runs_of(prefect_api, "publish/warehouse")[0].id)

    assert (night.name, night.message) == ("Completed", "Measurements: 1 ok.")
    assert published.is_completed(), published.message
    assert rows("SELECT workload, target, agent FROM measurements") == [("small", "host", "cpu")]


@pytest.mark.slow
def test_a_wrong_parameter_fails_the_run_with_a_sentence(prefect_api, execute, tmp_path):
    mistakes = [
        ("nightly/cpu", {"workloads": "smoll"}, 'Did you mean "small"?'),
        ("nightly/cpu", {"targets": "card"}, "belongs to other agents"),
        ("nightly/cpu", {"agent": "box2"}, "Start nightly/box2"),
        ("nightly/cpu", {"pool": "gpu"}, 'went to the queue "cpu"'),
        ("nightly/cpu", {"suite": "missing.toml"}, "missing.toml"),
        ("bisect/cpu", {"workload": "*", "good": "1.26.0", "bad": "1.27.0"}, "other on host, small on host"),
        ("bisect/cpu", {"workload": "small", "good": "--pre", "bad": "1.27.0"}, "--pre"),
        ("bisect/cpu", {"workload": "small", "good": "onnxruntime==1.26.0:cuda", "bad": "1.27.0"}, "no such"),
    ]
    nightlap("deploy", write_suite(tmp_path, ["small", "other"], more=CPU_AND_GPU))

    for deployment, parameters, words in mistakes:
        state = execute(start_run(prefect_api, deployment, **parameters))

        assert state.is_failed(), parameters
        assert words in state.message
        assert "exception" not in state.message


@pytest.mark.index
@pytest.mark.slow
def test_bisect_runs_on_demand_and_shows_the_releases_tried(prefect_api, execute, tmp_path):
    nightlap("deploy", write_suite(tmp_path, more="[detection]\nrace_seconds = 2\nmin_change = 0.9\n"))

    state = execute(start_run(prefect_api, "bisect/cpu", workload="small", good="1.26.0", bad="1.27.0"))

    [table] = prefect_api.read_artifacts(sort="KEY_ASC")
    assert state.is_completed(), state.message
    assert table.description == f"small: {state.message}"
    assert '"version": "1.27.0"' in table.data


def test_of_the_nights_missed_only_the_newest_runs(prefect_api, execute, tmp_path):
    nightlap("deploy", write_suite(tmp_path))
    missed = [overdue(prefect_api, "nightly/gpu", days) for days in (3, 2, 1)]
    narrowed = overdue(prefect_api, "nightly/gpu", 2.5, workloads="small")

    execute(missed[0])
    execute(missed[-1])

    ended = [prefect_api.read_flow_run(run).state for run in (*missed, narrowed)]
    assert [state.name for state in ended[:3]] == ["Skipped", "Skipped", "Completed"]
    assert ended[3].is_scheduled()


def test_runs_asked_for_just_now_all_run(prefect_api, execute, tmp_path):
    nightlap("deploy", write_suite(tmp_path))
    asked = [start_run(prefect_api, "nightly/gpu") for _ in range(2)]

    assert [execute(run).name for run in asked] == ["Completed", "Completed"]
    assert bundle_paths(Home(tmp_path / "gpu").bundles) == []


@pytest.mark.slow
def test_an_agent_that_loses_its_last_target_says_that_it_expects_nothing(prefect_api, execute, tmp_path):
    nightlap("deploy", write_suite(tmp_path))
    execute(start_run(prefect_api, "nightly/cpu"))
    nightlap("deploy", write_suite(tmp_path, more='[[target]]\nname = "card"\ndevice = "webgpu"\n'))

    execute(start_run(prefect_api, "nightly/cpu"))
    execute(start_run(prefect_api, "publish/warehouse"))

    assert rows("SELECT count(*) FROM measurements") == [(1,)]
    assert rows("FROM expected_series") == []


@pytest.mark.slow
def test_an_agent_that_never_came_up_goes_stale_but_a_spare_name_does_not(
    prefect_api, execute, tmp_path, home
):
    nightlap("deploy", write_suite(tmp_path, more=CPU_AND_GPU))
    join(prefect_api, "rack-2", "cpu")
    execute(start_run(prefect_api, "nightly/rack-2"))
    for deployment in ("nightly/cpu", "nightly/gpu"):
        overdue(prefect_api, deployment, days=3)

    publisheds = [execute(start_run(prefect_api, "publish/warehouse")) for _ in range(2)]

    assert [state.name for state in publisheds] == ["Failed", "Failed"]
    assert rows("SELECT agent, kind, state FROM findings") == [("gpu", "stale", "open")]
    assert [read_bundle(path).agent for path in bundle_paths(home.bundles)].count("gpu") == 1


def test_an_agent_frees_its_own_slot_and_no_other(prefect_api, tmp_path):
    nightlap("deploy", write_suite(tmp_path))
    runs = [start_run(prefect_api, deployment) for deployment in ("nightly/cpu", "nightly/gpu")]
    for run in runs:
        prefect_api.set_flow_run_state(run, Running(), force=True)

    free_slot(prefect_api, "cpu", "cpu")

    assert [prefect_api.read_flow_run(run).state_name for run in runs] == ["Crashed", "Running"]


@pytest.mark.slow
def test_the_deployments_that_the_first_release_stored_still_run(prefect_api, execute, tmp_path, home):
    stored = json.loads(Path(__file__).with_name("deployed_by_1.0.0.json").read_text())
    # Only for the pools and queues.
    nightlap("deploy")
    for each in prefect_api.read_deployments():
        prefect_api.delete_deployment(each.id)
    for name, value in stored["secrets"].items():
        Secret(value=value).save(name, overwrite=True)
    for fields in stored["deployments"]:
        fields["schedules"] = [DeploymentScheduleCreate(schedule=each) for each in fields["schedules"]]
        prefect_api.create_deployment(prefect_api.create_flow_from_name(fields.pop("flow")), **fields)
    dense(tmp_path / "models" / "small.onnx", batch=1)

    ended = [
        execute(start_run(prefect_api, name)) for name in ("nightly/cpu", "nightly/gpu", "publish/warehouse")
    ]
    refused = execute(start_run(prefect_api, "bisect/cpu", workload="smoll", good="1.26.0", bad="1.27.0"))

    assert [state.name for state in ended] == ["Completed"] * 3
    assert rows("SELECT workload, agent, status FROM measurements") == [("small", "cpu", "ok")]
    assert 'Did you mean "small"?' in refused.message


@pytest.mark.slow
def test_a_queued_run_takes_the_newest_suite_whose_old_secrets_are_gone(prefect_api, execute, tmp_path):
    private = '[[workload]]\nname = "private"\nmodel = "https://me:hunter2@models.invalid/m.onnx"\n'
    nightlap("deploy", write_suite(tmp_path, more=private))
    queued = start_run(prefect_api, "nightly/cpu")

    nightlap("deploy", write_suite(tmp_path))

    assert execute(queued).message == "Measurements: 1 ok."
    assert Secret.load("nightlap-urls").get() == {}
