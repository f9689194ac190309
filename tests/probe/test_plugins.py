"""A runtime from an outside package: one file, and an entry point."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from nightlap.engine.core.errors import UserError
from nightlap.engine.core.plugins import load_plugin, registered
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.environments.inspection import inspect
from nightlap.engine.runtimes.probes import Probe
from support.command import QUICK, nightlap
from support.models import dense
from support.probing import inputs_file, normals, target, text_model

PLUGIN = """
from nightlap.probe.adapter import Adapter
from nightlap.probe.runtime import Runtime

SPEC = Runtime(name="acme", package="acme", adapter=__name__, devices=("cpu", "npu"))

class Model(Adapter):
    def run(self, inputs):
        import acme
        from .names import OUTPUT
        return {OUTPUT: inputs["x"] * acme.FACTOR}

def load(model, settings):
    return Model()
"""


def write_package(folder, version, factor, plugin=None):
    (folder / "acme").mkdir(parents=True)
    (folder / "acme/__init__.py").write_text(f"FACTOR = {factor}")
    (record := folder / f"acme-{version}.dist-info").mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: acme\nVersion: {version}\n")
    if plugin:
        (folder / "acme/plugin.py").write_text(plugin)
        (folder / "acme/names.py").write_text("OUTPUT = 'y'")
        (record / "entry_points.txt").write_text("[nightlap.runtimes]\nacme = acme.plugin:SPEC\n")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Put acme 2.0, which ships its own plug-in, beside nightlap."""

    def install(plugin=PLUGIN):
        write_package(tmp_path / "site", "2.0", 2, plugin)
        monkeypatch.syspath_prepend(tmp_path / "site")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        registered.cache_clear()

    yield install
    for name in ("acme", "acme.plugin"):
        sys.modules.pop(name, None)
    registered.cache_clear()
    host_environment.cache_clear()


def test_an_outside_runtime_is_validated_and_timed_on_a_device_of_its_own(install, tmp_path):
    install()
    model = text_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Add(x, x) }")
    (row,) = nightlap("bench", model, "--target", "acme:npu", *QUICK, "--json").json["measurements"]
    assert (row["status"], row["runtime_version"], row["agent"]) == ("ok", "2.0", "gpu")
    assert row["median_ms"] > 0


def test_the_adapter_is_lent_to_another_environment_and_the_runtime_beside_it_is_not(install, tmp_path):
    install()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "other"}))
    write_package(site, "3.0", 3)
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site / part.name).symlink_to(part)
    environment, x = inspect(tmp_path / "other/bin/python", "acme"), normals(4)
    with Probe(environment) as probe:
        probe.load(tmp_path / "any.onnx", target("acme"))
        assert np.array_equal(probe.run(inputs_file(tmp_path / "in", x=x))["y"], 3 * x)
    assert environment.runtime_version == "3.0"


@pytest.mark.parametrize(
    ("plugin", "said"),
    [("import missing_module", "Reinstall or remove the package acme"), ("SPEC = 3", 'name="acme"')],
)
def test_a_broken_plugin_is_named_and_stops_no_other_runtime(install, tmp_path, plugin, said):
    install(plugin)
    model = dense(tmp_path / "m.onnx")
    result = nightlap("validate", model, "--target", "acme")
    assert result.code == 2
    assert said in " ".join(result.err.split())
    assert nightlap("validate", model).code == 0


def test_a_name_that_two_packages_register_is_refused(install, tmp_path):
    install()
    points = tmp_path / "site/acme-2.0.dist-info/entry_points.txt"
    points.write_text(f"{points.read_text()}opencv = acme.plugin:SPEC\n")
    with pytest.raises(UserError, match='Both acme and nightlap register the runtime "opencv"'):
        load_plugin("runtime", "opencv")
    assert load_plugin("runtime", "acme").name == "acme"


def test_a_runtime_that_is_not_installed_gets_the_nearest_name(tmp_path):
    result = nightlap("validate", dense(tmp_path / "m.onnx"), "--target", "opencw")
    assert result.code == 2
    assert 'Did you mean "opencv"?' in " ".join(result.err.split())


def test_reading_a_spec_imports_neither_numpy_nor_a_runtime():
    code = (
        "import sys, nightlap.probe.adapter, nightlap.engine.suite.target as t; t.parse_target('opencv');"
        "print(*{'numpy', 'cv2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
