import platform
from itertools import pairwise

import numpy as np
import pytest
from onnx import TensorProto as T

from nightlap.engine.suite.target import Target
from nightlap.engine.validation.tolerances import target_precision
from support.command import nightlap
from support.judging import faulty_onnxruntime, judged, node, normal, refusal, store_data_set
from support.models import dense, save_model, tensor

X86 = platform.machine() == "x86_64"


def two_outputs(folder):
    nodes, outputs = [node("Neg", "x", "a"), node("Abs", "x", "b")], [tensor("a", None), tensor("b", None)]
    return save_model(folder / "model.onnx", nodes, [tensor("x", ["n"])], outputs)


@pytest.fixture
def five_percent_off(tmp_path):
    """A test folder whose second output is off in one element."""
    two_outputs(tmp_path)
    x = np.linspace(-1, 1, 100, dtype=np.float32)
    return store_data_set(tmp_path, [x], [-x, np.abs(x) * np.where(x == 1, np.float32(1.05), 1)])


def test_one_wrong_element_of_the_second_output_is_a_mismatch(five_percent_off):
    result = judged(five_percent_off)
    assert (result.status, result.validation.reference) == ("mismatch", "stored")
    assert 'Output "b" differs in 1 of 100 values; at [99] it is 1.0, not 1.05' in result.reason
    assert [check.passed for check in result.validation.outputs] == [True, False]


def test_every_data_set_is_judged_and_the_wrong_one_is_named(tmp_path):
    two_outputs(tmp_path)
    for number, x in enumerate([normal(0), normal(3), normal(5)]):
        store_data_set(tmp_path, [x], [-x, np.abs(x) + (number == 2)], number)
    assert 'Output "b" in test_data_set_2' in judged(tmp_path).reason


def test_an_output_that_the_folder_doesnt_store_is_judged_by_the_reference(tmp_path):
    two_outputs(tmp_path)
    store_data_set(tmp_path, [normal(9)], [-normal(9)])
    assert judged(tmp_path).validation.reference == "onnx.reference"
    assert (
        judged(tmp_path, environment=faulty_onnxruntime(tmp_path, after_run="outputs[1] += 1")).status
        == "mismatch"
    )


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"tolerance": {"rtol": 0.1}}, "ok"),
        ({"tolerance": {"rel_l2": 0.02}}, "ok"),
        ({"target": {"tolerance": {"atol": 0.1}}}, "ok"),
        ({"outputs": {"b": {"atol": 0.1}}}, "ok"),
        ({"outputs": {"a": {"atol": 0.1}}}, "mismatch"),
        ({"tolerance": {"rtol": 0.1}, "outputs": {"b": {"rtol": 0.01}}}, "mismatch"),
        ({"tolerance": {"rel_l2": 0.1}, "outputs": {"b": {"rtol": 0.01}}}, "mismatch"),
        ({"tolerance": {"rtol": 0.01}, "target": {"tolerance": {"rtol": 0.1}}}, "ok"),
    ],
)
def test_tolerances_are_set_by_workload_output_and_target(five_percent_off, fields, status):
    assert judged(five_percent_off, **fields).status == status


def test_a_tolerance_that_the_user_set_is_never_widened(tmp_path):
    assert (
        judged(dense(tmp_path / "m.onnx", width=64), tolerance={"rtol": 0.0, "atol": 0.0}).status
        == "mismatch"
    )


@pytest.mark.parametrize(
    ("target", "precision"),
    [
        ({}, "float64"),
        ({"device": "cuda"}, "float16"),
        ({"device": "cuda", "provider_options": {"use_tf32": 0}}, "float64"),
        ({"runtime": "opencv", "device": "opencl", "options": {"fp16": True}}, "float16"),
        ({"runtime": "opencv", "device": "opencl", "options": {"fp16": False}}, "float64"),
        ({"runtime": "openvino", "options": {"precision": "bf16"}}, "bfloat16"),
    ],
)
def test_a_targets_options_set_how_coarse_its_arithmetic_may_be(target, precision):
    assert target_precision(Target(name="target", **target)) == precision


