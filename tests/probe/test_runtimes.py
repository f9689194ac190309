import ml_dtypes
import numpy as np
import pytest

from nightlap.engine.measure.scenarios.callers import throughputs
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.runtimes.probes import shared_probe
from support.models import dense
from support.probing import SCAN, inputs_file, normals, stops_as, target, text_model

TWO_OF_EACH = """g (float[N, 3, 2] a, float[N, 3, 2] b) => (float[N, 3, 2] total, float[N, 3, 2] bent) {
    total = Add(a, b)
    bent = Tanh(total)
}"""
COMPILED = [
    pytest.param(target(), id="onnxruntime"),
    pytest.param(target("opencv"), id="opencv"),
    pytest.param(target(version="1.16.3"), id="onnxruntime-1.16", marks=pytest.mark.index),
    pytest.param(target("opencv", version="4.8.1.78"), id="opencv-4.8", marks=pytest.mark.index),
    pytest.param(target("openvino"), id="openvino", marks=pytest.mark.index),
]
EVERY = [*COMPILED, pytest.param(target("reference", threads=2), id="reference")]


def probe_for(on):
    return shared_probe(resolve_environment(on))


@pytest.mark.parametrize("on", EVERY)
@pytest.mark.parametrize("chunk_rows", [None, 2])
def test_every_input_is_fed_and_every_output_comes_back_by_name(tmp_path, on, chunk_rows):
    a, b = normals(5, 3, 2), normals(5, 3, 2, seed=1)
    with probe_for(on) as probe:
        probe.load(text_model(tmp_path / "m.onnx", TWO_OF_EACH), on)
        outputs = probe.run(inputs_file(tmp_path / "in", b=b, a=a), chunk_rows)
    assert set(outputs) == {"total", "bent"}
    np.testing.assert_allclose(outputs["total"], a + b, atol=1e-5)
    np.testing.assert_allclose(outputs["bent"], np.tanh(a + b), atol=1e-5)


@pytest.mark.parametrize("on", EVERY)
def test_every_runtime_is_timed_alone_and_under_callers(tmp_path, on):
    with probe_for(on) as probe:
        assert probe.load(dense(tmp_path / "m.onnx"), on, optimise=False, racing=True).load_ms > 0
        probe.feed([inputs_file(tmp_path / f"in{rows}", x=normals(rows, 16)) for rows in (1, 4)])
        samples = probe.time(7)
        assert len(samples) == 7
        assert min(samples) > 0
        assert min(probe.iterate(throughputs, callers=3, runs=2, min_seconds=0)) > 0


def test_two_probes_can_be_timed_at_once(tmp_path):
    with probe_for(target()) as first, probe_for(target()) as second:
        for runs, probe in enumerate((first, second), 2):
            probe.load(dense(tmp_path / f"{runs}.onnx"), target())
            probe.feed([inputs_file(tmp_path / f"in{runs}", x=normals(4, 16))])
            probe.begin_timing(runs)
        assert [len(probe.await_timing()) for probe in (second, first)] == [3, 2]
        assert min(first.cpu_ms, second.cpu_ms) > 0


@pytest.mark.parametrize("on", COMPILED)
def test_a_profile_names_the_nodes_and_counts_each_chunk(tmp_path, on):
    with probe_for(on) as probe:
        probe.load(dense(tmp_path / "m.onnx", width=256), on, profiling=True)
        probe.feed([inputs_file(tmp_path / "in", x=normals(192, 256))], chunk_rows=64)
        probe.time(5)
        operators = probe.operator_times(skipped_runs=2)
    products = [each for each in operators if each.name.startswith("matmul")]
    assert sorted((each.name, each.calls) for each in products) == [("matmul0", 3), ("matmul1", 3)]
    assert all(each.time_ms > 0 and each.op_type for each in products)
    assert [each.time_ms for each in operators] == sorted((each.time_ms for each in operators), reverse=True)


def test_a_scans_body_is_not_counted_twice(tmp_path):
    with probe_for(target()) as probe:
        probe.load(text_model(tmp_path / "m.onnx", SCAN), target(), profiling=True)
        probe.feed([inputs_file(tmp_path / "in", s=normals(2), x=normals(5, 2))])
        (run_ms,) = probe.time(1)
        operators = probe.operator_times(skipped_runs=0)
    assert {each.op_type: each.calls for each in operators} == {"Scan": 1, "Add": 5, "Tanh": 5}
    assert all("/" in each.name for each in operators if each.op_type != "Scan")
    assert sum(each.time_ms for each in operators) <= run_ms


@pytest.mark.parametrize("on", COMPILED)
def test_an_operator_that_a_runtime_lacks_is_unsupported_and_the_probe_lives(tmp_path, on):
    model = text_model(tmp_path / "m.onnx", "g (float[2] x) => (float[2] y) { y = Frobnicate(x) }")
    inputs = inputs_file(tmp_path / "in", x=normals(2))
    with probe_for(on) as probe:
        with stops_as("unsupported", "Frobnicate"):
            probe.load(model, on)
            probe.run(inputs)
        assert probe.alive


