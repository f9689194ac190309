import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from nightlap.engine.core.errors import UserError
from nightlap.engine.core.plugins import load_plugin
from nightlap.engine.models.graph import all_nodes
from support.sources import generated

CELLS, FORMS = ["lstm", "gru", "rnn"], ["native", "scan", "int8"]
SMALL = {"input": 12, "hidden": 16, "layers": 2, "sequence": 7, "batch": 3}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


def run(model, inputs):
    session = onnxruntime.InferenceSession(model.path)
    return dict(
        zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True)
    )


def rel_l2(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("generator", "params"),
    [
        ("topk", {}),
        ("dense", {}),
        ("op", {"op": "Relu", "shapes": "2x3"}),
        *[("rnn", {**SMALL, "form": form, "directions": 2, "sequence_lens": True}) for form in FORMS],
    ],
)
def test_models_are_valid_onnx_that_old_runtimes_load_and_the_same_each_time(cache, generator, params):
    model = generated(generator, **params)
    proto = onnx.load(model.path)
    onnx.checker.check_model(proto, full_check=True)
    assert (proto.ir_version, [opset.version for opset in proto.opset_import]) == (9, [19])
    shutil.rmtree(cache)
    assert generated(generator, **params).sha256 == model.sha256


@pytest.mark.parametrize(("generator", "params"), [("dense", {}), ("rnn", SMALL)])
def test_the_seed_changes_the_weights(generator, params):
    assert generated(generator, **params).sha256 != generated(generator, seed=1, **params).sha256


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_topk_agrees_with_its_oracle_even_on_ties(axis, largest):
    model = generated("topk", shape="9x8x7", axis=axis, k=4, largest=largest)
    inputs = {"x": normal(9, 8, 7).round()}
    actual, expected = run(model, inputs), model.oracle(inputs)
    for name in ("values", "indices"):
        np.testing.assert_array_equal(actual[name], expected[name], strict=True)


@pytest.mark.parametrize("activation", ["tanh", "relu", "sigmoid"])
def test_the_dense_network_agrees_with_its_oracle_on_any_number_of_rows(activation):
    model, inputs = generated("dense", activation=activation), {"x": normal(50, 39)}
    np.testing.assert_allclose(run(model, inputs)["y"], model.oracle(inputs)["y"], atol=1e-5, strict=True)


def test_the_dense_network_defaults_to_a_big_batch_in_the_unit_range():
    model = generated("dense")
    shapes = [list(tensor.dims) for tensor in onnx.load(model.path).graph.initializer]
    assert shapes[::2] == [[39, 22], [22, 22], [22, 2]]
    assert (model.dims, model.recipes["x"].low, model.recipes["x"].high) == ({"rows": 100_000}, 0, 1)


@pytest.mark.parametrize("lengths", [None, [7, 1, 4]])
@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("cell", CELLS)
def test_every_recurrent_form_agrees_with_the_oracle(cell, form, directions, lengths):
    model = generated(
        "rnn", **SMALL, cell=cell, form=form, directions=directions, sequence_lens=bool(lengths)
    )
    inputs = {"x": normal(7, 3, 12)} | ({"sequence_lens": np.array(lengths, np.int32)} if lengths else {})
    actual, expected = run(model, inputs)["y"], model.oracle(inputs)["y"]
    assert actual.shape == (7, 3, 16 * directions)
    if form == "int8":
        assert 1e-4 < rel_l2(actual, expected) < model.tolerance.rel_l2 / 2
    else:
        np.testing.assert_allclose(actual, expected, atol=1e-5, strict=True)


@pytest.mark.parametrize("cell", CELLS)
def test_to_the_oracle_a_short_row_is_that_row_alone_followed_by_zeros(cell):
    oracle, x = (
        generated("rnn", **SMALL, cell=cell, directions=2, sequence_lens=True).oracle,
        normal(7, 3, 12),
    )
    y = oracle({"x": x, "sequence_lens": np.array([7, 2, 5])})["y"]
    np.testing.assert_allclose(y[:2, 1:2], oracle({"x": x[:2, 1:2]})["y"], atol=1e-7)
    assert not y[2:, 1].any()


@pytest.mark.parametrize("cell", CELLS)
def test_four_layers_give_other_outputs_for_other_inputs_so_validation_can_fail(cell):
    oracle = generated("rnn", cell=cell, hidden=32).oracle
    first, second = (oracle({"x": normal(32, 1, 128, seed=seed)})["y"] for seed in (0, 1))
    assert rel_l2(first, second) > 0.5


@pytest.mark.parametrize("cell", CELLS)
def test_the_int8_form_has_only_integer_products_in_and_around_its_loops(cell):
    graph = onnx.load(generated("rnn", **SMALL, cell=cell, form="int8", directions=2).path).graph
    operators = [node.op_type for node in all_nodes(graph)]
    assert (operators.count("Scan"), operators.count("MatMulInteger")) == (4, 8)
    assert not {"MatMul", "Gemm", cell.upper()} & set(operators)


def test_a_sweep_over_sequence_and_batch_shares_one_model():
    short, long = generated("rnn", hidden=8, sequence=1), generated("rnn", hidden=8, sequence=64, batch=4)
    assert short.path == long.path
    assert long.dims == {"sequence": 64, "batch": 4}


def test_the_default_lengths_follow_the_dims_and_are_short_of_the_sequence():
    model = generated("rnn", hidden=8, sequence_lens=True, dims={"sequence": 10, "batch": 4})
    assert model.recipes["sequence_lens"].values == [8, 6, 4, 2]


@pytest.mark.parametrize(
    ("generator", "params", "message"),
    [
        ("rrn", {}, 'Did you mean "rnn"?'),
        ("rnn", {"hiden": 8}, 'params.hiden: the generator "rnn" has no such param. Did you mean "hidden"?'),
        ("rnn", {"cell": "LSTM"}, 'params.cell: "LSTM" is not a choice. Did you mean "lstm"?'),
        ("rnn", {"layers": 0}, "params.layers: should be greater than or equal to 1, not 0."),
        ("rnn", {"hidden": "8"}, "params.hidden: should be a valid integer"),
        ("rnn", {"hidden": 100_000}, "the limit is 500,000,000"),
        ("topk", {"shape": "10,10"}, 'params.shape: "10,10" is not a shape'),
        ("topk", {"shape": "10x10", "k": 11}, "k is 11, but axis 0 has only 10"),
        ("topk", {"axis": 2}, "the shape has 2 axes"),
        ("dense", {"widths": 39}, "params.widths"),
        ("dense", {"widths": "39x0"}, "a size of 0"),
    ],
)
def test_a_mistake_in_params_names_the_key_and_the_fix(generator, params, message):
    with pytest.raises(UserError) as raised:
        load_plugin("generator", generator).check(params)
    assert message in str(raised.value)