def test_expected_outputs_come_from_files(tmp_path):
    model, x = two_outputs(tmp_path), normal(4)
    np.savez(tmp_path / "golden.npz", x=x, a=-x, b=np.abs(x), wide=x.astype(np.float64))
    file = {"file": str(tmp_path / "golden.npz")}
    right = judged(model, inputs={"x": file}, outputs={"a": file, "b": file})
    assert (right.status, right.validation.reference) == ("ok", "stored")
    assert judged(model, inputs={"x": file}, outputs={"a": file | {"key": "b"}}).status == "mismatch"
    assert "holds the type float64" in refusal(model, outputs={"a": file | {"key": "wide"}})
    assert 'no output "aa". Did you mean "a"?' in refusal(model, outputs={"aa": file})


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_a_right_runtime_is_ok_with_its_errors_and_outputs_on_record(tmp_path, runtime):
    result = judged(dense(tmp_path / "m.onnx", width=64), target={"runtime": runtime})
    assert (result.status, result.reason, result.warnings) == ("ok", None, [])
    assert 0 < result.validation.outputs[0].max_abs_error < 1e-5
    assert [(info.name, info.type, info.shape) for info in result.outputs] == [("y", "float32", [1, 64])]


def test_half_precision_inside_a_float32_model_sets_the_tolerance(tmp_path):
    nodes = [node("Cast", "x", "h", to=T.FLOAT16), node("MatMul", "hw", "m"), node("Tanh", "m", "t")]
    nodes += [node("MatMul", "tw", "n"), node("Cast", "n", "y", to=T.FLOAT)]
    weights = {"w": normal(64, 64, dtype=np.float16) / 4}
    result = judged(
        save_model(tmp_path / "m.onnx", nodes, [tensor("x", [8, 64])], [tensor("y", None)], weights)
    )
    assert (result.status, result.validation.outputs[0].tolerance[:10]) == (
        "ok",
        "rtol 0.005" if X86 else "rtol 0.01,",
    )


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_a_network_that_amplifies_rounding_blames_no_runtime(tmp_path, runtime):
    result = judged(chaotic(tmp_path), target={"runtime": runtime})
    assert (result.status, result.validation.reference) == ("ok", "onnx.reference")
    assert result.validation.outputs[0].max_abs_error > 0.005


def test_a_near_tie_may_go_either_way_but_an_exact_one_may_not(tmp_path):
    def status(name, x):
        ends = [tensor("x", [2])], [tensor("y", None, T.INT64)]
        save_model(tmp_path / name / "model.onnx", [node("Tanh", "x", "t"), node("ArgMax", "t", "y")], *ends)
        return judged(store_data_set(tmp_path / name, [np.array(x, np.float32)], [np.array([1])])).status

    assert status("near", [0.3, np.nextafter(np.float32(0.3), np.float32(0))]) == "ok"
    assert status("exact", [0.3, 0.3]) == "mismatch"
    assert status("clear", [0.3, 0.299]) == "mismatch"


def test_a_step_that_rounding_tips_over_is_forgiven_once_every_node_is_found_right(tmp_path):
    # Integers in and no weights, so there is nothing to nudge; Floor shows the last bit of Exp and Log.
    nodes = [
        node("Cast", "x", "f", to=T.FLOAT),
        node("Log", "f", "l"),
        node("Exp", "l", "e"),
        node("Floor", "e", "y"),
    ]
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [500], T.INT64)], [tensor("y", None)])
    result = judged(model, inputs={"x": {"low": 1, "high": 200}})
    assert result.status == "ok"
    assert "amplifies rounding" in result.warnings[0]


