import pytest

from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.probes import shared_probe
from nightlap.probe.adapter import Refusal
from nightlap.probe.opencv import refuse_fallback
from nightlap.probe.ort.placement import cpu_work, refuse_cpu_work, summarise, traced_nodes
from support.models import dense
from support.probing import stops_as, target

CUDA, TENSORRT, CPU = "CUDAExecutionProvider", "TensorrtExecutionProvider", "CPUExecutionProvider"


@pytest.mark.parametrize(
    ("runtime", "device", "said"),
    [
        ("onnxruntime", "cuda", "CUDAExecutionProvider didn't load.*offers only"),
        ("onnxruntime", "tensorrt", "TensorrtExecutionProvider didn't load"),
        ("opencv", "cuda", "built without CUDA"),
    ],
)
def test_a_build_that_would_quietly_use_the_cpu_is_a_fallback(tmp_path, runtime, device, said):
    with shared_probe(host_environment(runtime)) as probe, stops_as("fallback", said):
        probe.load(dense(tmp_path / "m.onnx"), target(runtime, device=device))


def kernel(op_type, provider, *inputs, outputs=()):
    shapes = {"input_type_shape": list(inputs), "output_type_shape": list(outputs)}
    return {"name": f"{op_type}_kernel_time", "args": {"op_name": op_type, "provider": provider, **shapes}}


ON_DEVICE = kernel("MatMul", CUDA, {"float": [128, 384]})


@pytest.mark.parametrize(
    ("node", "is_work"),
    [
        (kernel("Gather", CPU, {"int64": [3]}, {"int64": []}), False),
        (kernel("Cast", CPU, {"int64": [8, 128]}, outputs=[{"float": [8, 128]}]), False),
        (kernel("Shape", CPU, {"float": [1000, 1000]}), False),
        (kernel("Mul", CPU, {"float": [4]}, {"float": [4]}), False),
        (kernel("Mul", CPU, {"float16": [128, 384]}), True),
        (kernel("Gather", CPU, {"int8": [30522, 384]}, {"int64": [8]}), True),
        (kernel("Expand", CPU, {"float": [1]}, outputs=[{"float": [1000, 1000]}]), True),
        (kernel("Det", CPU, {"float": [2, 2]}), True),
    ],
)
def test_a_cpu_node_is_judged_by_what_it_was_given(node, is_work):
    if is_work:
        with pytest.raises(Refusal, match=node["args"]["op_name"]):
            refuse_cpu_work(CUDA, [ON_DEVICE, node])
    else:
        assert refuse_cpu_work(CUDA, [ON_DEVICE, node]) is None


SHAPE = kernel("Shape", CUDA, {"float": [128, 384]}, outputs=[{"int64": [2]}])
SIZES = kernel("Cast", CPU, {"int64": [2]}, outputs=[{"float": [2]}])


@pytest.mark.parametrize(
    ("node", "work"),
    [
        (kernel("Log", CPU, {"float": [2]}), {}),
        (kernel("Einsum", CPU, {"float": [2]}, {"float": [50, 2]}), {}),
        (kernel("Einsum", CPU, {"float": [2]}, {"float": [51, 2]}), {"Einsum": 1}),
        (kernel("Log", CPU, {"float": [3]}), {"Log": 1}),
        (kernel("Div", CPU, {"float": [128, 2]}, {"float": [2]}), {"Div": 1}),
    ],
)
def test_any_operator_may_work_on_a_shape_and_small_constants_but_not_on_data(node, work):
    assert cpu_work([SHAPE, SIZES, node]) == work


def test_tensorrt_that_leaves_everything_to_cuda_is_a_fallback():
    with pytest.raises(Refusal, match="took none"):
        refuse_cpu_work(TENSORRT, [ON_DEVICE, kernel("MemcpyFromHost", TENSORRT)])


def test_a_trace_counts_each_node_once_and_no_copies():
    kernels = [ON_DEVICE, ON_DEVICE, kernel("MemcpyToHost", CUDA), kernel("Concat", CPU)]
    assert summarise(traced_nodes(kernels)) == {"device_nodes": 1, "cpu_nodes": {"Concat": 1}}


def test_opencvs_log_gives_away_a_layer_on_the_cpu_but_not_for_its_input_layer():
    line = (
        "[ INFO:0@0.1] global op_cuda.cpp:80 initCUDABackend "
        "CUDA backend will fallback to the CPU implementation for the layer {}"
    )
    refuse_fallback([line.format('"_input" of type __NetInputLayer__')])
    with pytest.raises(Refusal, match=r'CPU: CUDA backend .* "top" of type TopK'):
        refuse_fallback([line.format('"top" of type TopK')])
