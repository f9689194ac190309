import configparser
import shlex
import shutil
import socket
import subprocess
import sys
from datetime import datetime
from importlib.resources import files

import pytest

from nightlap.cli.main import make_app
from nightlap.deployments.deploy import join
from nightlap.deployments.plan import DeploymentPlan
from nightlap.deployments.registration import register
from nightlap.engine.core.errors import UserError
from nightlap.engine.core.home import Home
from nightlap.tasks.agents import Agent
from nightlap.tasks.suite_parameter import open_alerts, open_suite
from support.command import nightlap
from support.server import shared_server
from support.suites import write_suite

SHIPPED = files("nightlap.deployments")
SCHEDULE = '[schedule]\ncron = "15 3 * * *"\ntimezone = "Asia/Tokyo"\n'


def deployments(client):
    flows = {flow.id: flow.name for flow in client.read_flows()}
    return {f"{flows[each.flow_id]}/{each.name}": each for each in client.read_deployments()}


def schedule_of(deployment):
    return [(each.schedule.cron, each.schedule.timezone) for each in deployment.schedules]


def test_deploying_twice_gives_the_same_pools_deployments_and_schedules(prefect_api, tmp_path):
    suite = write_suite(tmp_path, more=SCHEDULE)
    first = nightlap("deploy", suite)
    before = deployments(prefect_api)

    again = nightlap("deploy", suite, "--json").json

    after = deployments(prefect_api)
    assert [each.schedules for each in after.values()] == [each.schedules for each in before.values()]
    assert {name: (each.work_pool_name, each.work_queue_name) for name, each in after.items()} == {
        "nightly/cpu": ("cpu", "cpu"),
        "nightly/gpu": ("gpu", "gpu"),
        "bisect/cpu": ("cpu", "cpu"),
        "bisect/gpu": ("gpu", "gpu"),
        "publish/warehouse": ("warehouse", "warehouse"),
    }
    assert schedule_of(after["nightly/gpu"]) == [("15 3 * * *", "Asia/Tokyo")]
    assert len(prefect_api.read_automations()) == 2
    assert prefect_api.read_work_queue_by_name("cpu", "cpu").concurrency_limit == 1
    assert "03:15 Asia/Tokyo" in first.out
    assert "models/small.onnx" in first.out
    assert again["files"] == ["models/small.onnx"]
    assert f"{datetime.fromisoformat(again['next_run']):%H:%M %Z}" == "18:15 UTC"


def test_the_files_to_copy_include_examples_metrics_and_custom_operators(tmp_path):
    (suite := tmp_path / "suite.toml").write_text("""
        [[workload]]
        name = "a"
        model = "a.onnx"
        quality = { data = "test.npz", labels = "label", metric = "f1" }
        [[workload]]
        name = "b"
        model = "hf://owner/repo/b.onnx"
        quality = { data = "data.py:batches", metric = "score.py:overlap" }
        [[target]]
        options = { custom_op_libraries = ["/opt/ops.so"], disabled_optimizers = ["GeluFusionL2"] }
    """)
    listed = DeploymentPlan.read(suite).local_files()
    assert listed == ["/opt/ops.so", "a.onnx", "data.py", "score.py", "test.npz"]


@pytest.mark.slow
def test_an_agent_that_joins_gets_its_own_queue_and_every_later_edit(prefect_api, tmp_path):
    nightlap("deploy", write_suite(tmp_path, more=SCHEDULE))

    assert join(prefect_api, "rack-2", "gpu") == join(prefect_api, "rack-2", None) == "gpu"
    joined = deployments(prefect_api)["nightly/rack-2"]
    prefect_api.pause_deployment(joined.id)
    nightlap("deploy", write_suite(tmp_path, ["renamed"]))

    assert (joined.work_queue_name, schedule_of(joined)) == ("rack-2", [("15 3 * * *", "Asia/Tokyo")])
    edited = deployments(prefect_api)["nightly/rack-2"]
    assert [workload.name for workload in open_suite(edited.parameters["suite"]).workloads] == ["renamed"]
    assert edited.paused
    with pytest.raises(UserError, match="is in the pool gpu"):
        join(prefect_api, "rack-2", "cpu")


