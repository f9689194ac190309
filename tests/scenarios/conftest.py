from importlib.metadata import EntryPoint

import pytest

from nightlap.engine.core.plugins import registered
from support.command import nightlap
from support.server import prefect_api  # noqa: F401
from support.suites import QUICK_TIMING
from support.webgpu import webgpu  # noqa: F401


@pytest.fixture(autouse=True)
def planted(monkeypatch):
    point = EntryPoint("planted", "support.planted:PLANTED", "nightlap.runtimes")
    monkeypatch.setitem(registered("runtime"), "planted", point)


@pytest.fixture
def suite(tmp_path):
    """Writes a suite of one workload. With `faults`, it runs on the runtime that has them planted."""

    def write(workload, faults=None, timing=QUICK_TIMING):
        target = "" if faults is None else f'[[target]]\nruntime = "planted"\noptions = {{ {faults} }}\n'
        (path := tmp_path / "suite.toml").write_text(
            f'{timing}[[workload]]\nname = "w"\n{workload}\n{target}'
        )
        return path

    return write


@pytest.fixture
def bench(suite):
    def measured(*arguments, command="bench", **keywords):
        [found] = nightlap(command, suite(*arguments, **keywords), "--json").json["measurements"]
        return found

    return measured
