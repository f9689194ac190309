"""The real onnxruntime-gpu wheel over stand-ins: control flow and bookkeeping, never speed."""

from types import SimpleNamespace

import numpy as np
import pytest

from nightlap.engine.diagnosis.faults import quick_times_ms
from nightlap.engine.measure.scenarios.running import race_scenarios
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.runtimes.probes import Probe
from support.command import nightlap
from support.nvidia import WHEEL, cuda_suite, products
from support.probing import inputs_file, normals, ready_build, stops_as, target, text_model

pytestmark = [pytest.mark.index, pytest.mark.slow, pytest.mark.usefixtures("cuda")]


def measured(command, folder, *models, **keys):
    result = nightlap(command, cuda_suite(folder, models, **keys), "--json")
    return result.code, result.json["measurements"]


def on_cuda(**fields):
    return target(device="cuda", packages=[WHEEL], **fields)


@pytest.fixture
def probe():
    with Probe(resolve_environment(on_cuda())) as probe:
        yield probe


@pytest.mark.parametrize("pid_offset", [0, 10_000_000], ids=["on the host", "in a container"])
def test_a_model_is_validated_and_timed_with_the_cards_readings(cuda, tmp_path, pid_offset):
    cuda.set(pid_offset=pid_offset, throttle=0x20, celsius=88)
    model = products(tmp_path / "m.onnx", width=1024, layers=4)
    code, (row,) = measured("bench", tmp_path, model, timing="min_seconds = 0.5\nprofile = true")
    metrics = row["metrics"]
    assert (code, row["status"], row["device_name"], row["device_other_processes"]) == (
        0,
        "ok",
        "Stand-in",
        0,
    )
    assert row["device_median_ms"] > 0
    assert {each["op_type"] for each in row["operators"]} == {"MatMul"}
    # The weights are 16 MB, and the arena grows by powers of two.
    assert 16 <= metrics["peak_device_memory_mb"] <= 40
    assert (metrics["device_power_w"], metrics["device_temperature_c"]) == (100, 88)
    assert metrics["energy_mj_per_call"] == pytest.approx(100 * row["mean_ms"], rel=0.5)
    assert any("throttled by heat" in warning for warning in row["warnings"])


def test_a_fault_is_a_crash_that_opens_with_its_cause_and_spoils_no_later_workload(cuda, tmp_path):
    cuda.set(fault_depth=13)
    models = [products(tmp_path / f"w{width}.onnx", width) for width in (8, 13, 9, 10)]
    code, rows = measured("validate", tmp_path, *models)
    assert (code, [row["status"] for row in rows]) == (1, ["ok", "crashed", "ok", "ok"])
    assert (
        rows[1]["reason"] == "The device failed at a MatMul node (an illegal memory access was encountered)."
    )


@pytest.mark.parametrize("limited_by", ["card", "option"])
def test_a_model_that_doesnt_fit_is_a_crash(cuda, tmp_path, limited_by):
    cuda.set(mb=2 if limited_by == "card" else 4096)
    options = "provider_options.gpu_mem_limit = 1000000" * (limited_by == "option")
    code, (row,) = measured("validate", tmp_path, products(tmp_path / "m.onnx", width=1024), target=options)
    assert (code, row["status"]) == (1, "crashed")
    assert row["reason"].startswith("The device ran out of memory (")
    assert "onnxruntime::" not in row["reason"]


@pytest.mark.parametrize("options", ["", "provider_options.device_id = 0"])
def test_an_own_build_on_an_old_driver_is_unavailable(cuda, tmp_path, options):
    cuda.set(driver_cuda=12)
    _, (row,) = measured("validate", tmp_path, products(tmp_path / "m.onnx"), target=options)
    assert row["status"] == "unavailable"
    assert row["reason"].startswith(
        "NVIDIA's driver doesn't fit this build's CUDA (CUDA failure 35: CUDA driver"
    )
    assert "onnxruntime::" not in row["reason"]


def test_an_own_build_with_no_kernels_for_the_card_is_unavailable(cuda, tmp_path):
    cuda.set(capability=70)
    model = text_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Relu(x) }")
    with (
        Probe(resolve_environment(on_cuda())) as fresh,
        stops_as("unavailable", "^This build has no kernels"),
    ):
        fresh.load(model, on_cuda())
        fresh.run(inputs_file(tmp_path / "in", x=normals(4)))


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("speed = 9", 'there is no option "speed".'),
        ('gpu_mem_limit = "2GB"', 'gpu_mem_limit can\'t be "2GB".'),
    ],
)
def test_a_bad_option_is_still_invalid_and_has_no_cpp_before_it(tmp_path, option, said):
    _, (row,) = measured(
        "validate", tmp_path, products(tmp_path / "m.onnx"), target=f"provider_options.{option}"
    )
    assert (row["status"], row["reason"]) == ("invalid", f"Fix the target's provider_options: {said}")


def test_a_model_with_shape_nodes_may_fill_over_half_of_the_card(cuda, tmp_path):
    cuda.set(mb=24)
    model = products(tmp_path / "m.onnx", width=1024, layers=4, reshaped=True)
    _, (row,) = measured(
        "bench", tmp_path, model, target='provider_options.arena_extend_strategy = "kSameAsRequested"'
    )
    assert (row["status"], row["reason"]) == ("ok", None)
    assert row["placement"]["cpu_nodes"]
    assert row["metrics"]["peak_device_memory_mb"] > 12