@pytest.mark.parametrize(
    "fault",
    [
        "outputs = [output * 1.01 for output in outputs]",
        "outputs[0][0, 3] += 0.01",
        "outputs[0][0, 3] = float('nan')",
        "outputs = [output.astype('float64') for output in outputs]",
        "outputs = self.__dict__.setdefault('first', outputs)",
    ],
)
def test_a_runtime_with_a_small_fault_is_a_mismatch(tmp_path, fault):
    result = judged(
        dense(tmp_path / "m.onnx", layers=4), environment=faulty_onnxruntime(tmp_path, after_run=fault)
    )
    assert (result.status, result.validation.reference) == ("mismatch", "onnx.reference")


def test_a_runtime_that_segfaults_is_a_status(tmp_path):
    environment = faulty_onnxruntime(tmp_path, after_run="__import__('ctypes').string_at(0)")
    assert judged(dense(tmp_path / "m.onnx"), environment=environment).status == "crashed"


@pytest.mark.parametrize(
    ("nodes", "said"),
    [
        (
            [node("Abs", "x", "a"), node("Add", "aw", "s"), node("Tanh", "s", "y")],
            "don't depend on the inputs",
        ),
        ([node("Neg", "w", "y")], "don't depend on the inputs"),
        ([node("Sub", "xw", "s"), node("Sqrt", "s", "y")], "all NaN"),
    ],
)
def test_outputs_that_would_hide_a_fault_get_a_warning(tmp_path, nodes, said):
    weights = {"w": np.full(4, 50.5, np.float32)}
    result = judged(save_model(tmp_path / "m.onnx", nodes, [tensor("x", [4])], [tensor("y", None)], weights))
    assert said in result.warnings[0]


@pytest.mark.parametrize("runtime", ["onnxruntime", "opencv"])
def test_scores_that_are_all_near_zero_after_a_sigmoid_blame_no_runtime(tmp_path, runtime):
    nodes, weights = [node("Sub", "xb", "s"), node("Sigmoid", "s", "y")], {"b": np.float32([14])}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [2, 500])], [tensor("y", [2, 500])], weights)
    assert judged(model, target={"runtime": runtime}).status == "ok"


@pytest.mark.parametrize(
    "options",
    [
        {"disabled_optimizers": ["PadFusion", "ConstantFolding"], "graph_optimization_level": "disable"},
        {"optimization": {"disable_specified_optimizers": "GeluFusionL2;PadFusion"}},
    ],
)
def test_an_optimiser_that_the_release_lacks_gets_a_warning_with_the_nearest_name(tmp_path, options):
    result = judged(dense(tmp_path / "m.onnx"), target={"options": options})
    (warning,) = result.warnings
    assert 'no optimiser "PadFusion"' in warning
    assert warning.endswith('Did you mean "Pad_Fusion"?')


def quantised_weights(folder, *first):
    nodes = [*first, node("DequantizeLinear", "qs", "w"), node("MatMul", "xw", "y")]
    weights = {"s": np.float32(0.02), "f": normal(64, 64), "z": np.int8(0)}
    weights |= {} if first else {"q": (40 * normal(64, 64)).clip(-127, 127).astype(np.int8)}
    return save_model(folder / "m.onnx", nodes, [tensor("x", [8, 64])], [tensor("y", [8, 64])], weights)


@pytest.mark.parametrize("first", [(), [node("QuantizeLinear", "fsz", "q")]])
@pytest.mark.parametrize(
    ("target", "limit"),
    [
        ({}, "relative L2 error 0.012"),
        ({"options": {"session": {"qdq_matmulnbits_accuracy_level": 1}}}, "rtol 0.001"),
        ({"options": {"graph_optimization_level": "basic"}}, "rtol 0.001"),
        ({"runtime": "opencv"}, "rtol 0.001"),
    ],
)
def test_quantised_weights_loosen_the_limit_only_where_activations_may_be_rounded(
    tmp_path, first, target, limit
):
    result = judged(quantised_weights(tmp_path, *first), target=target)
    assert (result.status, result.validation.outputs[0].tolerance.partition(",")[0]) == ("ok", limit)