@pytest.mark.parametrize(
    ("name", "dtype", "number"),
    [
        ("bfloat16", ml_dtypes.bfloat16, 16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn, 17),
        ("int4", ml_dtypes.int4, 22),
    ],
)
def test_onnxruntime_takes_and_gives_the_types_that_numpy_lacks(tmp_path, name, dtype, number):
    graph = f"""g ({name}[5] x) => (float[5] wide, {name}[5] narrow) {{
        wide = Cast<to = 1>(x)
        negated = Neg(wide)
        narrow = Cast<to = {number}>(negated)
    }}"""
    values = [-7, -1, 0, 2, 6]
    with probe_for(target()) as probe:
        probe.load(text_model(tmp_path / "m.onnx", graph, opset=21, ir_version=10), target())
        outputs = probe.run(inputs_file(tmp_path / "in", x=np.array(values, dtype)))
    assert outputs["wide"].tolist() == values
    assert outputs["narrow"].dtype == dtype
    assert outputs["narrow"].astype(np.float32).tolist() == [-value for value in values]


def test_opencv_takes_bfloat16(tmp_path):
    on = target("opencv")
    with probe_for(on) as probe:
        probe.load(
            text_model(tmp_path / "m.onnx", "g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"), on
        )
        outputs = probe.run(inputs_file(tmp_path / "in", x=np.array([1.5, -2], ml_dtypes.bfloat16)))
    assert outputs["y"].tolist() == [1.5, -2]


def test_inputs_are_rotated_across_requests(tmp_path):
    good, bad = (inputs_file(tmp_path / str(width), x=normals(1, width)) for width in (16, 3))
    with probe_for(target()) as probe:
        probe.load(dense(tmp_path / "m.onnx"), target())
        probe.feed([good, good, bad])
        probe.time(1)
        probe.time(1)
        with stops_as("unsupported", "invalid dimensions"):
            probe.time(1)


@pytest.mark.parametrize(
    ("graph", "rows", "said"),
    [
        (
            "g (float[N] a, float[M] b) => (float[K] y) { y = Concat<axis = 0>(a, b) }",
            6,
            '"a" has 4, "b" has 6',
        ),
        ("g (float[N] a, float[N] b) => (float y) { y = ReduceMax<keepdims = 0>(a) }", 4, '"y" has no rows'),
    ],
)
def test_chunks_that_cant_be_cut_or_joined_are_invalid(tmp_path, graph, rows, said):
    with probe_for(target()) as probe:
        probe.load(text_model(tmp_path / "m.onnx", graph), target())
        with stops_as("invalid", said):
            probe.run(inputs_file(tmp_path / "in", a=normals(4), b=normals(rows)), chunk_rows=2)


FUSABLE = """g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
    m = MatMul(x, w)
    y = Add(m, b)
}"""


@pytest.mark.parametrize(
    ("options", "optimise", "expected"),
    [
        ({}, True, {"Gemm"}),
        ({}, False, {"MatMul", "Add"}),
        ({"graph_optimization_level": "disable"}, True, {"MatMul", "Add"}),
        ({"graph_optimization_level": "ORT_DISABLE_ALL"}, True, {"MatMul", "Add"}),
        ({"disabled_optimizers": ["MatMulAddFusion"]}, True, {"MatMul", "Add"}),
        ({"optimization": {"disable_specified_optimizers": "MatMulAddFusion"}}, True, {"MatMul", "Add"}),
    ],
)
def test_onnxruntimes_options_reach_the_session(tmp_path, options, optimise, expected):
    with probe_for(target()) as probe:
        model = text_model(tmp_path / "m.onnx", FUSABLE)
        probe.load(model, target(options=options), optimise=optimise, profiling=True)
        probe.feed([inputs_file(tmp_path / "in", x=normals(2, 2))])
        probe.time(1)
        assert {each.op_type for each in probe.operator_times(0)} == expected


@pytest.mark.parametrize(
    ("on", "said"),
    [
        (target(options={"enable_mem_patern": True}), 'Did you mean "enable_mem_pattern"'),
        (target(options={"graph_optimization_level": "most"}), "Choose from: disable, basic"),
        (target(options={"enable_cpu_mem_arena": "no"}), "true or false"),
        (target(options={"intra_op_num_threads": 2}), "threads = 2"),
        (target(options={"custom_op_libraries": ["missing.so"]}), "missing.so"),
        (target(provider_options={"device_id": 0}), "takes none"),
        (target("opencv", options={"winogard": False}), 'Did you mean "winograd"'),
        (target("opencv", options={"winograd": 3}), "true or false"),
        (target("opencv", options={"engine": "steam"}), "Choose from: auto"),
        pytest.param(target("openvino", options={"num_stream": 2}), "num_streams", marks=pytest.mark.index),
        pytest.param(
            target("openvino", options={"performance_hint": "x"}), "can't be", marks=pytest.mark.index
        ),
    ],
)
def test_a_bad_option_is_invalid_and_gets_its_fix(tmp_path, on, said):
    with probe_for(on) as probe, stops_as("invalid", said):
        probe.load(dense(tmp_path / "m.onnx"), on)


@pytest.mark.index
def test_openvino_computes_in_float32_and_records_the_options_in_force(tmp_path):
    on = target("openvino", options={"performance_hint": "THROUGHPUT"})
    with probe_for(on) as probe:
        in_force = probe.load(dense(tmp_path / "m.onnx"), on).placement.provider_options
    assert in_force["INFERENCE_PRECISION_HINT"] == "f32"
    assert (in_force["PERFORMANCE_HINT"], in_force["INFERENCE_NUM_THREADS"]) == ("THROUGHPUT", "1")