@pytest.mark.parametrize("card_settings", [{"mb": 24}, {"exclusive": 1}], ids=["full", "exclusive"])
def test_a_race_takes_turns_by_process_where_the_card_holds_only_one(cuda, tmp_path, card_settings):
    cuda.set(**card_settings)
    suites = []
    for name, rows in (("old", 1), ("new", 2)):
        (tmp_path / name).mkdir()
        model = products(tmp_path / name / "m.onnx", width=1024, layers=2 + rows)
        suites.append(
            cuda_suite(
                tmp_path / name, [model], target='provider_options.arena_extend_strategy = "kSameAsRequested"'
            )
        )
    found = nightlap("compare", *suites, "--budget", "2", "--json").json
    assert found["by_process"]
    assert found["answers"]["verdict"] == "changed"
    assert found["ratio"] > 0
    assert any("took turns by process" in warning for warning in found["warnings"])


def test_a_cuda_graph_is_replayed_on_each_set_of_inputs_and_timed(cuda, tmp_path):
    graph = "provider_options.enable_cuda_graph = true"
    _, (row,) = measured(
        "bench", tmp_path, products(tmp_path / "m.onnx"), target=graph, timing="profile = true"
    )
    assert (row["status"], row["warnings"] and [w for w in row["warnings"] if "There are no" in w]) == (
        "ok",
        [],
    )
    assert (cuda.folder / "replayed").exists()
    assert row["placement"]["provider_options"]["enable_cuda_graph"] == "1"
    assert row["device_median_ms"] > 0
    assert len(row["operators"]) == 2


def test_each_shape_gets_a_graph_of_its_own(probe, tmp_path):
    model, rows = products(tmp_path / "m.onnx", rows="batch"), [3, 5, 3, 5, 3]
    files = [inputs_file(tmp_path / f"in{seed}", x=normals(n, 8, seed=seed)) for seed, n in enumerate(rows)]
    probe.load(model, on_cuda())
    plain = [probe.run(file)["y"] for file in files]
    probe.load(model, on_cuda(provider_options={"enable_cuda_graph": True}))
    assert all(np.array_equal(probe.run(file)["y"], each) for file, each in zip(files, plain, strict=True))


ON_A_SHAPE = """g (float[N, 8] x) => (float[N, 8] y, float[M] z)
<float[8, 8] w = {%s}, float[64] many = {%s}, int64[1] first = {0},
 int64[2] pads = {1, 1}, int64[1, 1] at = {0}> {
    y = MatMul(x, w)
    shape = Shape(y)
    rows = Gather(shape, first)
    size = Cast<to = 1>(rows)
    z = %s
}"""


@pytest.mark.parametrize(
    "node",
    [
        *(f"{op}(size)" for op in ("Log", "Exp", "Round", "Sin")),
        "Pad(size, pads)",
        "GatherND(size, at)",
        "Mul(size, many)",
    ],
)
def test_what_onnxruntime_keeps_on_the_cpu_on_purpose_is_no_fallback(probe, tmp_path, node):
    numbers = ", ".join(map(str, np.linspace(0.5, 2, 64)))
    probe.load(text_model(tmp_path / "m.onnx", ON_A_SHAPE % (numbers, numbers, node)), on_cuda())
    probe.run(inputs_file(tmp_path / "in", x=normals(3, 8)))
    assert node.partition("(")[0] in probe.placement().cpu_nodes
    assert not probe.placement().mixed


def test_real_work_on_the_cpu_is_a_fallback_unless_the_target_allows_it(tmp_path):
    graph = "g (float[4, 4] x) => (float y) { square = MatMul(x, x)\n y = Det(square) }"
    model = text_model(tmp_path / "m.onnx", graph)
    _, (refused,) = measured("bench", tmp_path, model)
    _, (allowed,) = measured("bench", tmp_path, model, target="options.allow_cpu_nodes = true")
    assert (refused["status"], allowed["status"]) == ("fallback", "ok")
    assert "Det (1)" in refused["reason"]
    assert "allow_cpu_nodes" in refused["reason"]
    assert (allowed["placement"]["mixed"], allowed["placement"]["cpu_share"]) == (True, 0.5)
    assert any("50% of the nodes ran on the CPU" in warning for warning in allowed["warnings"])


def test_doctor_fails_a_card_whose_kernels_do_nothing(monkeypatch):
    environment = resolve_environment(on_cuda())
    monkeypatch.setattr("nightlap.engine.diagnosis.readiness.resolve_environment", lambda target: environment)
    result = nightlap("doctor", "--target", "onnxruntime:cuda", "--json")
    (found,) = result.json["targets"]
    assert (result.code, found["state"]) == (1, "failed")
    assert [(each["name"], each["passed"]) for each in found["checks"]] == [
        ("matrix product", True),
        ("elementwise kernel", False),
    ]


def test_a_scenario_is_raced_on_an_exclusive_card(cuda, tmp_path):
    cuda.set(exclusive=1)
    build = ready_build(products(tmp_path / "m.onnx"), on_cuda(), scenarios={"callers": 2})
    changes = race_scenarios(build, build, min_change=0.5, limit_seconds=0.1).changes
    assert "calls_per_second" in changes


def test_explain_times_its_candidates_one_by_one_on_an_exclusive_card(cuda, tmp_path):
    cuda.set(exclusive=1)
    build = ready_build(products(tmp_path / "m.onnx"), on_cuda())
    search = SimpleNamespace(step=lambda doing: None, listener=lambda doing: None)
    assert [ms > 0 for ms in quick_times_ms(search, "timing", build, build)] == [True, True]