def test_a_table_that_is_only_stored_in_float16_loosens_nothing(tmp_path):
    nodes = [node("Gather", "tx", "g"), node("Cast", "g", "c", to=T.FLOAT), node("Tanh", "c", "y")]
    ends = [tensor("x", [4], T.INT64)], [tensor("y", None)]
    result = judged(save_model(tmp_path / "m.onnx", nodes, *ends, {"t": normal(9, 4, dtype=np.float16)}))
    assert result.validation.outputs[0].tolerance.startswith("rtol 0.001")


def chaotic(folder):
    names = ["x", *(f"h{layer}" for layer in range(39)), "y"]
    nodes = [
        step
        for before, after in pairwise(names)
        for step in (
            node("MatMul", [before, "w"], [after + "m"]),
            node("Tanh", [after + "m"], [after], after),
        )
    ]
    ends = [tensor("x", [4, 64])], [tensor("y", None)]
    return save_model(folder / "m.onnx", nodes, *ends, {"w": normal(64, 64) * 0.6})


def test_a_widened_limit_is_said_and_printed_beside_the_error(tmp_path):
    result = judged(chaotic(tmp_path))
    (check,) = result.validation.outputs
    assert check.widened_from.startswith("rtol 0.001, atol ")
    assert f"over its limit ({check.widened_from})" in result.warnings[0]
    printed = " ".join(nightlap("validate", tmp_path / "m.onnx").out.split())
    assert "rel L2 error limit" in printed
    assert "widened" in printed.partition("warning")[0]


def test_no_limit_is_widened_for_a_wrong_node(tmp_path):
    # The network is so chaotic that rounding alone could have moved its output as far.
    model = chaotic(tmp_path)
    environment = faulty_onnxruntime(tmp_path, "if node.name == 'y': node.op_type = 'Softsign'")
    assert judged(model, environment=environment).status == "mismatch"


def test_a_wrong_node_is_found_within_the_limit_of_a_quantised_model(tmp_path):
    nodes, previous = [], "x"
    for step in range(16):
        nodes += [node("QuantizeLinear", [previous, "s", "z"], [f"q{step}"])]
        nodes += [node("DequantizeLinear", [f"q{step}", "s", "z"], [f"d{step}"])]
        nodes += [node("Neg", [f"d{step}"], [previous := f"n{step}"])]
    nodes.append(node("LeakyRelu", [previous], "y", "last", alpha=0.9))
    weights = {"s": np.float32(0.03), "z": np.int8(0)}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", [256])], [tensor("y", [256])], weights)
    environment = faulty_onnxruntime(tmp_path, "if node.name == 'last': node.attribute[0].f = 0.8")
    result = judged(model, environment=environment, diagnose=True)
    assert (result.status, result.validation.divergence.node) == ("mismatch", "last")
    assert "within its limit (relative L2 error 0.16)" in result.reason


@pytest.mark.parametrize("wrong_when", ["optimised", "not optimised"])
def test_one_release_that_gives_two_answers_is_a_mismatch_whatever_the_evaluator_says(tmp_path, wrong_when):
    environment = faulty_onnxruntime(
        tmp_path, f"if {wrong_when} and node.op_type == 'Tanh': node.op_type = 'Sin'"
    )
    result = judged(dense(tmp_path / "m.onnx"), environment=environment, diagnose=True)
    assert (result.status, result.validation.divergence.optimisation) == ("mismatch", True)


def test_two_answers_are_a_mismatch_where_no_reference_can_run_the_model(tmp_path):
    model = save_model(tmp_path / "m.onnx", [node("Novel", "x", "y")], [tensor("x", [4])], [tensor("y", [4])])
    sound = faulty_onnxruntime(tmp_path, "node.op_type = 'Sin'")
    assert judged(model, environment=sound).status == "unvalidated"
    (tmp_path / "other").mkdir()
    result = judged(
        model,
        environment=faulty_onnxruntime(tmp_path / "other", "node.op_type = 'Sin' if optimised else 'Cos'"),
    )
    assert (result.status, result.validation.independent) == ("mismatch", False)
    assert result.reason.endswith("Judged by the same release with graph optimisation off.")
