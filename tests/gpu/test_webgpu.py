import subprocess
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper

import nightlap as package
from nightlap.engine.runtimes.devices import ALLOW_SOFTWARE, require_device
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from support.command import nightlap
from support.models import dense, save_model, tensor
from support.probing import stops_as, text_model

pytestmark = pytest.mark.index

BRIEF = ("--runs", "2", "--warmup", "1", "--min-seconds", "0")


def bench(source, *flags):
    result = nightlap("bench", source, "--json", *BRIEF, *flags)
    (row,) = result.json["measurements"]
    return result.code, row


def suite_with(folder, provider_options):
    (folder / "suite.toml").write_text(
        '[[workload]]\nname = "m"\nmodel = "m.onnx"\ndims = { batch = 8 }\n'
        f'[[target]]\nname = "gpu"\ndevice = "webgpu"\nprovider_options = {provider_options}\n'
    )
    return folder / "suite.toml"


def test_a_model_is_validated_and_timed_both_ways_with_its_device_and_options_on_record(tmp_path, webgpu):
    dense(tmp_path / "m.onnx")
    code, row = bench(suite_with(tmp_path, '{ preferredLayout = "NCHW" }'))
    adapter = require_device(webgpu)
    assert (code, row["status"], row["agent"]) == (0, "ok", "gpu")
    assert min(row["median_ms"], row["device_median_ms"]) > 0
    assert row["placement"] == {
        "provider": "WebGpuExecutionProvider",
        "provider_options": {"preferredLayout": "NCHW"},
        "device_nodes": 4,
        "cpu_nodes": {},
        "mixed": False,
        "cpu_share": None,
    }
    assert (row["device_name"], row["device_software"]) == (adapter.name, adapter.software)
    assert adapter.software == ("llvmpipe" in adapter.name)
    assert any("software adapter" in warning for warning in row["warnings"]) == adapter.software


def test_an_operator_left_on_the_cpu_is_a_fallback_with_no_latency(tmp_path, webgpu):
    graph = """g (float[3, 1, 2] x) => (float[3, 1, 1, 2] z) <float[1, 2, 2] w = {1, 0.5, 0.2, 0.1}> {
        y = RNN<hidden_size = 2>(x, w, w)
        z = Tanh(y)
    }"""
    code, row = bench(text_model(tmp_path / "m.onnx", graph), "--target", webgpu.name)
    assert (code, row["status"], row["median_ms"], row["device_median_ms"]) == (1, "fallback", None, None)
    assert "RNN (1)" in row["reason"]


def test_shape_nodes_on_the_cpu_are_normal_and_are_recorded(tmp_path, webgpu):
    graph = """g (float[N, 3, 2] x) => (float[N, 6] z) <int64[1] first = {0}, int64[1] rest = {-1}> {
        bent = Tanh(x)
        shape = Shape(bent)
        rows = Gather(shape, first)
        same = Add(rows, first)
        flat = Concat<axis = 0>(same, rest)
        z = Reshape(bent, flat)
    }"""
    model = text_model(tmp_path / "m.onnx", graph)
    _, row = bench(model, "--target", webgpu.name)
    assert row["status"] == "ok"
    assert "Gather" in row["placement"]["cpu_nodes"]


def test_a_gather_of_embeddings_on_the_cpu_is_no_shape_node(tmp_path, webgpu):
    nodes = [
        helper.make_node("Gather", ["table", "x"], ["rows"], "embed"),
        helper.make_node("Tanh", ["rows"], ["y"]),
    ]
    inputs, outputs = [tensor("x", ["batch"], TensorProto.INT64)], [tensor("y", ["batch", 32])]
    save_model(tmp_path / "m.onnx", nodes, inputs, outputs, {"table": np.eye(32, dtype=np.float32)})
    _, row = bench(suite_with(tmp_path, '{ forceCpuNodeNames = "embed" }'))
    assert row["status"] == "fallback"
    assert "Gather (1)" in row["reason"]


def test_a_call_that_doesnt_wait_for_the_device_fails_the_proof(tmp_path, webgpu):
    script = """
import sys
from pathlib import Path
import numpy as np
from probe.adapter import Refusal, Settings
from probe.ort.providers import open_session
from probe.ort.resident import ResidentCall

settings = Settings(device="webgpu")
session = open_session(Path(sys.argv[1]), settings)
inputs = {"x": np.ones((512, 256), np.float32)}
expected = {"y": session.run(None, inputs)[0]}
call = ResidentCall(session, inputs, settings)
call.prove_finished(expected)
print("proven")
call._wait = call._binding.synchronize_outputs
try:
    call.prove_finished(expected)
except Refusal as refusal:
    print(refusal)
"""
    if not require_device(webgpu).software:
        pytest.skip("A GPU may finish this model before it can be seen not to have.")
    command = [resolve_environment(webgpu).python, "-c", script, dense(tmp_path / "m.onnx", width=256)]
    done = subprocess.run(
        command, cwd=Path(package.__file__).parent, capture_output=True, text=True, check=True
    )
    assert done.stdout.startswith("proven\nThe device still had")


def test_a_software_adapter_is_used_only_on_request(webgpu, monkeypatch):
    if not require_device(webgpu).software:
        pytest.skip("This machine has a GPU.")
    monkeypatch.delenv(ALLOW_SOFTWARE)
    with stops_as("unavailable", f"the CPU emulates.*{ALLOW_SOFTWARE}"):
        require_device(webgpu)


@pytest.mark.slow
def test_doctor_accepts_the_device_after_every_check(webgpu):
    result = nightlap("doctor", "--target", webgpu.name, "--json")
    (found,) = result.json["targets"]
    assert (result.code, found["state"], found["device"]["name"]) == (0, "ready", require_device(webgpu).name)
    names = ["matrix product", "elementwise kernel", "convolution", "placement", "synchronisation", "race"]
    assert [(check["name"], check["passed"]) for check in found["checks"]] == [(name, True) for name in names]


@pytest.mark.parametrize(
    ("option", "status"), [("device_id = 5", "invalid"), ("enable_cuda_graph = true", "ok")]
)
def test_cudas_options_neither_mislabel_the_adapter_nor_stop_the_model(tmp_path, webgpu, option, status):
    dense(tmp_path / "m.onnx")
    (row,) = nightlap("validate", suite_with(tmp_path, f"{{ {option} }}"), "--json").json["measurements"]
    assert row["status"] == status
