"""Generated networks, sound and with a fault planted in one node."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto as T
from onnx import helper

from nightlap.probe.values import read_values
from support.judging import faulty_onnxruntime, judged, node, normal, prepared, store_data_set
from support.models import save_model, tensor

KINDS = ("float32", "float16", "int8 weights", "int4 weights", "MatMulNBits")
MOVED = 0.05
# A model's metadata names a node and holds those that spoil its result. Only the faulty runtime reads it.
PLANT = (
    "if model.doc_string and node.name == model.doc_string: "
    "fault = onnx.load_from_string(bytes.fromhex(model.producer_name)).graph.node; "
    "at = list(model.graph.node).index(node); node.output[0] = 'sound'; model.doc_string = ''; "
    "[model.graph.node.insert(at + 1, step) for step in reversed(fault)]"
)


class Network:
    """Dense layers with activations, normalisations and skip connections. All values have one shape."""

    def __init__(self, kind, seed):
        self.random, self.kind = np.random.default_rng([seed, KINDS.index(kind)]), kind
        self.dtype = np.float16 if kind == "float16" else np.float32
        self.shape = int(self.random.choice([1, 4, 16])), int(self.random.choice([32, 64, 128]))
        self.nodes, self.weights, self.values = [], {}, ["x"]
        for _ in range(self.random.integers(1, 13)):
            self._layer()
        self.nodes.append(node("Identity", [self.values[-1]], "y"))

    def save(self, path, fault=None):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        ends = ([tensor(name, self.shape, element)] for name in "xy")
        model = onnx.load(save_model(path, self.nodes, *ends, self.weights, opset=21, ir_version=10))
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        if fault:
            model.doc_string = fault[-1].output[0]
            model.producer_name = (
                helper.make_model(helper.make_graph(fault, "", [], [])).SerializeToString().hex()
            )
        onnx.save(model, path)
        return path

    def fault(self):
        """One node's result is scaled, shifted, noisy, cut off, or short of a column."""
        size, columns = self.random.choice([0.03, 0.06, 0.12, 0.3]), np.arange(self.shape[1])
        op_type, operand = [
            ("Mul", 1 + size),
            ("Add", size),
            ("Add", size * self.random.standard_normal(self.shape)),
            ("Max", -1.5 + 3 * size),
            ("Mul", columns != self.random.choice(columns)),
        ][self.random.integers(5)]
        value = onnx.numpy_helper.from_array(np.asarray(operand, self.dtype))
        victim = str(self.random.choice(self.values[1:]))
        return [node("Constant", [], ["by"], value=value), node(op_type, ["sound", "by"], [victim])]

    def _layer(self):
        before, width = self.values[-1], self.shape[1]
        self._product(
            self.random.standard_normal((width, width)) * self.random.uniform(0.8, 1.4) / width**0.5
        )
        self._add("Add", self._weight(self.random.standard_normal(width) / 4))
        self._add(str(self.random.choice(["Relu", "Tanh", "Sigmoid", "Gelu", "LeakyRelu"])))
        if self.random.random() < 0.5:
            self._add("Add", before)
        if self.random.random() < 0.4:
            self._add("LayerNormalization", self._weight(np.ones(width)))

    def _product(self, matrix):
        if self.kind.startswith("float"):
            return self._add("MatMul", self._weight(matrix))
        width, top = len(matrix), 127 if self.kind == "int8 weights" else 7
        scales = np.abs(matrix).reshape(-1, 32, width).max(1) / top
        levels = np.rint(matrix / scales.repeat(32, 0))
        if self.kind == "MatMulNBits":
            nibbles = (levels.T + 8).astype(np.uint8).reshape(width, -1, 16, 2)
            inputs = (
                self._weight(nibbles[..., 0] | nibbles[..., 1] << 4, np.uint8),
                self._weight(scales.T.ravel()),
            )
            shape = {
                "K": width,
                "N": width,
                "block_size": 32,
                "accuracy_level": int(self.random.choice([0, 4])),
            }
            return self._add("MatMulNBits", *inputs, domain="com.microsoft", **shape)
        packed = self._weight(levels, helper.tensor_dtype_to_np_dtype(T.INT8 if top == 127 else T.INT4))
        inputs = [packed, self._weight(scales)]
        self.nodes.append(node("DequantizeLinear", inputs, [f"{packed}f"], axis=0, block_size=32))
        return self._add("MatMul", f"{packed}f")

    def _weight(self, array, dtype=None):
        self.weights[name := f"w{len(self.weights)}"] = array.astype(dtype or self.dtype)
        return name

    def _add(self, op_type, *inputs, **attributes):
        name = f"v{len(self.values)}"
        self.nodes.append(node(op_type, [self.values[-1], *inputs], [name], name, **attributes))
        self.values.append(name)


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    return faulty_onnxruntime(tmp_path_factory.mktemp("faulty"), PLANT)