def test_a_target_for_an_agent_of_the_other_pool_is_refused(prefect_api, tmp_path):
    nightlap("deploy", write_suite(tmp_path))
    join(prefect_api, "rack-2", "cpu")
    card = '[[target]]\nname = "card"\ndevice = "cuda"\nagents = ["rack-2"]\n'

    result = nightlap("deploy", write_suite(tmp_path, more=card))

    assert result.code == 2
    assert '"rack-2" is a cpu agent' in result.err


def test_a_deployed_suite_keeps_its_name_and_says_where_its_file_is(prefect_api, tmp_path, monkeypatch):
    path = write_suite(tmp_path)
    monkeypatch.chdir(tmp_path)
    nightlap("deploy", path.name)
    monkeypatch.setenv("NIGHTLAP_ROOT", str(tmp_path / "elsewhere"))

    suite = open_suite(deployments(prefect_api)["nightly/cpu"].parameters["suite"])

    assert (suite.name, suite.new_run("cpu").source) == (path.stem, str(path))
    assert suite.workloads[0].model == str(tmp_path / "elsewhere" / "models" / "small.onnx")


def test_secrets_reach_the_flows_and_no_parameter(prefect_api, tmp_path):
    urls = [f"https://me:hunter{n}@models.invalid/m.onnx?token=hunter{n}" for n in (1, 2)]
    workloads = "".join(f'[[workload]]\nname = "w{n}"\nmodel = "{url}"\n' for n, url in enumerate(urls))
    alerts = '[alerts]\nurls = ["json://chat.invalid/hunter3"]\n'

    result = nightlap("deploy", write_suite(tmp_path, [], more=workloads + alerts))

    assert result.code == 0
    shown = [
        prefect_api.request("POST", f"/{kind}/filter", json={}).text
        for kind in ("deployments", "block_documents")
    ]
    assert "hunter" not in result.out + "".join(shown)
    suite = open_suite(deployments(prefect_api)["nightly/cpu"].parameters["suite"])
    assert [workload.model for workload in suite.workloads] == urls
    assert suite.alerts.urls == []
    assert open_alerts(None).urls == ["json://chat.invalid/hunter3"]


def test_a_name_belongs_to_one_home_until_it_is_taken_over(prefect_api, tmp_path):
    first, second = (Agent("cpu", Home(tmp_path / name)) for name in ("first", "second"))
    nightlap("deploy")

    assert register(prefect_api, first) is None
    refused = nightlap("agent", "--home", second.home.root)
    assert register(prefect_api, second, take_over=True) is None

    assert refused.code == 2
    assert "--take-over" in refused.err
    assert register(prefect_api, first) == socket.gethostname()


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        (["agent"], {}, "Run `nightlap deploy SUITE`"),
        (["deploy"], {"PREFECT_API_AUTH_STRING": "tester:wrong"}, "Set PREFECT_API_AUTH_STRING"),
        (["deploy"], {"PREFECT_API_URL": "{address}"}, "should end in /api"),
        (["deploy"], {"PREFECT_API_URL": "no address"}, "Check PREFECT_API_URL"),
        (["deploy", "model.onnx"], {}, "isn't a suite"),
        (["deploy"], {"NIGHTLAP_ALERT_URLS": "slak://typo"}, "Alert URL 1 isn't one that Apprise can read"),
        (["agent", "--pool", "warehouse"], {"NIGHTLAP_ALERT_URLS": "slak://typo"}, "Alert URL 1"),
        (["deploy"], {"NIGHTLAP_HEARTBEAT_URL": "example.com/ping"}, "heartbeat URL must be"),
        (["agent", "--agent", "a/b"], {}, "can't name an agent"),
        (["agent", "--agent", "gpu", "--pool", "cpu"], {}, "belongs to the pool gpu"),
        (["agent", "--root", "nowhere"], {}, "isn't a folder"),
    ],
)
def test_a_mistake_gets_its_fix(prefect_api, monkeypatch, arguments, env, words):
    for name, value in env.items():
        monkeypatch.setenv(name, value.format(address=str(prefect_api.api_url).removesuffix("/api/")))

    result = nightlap(*arguments)

    assert result.code == 2
    assert words in result.err


