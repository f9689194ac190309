"""The files that run nightlap as a service. No engine runs them here, so they are held to the product."""

import tomllib
from pathlib import Path

import yaml

from support.interface import commands

ROOT = Path(__file__).parents[2]


def test_compose_runs_a_server_and_both_agents_with_flags_that_exist_and_one_lock():
    services, known = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"], commands()
    assert {service["command"][-1] for service in services.values()} == {"warehouse", "cpu", "gpu"}
    for name, service in services.items():
        command, *words = service["command"]
        assert {word for word in words if word.startswith("--")} <= set(known[command])
        assert {f"{name}:/var/lib/nightlap", "lock:/run/nightlap"} <= set(map(str, service["volumes"]))


def test_the_image_is_given_every_package():
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    given = (ROOT / ".dockerignore").read_text().splitlines()
    assert {f"!{package.split('.')[1]}" for package in packages if "." in package} <= set(given)


def test_no_unit_stops_for_one_killed_process():
    units = list((ROOT / "deployments/systemd").glob("*.service"))
    assert ["OOMPolicy=continue" in unit.read_text().splitlines() for unit in units] == [True, True]


def test_compose_keeps_the_hosts_name_and_passes_on_where_news_goes():
    services = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
    assert [services[name]["uts"] for name in ("server", "cpu", "gpu")] == ["host"] * 3
    assert {"NIGHTLAP_ALERT_URLS", "NIGHTLAP_HEARTBEAT_URL", "NIGHTLAP_URL"} <= set(
        services["server"]["environment"]
    )