def output(path, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options).run(None, inputs)[0].astype(np.float64)


def movement(sound, fault, inputs):
    """How far the fault moves the output: in relative L2, or in one element against the largest."""
    model, expected = onnx.load(sound), output(sound, inputs)
    at = next(index for index, each in enumerate(model.graph.node) if each.name == fault[-1].output[0])
    model.graph.node[at].output[0] = "sound"
    for step in reversed(fault):
        model.graph.node.insert(at + 1, step)
    gap = np.abs(output(model.SerializeToString(), inputs) - expected)
    return max(np.linalg.norm(gap) / np.linalg.norm(expected), gap.max() / np.abs(expected).max())


def check_networks(kind, seeds, folder, faulty):
    large = 0
    for seed in seeds:
        network = Network(kind, seed)
        sound = network.save(folder / f"{seed}.onnx")
        result = judged(sound)
        assert (seed, result.status, result.reason) == (seed, "ok", None)
        inputs = read_values(prepared(sound).timed_inputs[0])
        for number in range(3):
            if (moved := movement(sound, fault := network.fault(), inputs)) >= MOVED:
                large += 1
                result = judged(network.save(folder / f"{seed}-{number}.onnx", fault), environment=faulty)
                assert result.status == "mismatch", f"seed {seed}, fault {number}, moved by {moved:.3f}"
    assert large >= len(seeds) / 2


@pytest.mark.parametrize("kind", KINDS)
def test_no_sound_network_fails_and_no_fault_of_five_percent_passes(tmp_path, faulty, kind):
    check_networks(kind, range(4), tmp_path, faulty)


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_holds_for_many_more_networks(tmp_path, faulty, kind):
    check_networks(kind, range(4, 64), tmp_path, faulty)


@pytest.mark.parametrize("stored", [False, True])
def test_one_float16_value_that_is_two_percent_off_is_a_mismatch(tmp_path, stored):
    nodes = [node("MatMul", "xw", "m"), node("Relu", "m", "r"), node("MatMul", "rw", "y")]
    ends = ([tensor(name, [8, 64], T.FLOAT16)] for name in "xy")
    x, w = normal(8, 64, dtype=np.float16), normal(64, 64, seed=1, dtype=np.float16) / 8
    model = save_model(tmp_path / "case" / "model.onnx", nodes, *ends, {"w": w})
    y = output(model, {"x": x}).astype(np.float16)
    median = int(np.abs(y).argsort(None)[y.size // 2])
    if stored:
        y.flat[median] *= 1.02
        result = judged(store_data_set(model.parent, [x], [y]))
    else:
        wrong = faulty_onnxruntime(tmp_path, after_run=f"outputs[0].flat[{median}] *= 1.02")
        result = judged(model, inputs={"x": {"values": x.tolist()}}, environment=wrong)
    assert (result.status, "differs in 1 of 512 values" in result.reason) == ("mismatch", True)