def test_a_server_older_than_the_client_is_refused_before_anything_is_stored(prefect_api, monkeypatch):
    monkeypatch.setattr(type(prefect_api), "api_version", lambda _: "3.4.0")

    result = nightlap("deploy")

    assert (result.code, deployments(prefect_api)) == (2, {})
    assert "runs Prefect 3.4.0" in result.err


def test_a_schedule_that_crons_disagree_on_is_deployed(prefect_api, tmp_path):
    result = nightlap("deploy", write_suite(tmp_path, more='[schedule]\ncron = "0 2 * * 1/2"\n'))

    assert result.code == 0
    assert prefect_api.read_deployment_by_name("nightly/cpu").schedules[0].schedule.cron == "0 2 * * 1/2"


def test_a_schedule_that_prefect_cannot_read_is_refused(prefect_api, tmp_path):
    result = nightlap("deploy", write_suite(tmp_path, more='[schedule]\ncron = "0 2 LW * *"\n'))

    assert (result.code, deployments(prefect_api)) == (2, {})
    assert "Write a plainer one" in result.err


def test_the_server_refuses_to_listen_beyond_loopback_without_authentication(home, monkeypatch):
    monkeypatch.setenv("PREFECT_SERVER_API_AUTH_STRING", "")

    result = nightlap("up", "--host", "0.0.0.0", "--port", "0")

    assert result.code == 2
    assert "Set PREFECT_SERVER_API_AUTH_STRING" in result.err
    assert not home.root.exists()


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        result = nightlap("up", "--port", port)

    assert result.code == 2
    assert f"Port {port} is in use" in result.err


def test_a_second_up_on_one_home_is_refused_before_it_deploys_its_suite(prefect_api, tmp_path):
    result = nightlap("up", write_suite(tmp_path), "--port", 0, "--home", shared_server().folder.parent)

    assert result.code == 2
    assert "already running on the home" in result.err
    assert deployments(prefect_api) == {}


@pytest.mark.slow
def test_prefect_yaml_makes_the_same_deployments_as_deploy(prefect_api, tmp_path):
    def essentials():
        keys = {"entrypoint", "work_pool_name", "work_queue_name", "tags", "job_variables", "pull_steps"}
        return {
            name: (each.model_dump(include=keys), schedule_of(each), each.parameters | {"suite": None})
            for name, each in deployments(prefect_api).items()
        }

    nightlap("deploy")
    expected = essentials()
    for each in prefect_api.read_deployments():
        prefect_api.delete_deployment(each.id)
    shutil.copy(SHIPPED / "prefect.yaml", tmp_path)

    command = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--all"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
    assert essentials() == expected


@pytest.mark.parametrize("unit", ["nightlap-server.service", "nightlap-agent@.service"])
def test_a_service_unit_starts_a_command_that_exists(unit):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string((SHIPPED / "systemd" / unit).read_text())
    _program, *arguments = shlex.split(parser["Service"]["ExecStart"].replace("%i", "gpu"))

    command, bound, _ = make_app().parse_args(arguments, exit_on_error=False)

    assert command.__module__ == f"nightlap.cli.{arguments[0]}"
    assert "pool" in bound.arguments


@pytest.mark.parametrize(
    ("targets", "agent"),
    [
        ("", "cpu"),
        ('[[target]]\nname = "a"\ndevice = "cuda"\n', "gpu"),
        ('[[target]]\nname = "a"\ndevice = "cuda"\nagents = ["a100"]\n', "a100"),
        ('[[target]]\nname = "a"\ndevice = "cuda"\n[[target]]\nname = "b"\nagents = ["box"]\n', "box"),
    ],
)
def test_the_night_that_up_suggests_is_of_an_agent_with_work(targets, agent, tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(f'[[workload]]\nname = "dense"\ngenerate = "dense"\n{targets}')
    assert DeploymentPlan.read(suite).first_agent == agent
