"""A suggested command works as it is printed: from any folder, and in a shell that doesn't know the home."""

import platform
import re
import shlex

import platformdirs
import pytest

from nightlap.dashboards.junit import check_junit
from nightlap.dashboards.markdown import check_markdown
from nightlap.dashboards.message import News, alert_body
from nightlap.engine.core.home import Home
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.findings.groups import companions
from nightlap.warehouse.findings.messages import advice, next_step
from nightlap.warehouse.findings.store import save_ledger
from support.classifiers import classifier
from support.command import nightlap
from support.nights import finding, store_night
from support.records import machine, measurement, night

HERE = {"machine": machine(host=platform.node())}


def run(command):
    return nightlap(*shlex.split(command)[1:])


@pytest.fixture(scope="module")
def checked(tmp_path_factory):
    """A wrong output on this machine, and another agent that fell silent, in a home that is no default."""
    folder = tmp_path_factory.mktemp("my models")
    classifier(folder / "net.onnx")
    (folder / "suite.toml").write_text(
        '[[workload]]\nname = "encoder"\nmodel = "net.onnx"\n'
        '[[target]]\nname = "ort"\nruntime = "onnxruntime"'
    )
    home, suite = Home(folder / "home"), {"source": "suite.toml", "suite_path": str(folder / "suite.toml")}
    store_night(home, 0, measurement(agent="a100", machine=machine(host="rack-7")), **suite)
    store_night(home, 5, measurement(status="mismatch", reason="It is off.", **HERE), **suite)
    return check(home, night(5))


def test_a_command_finds_its_suite_from_another_folder(checked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = next_step(checked.findings[0], checked.home)

    assert shlex.split(command)[-2:] == ["--home", str(checked.home.root)]
    assert [m["workload"] for m in run(f"{command} --json").json["measurements"]] == ["encoder"]
    assert advice(checked.findings[0], checked.home) is None


def test_a_silent_agent_is_looked_up_in_the_warehouse_and_not_on_the_readers_machine(checked):
    stale = checked.findings[1]

    [last_run] = run(f"{next_step(stale, checked.home)} --json").json
    assert last_run["started_at"] == night(0).isoformat()
    assert "agent a100 (host rack-7) is up" in advice(stale, checked.home)


def test_every_surface_names_the_home_in_each_command_and_gives_the_advice(checked):
    home = checked.home
    surfaces = [
        nightlap("findings", "--home", home.root).out,
        alert_body(News(checked.findings), home, None, 10_000),
        check_markdown(checked).replace("\\", ""),
        check_junit(checked),
    ]
    for text in surfaces:
        commands = re.findall(r"nightlap (?:validate|sql|findings|retire|check)[^`\n]*", text)
        assert len(commands) >= 3
        assert [command for command in commands if f"--home '{home.root}'" not in command] == []
        assert "host rack-7" in text


@pytest.mark.parametrize("fields", [{"cause": "machine"}, {"command": "nightlap bench /suite.toml"}])
def test_what_measures_is_to_be_run_on_the_agent_with_that_agents_home(home, fields):
    remote = finding(agent="a100", host="rack-7", **fields)

    assert "--home" not in next_step(remote, home)
    assert advice(remote, home) == "Run it on agent a100 (host rack-7)."


def test_the_usual_home_goes_unnamed_unless_the_environment_points_elsewhere(monkeypatch):
    usual = Home.locate(platformdirs.user_data_dir("nightlap"))
    assert usual.flag == f" --home {shlex.quote(str(usual.root))}"
    monkeypatch.delenv("NIGHTLAP_HOME")
    assert usual.flag == ""


def test_a_group_names_its_new_member_and_its_notes_before_the_rest(home):
    group = [finding(f"f{n}", workload=f"m{n}", group="g", ratio=1.9 - n / 20) for n in range(9)]
    group[8], group[7] = group[8].but(new=True), group[7].but(note="Seen by ops.")
    save_ledger(home.create(), group)

    assert companions(group) == "m8 on ort (+50%, new), m7 on ort (+55%), m1 on ort (+85%) and 5 more"
    assert re.search(r"m8 on ort \(\+50.0%\)  new\n.*m7.*\n +Note: Seen by ops.", nightlap("findings").out)
