"""nightlap's NumPy for onnxruntime's own operators, against onnxruntime's kernels."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper

from support.judging import faulty_onnxruntime, judged, node, normal
from support.models import save_model, tensor

ANGLES = normal(32, 8, seed=9)
COS, SIN = np.cos(ANGLES), np.sin(ANGLES)
BYTES = np.random.default_rng(0).integers(0, 256, 4096, np.uint8)


def r(*shape):
    return normal(*shape, seed=sum(shape))


def contrib(folder, op_type, inputs, outputs=1, **attributes):
    """A model of one node, with the fields of a workload that feed it. Bytes and scales are weights."""
    names = ["" if value is None else f"i{index}" for index, value in enumerate(inputs)]
    given = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    fed = {"i0": given.pop("i0")}
    made = [f"o{index}" for index in range(outputs)] if isinstance(outputs, int) else outputs
    domain = "" if op_type == "SimplifiedLayerNormalization" else "com.microsoft"
    path = save_model(
        folder / "model.onnx",
        [node(op_type, names, made, "it", domain=domain, **attributes)],
        [tensor("i0", fed["i0"].shape, helper.np_dtype_to_tensor_dtype(fed["i0"].dtype))],
        [onnx.ValueInfoProto(name=name) for name in made if name],
        given,
    )
    model = onnx.load(path)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path, {"i0": {"values": fed["i0"].tolist()}}


def nbits(bits=4, block=32, k=80, zero_points=None, bias=None, dtype=np.float32, **attributes):
    blocks = -(-k // block)
    packed = BYTES[: blocks * block * bits].reshape(8, blocks, -1)
    scales = (np.abs(r(8 * blocks)) / 8).astype(dtype)
    inputs = [r(2, 3, k).astype(dtype), packed, scales, zero_points, None, bias]
    return "MatMulNBits", inputs, 1, {"K": k, "N": 8, "bits": bits, "block_size": block, **attributes}


def grouped(new=3, past=0, batch=1, last=None, extra=(), packed=False, **attributes):
    qkv = (
        [r(batch, new, 128), None, None]
        if packed
        else [r(batch, new, 64), r(batch, new, 32), -(r(batch, new, 32) ** 2)]
    )
    pasts = [r(batch, 2, past, 16), r(batch, 2, past, 16) ** 2] if past else [None, None]
    total = max(last) + 1 if last else past + new
    lengths = [np.int32(last or [total - 1] * batch), np.int32(total)]
    return (
        "GroupQueryAttention",
        [*qkv, *pasts, *lengths, *extra],
        3,
        {"num_heads": 4, "kv_num_heads": 2, **attributes},
    )


def multi_head(*rest, outputs=1, keys=(2, 5, 16), **attributes):
    inputs = [r(2, 3, 16), r(*keys), np.sin(r(*keys)), *rest]
    return "MultiHeadAttention", inputs, outputs, {"num_heads": 2, **attributes}


SUMS = ["y", "", "", "sum"]
MASK = np.int32([[1, 1, 1, 0, 0], [1, 1, 1, 1, 1]])
CASES = {
    "int4": nbits(),
    "int4 with zero points and a bias": nbits(zero_points=BYTES[:16], bias=r(8)),
    "int4 with float zero points": nbits(zero_points=r(24) + 8),
    "int8": nbits(bits=8, zero_points=BYTES[:24]),
    "int2": nbits(bits=2, k=64),
    "int4 of float16": nbits(dtype=np.float16),
    "int4 with int8 activations": nbits(accuracy_level=4),
    "prompt": grouped(batch=2),
    "packed prompt": grouped(packed=True, scale=0.1),
    "next token": grouped(new=1, past=5, batch=2, last=[5, 2]),
    "cache with room to spare": grouped(new=1, past=9, last=[4]),
    "more of a prompt": grouped(past=4, extra=[COS, SIN], do_rotary=1),
    "interleaved": grouped(new=1, past=4, extra=[COS, SIN], do_rotary=1, rotary_interleaved=1),
    "own positions": grouped(past=2, extra=[COS, SIN, np.int64([[7, 8, 9]])], do_rotary=1),
    "window": grouped(new=6, local_window_size=2),
    "soft cap and bias": grouped(softcap=1.5, extra=[None, None, None, r(1, 4, 3, 3)]),
    "smooth": grouped(smooth_softmax=1),
    "sinks": grouped(extra=[None] * 4 + [r(4)]),
    "cross attention": multi_head(r(48), MASK, r(2, 2, 3, 5)),
    "lengths": multi_head(None, np.int32([2, 4]), scale=0.7),
    "cached cross attention": multi_head(keys=(2, 2, 5, 8)),
    "causal with a past": multi_head(
        None, None, None, r(2, 2, 4, 8), -r(2, 2, 4, 8), keys=(2, 3, 16), outputs=3, unidirectional=1
    ),
    "attention": ("Attention", [r(2, 5, 8), r(8, 48), r(48), MASK], 1, {"num_heads": 2}),
    "rotary": ("RotaryEmbedding", [r(2, 3, 32), np.int64([[0, 1, 2], [5, 6, 9]]), COS, SIN], 1, {}),
    "rotary from an offset": (
        "RotaryEmbedding",
        [r(2, 2, 3, 16), np.int64([4]), COS, SIN],
        1,
        {"interleaved": 1},
    ),
    "partly rotary": (
        "RotaryEmbedding",
        [r(1, 3, 48), np.int64([[3, 4, 5]]), COS, SIN],
        1,
        {"num_heads": 2, "rotary_embedding_dim": 16},
    ),
    "skip": ("SkipLayerNormalization", [r(2, 3, 8), r(3, 8), r(8), -r(8), r(8) ** 2], SUMS, {"epsilon": 0.1}),
    "skip simplified": ("SkipSimplifiedLayerNormalization", [r(2, 3, 8), r(1, 3, 8), r(8)], SUMS, {}),
    "simplified": ("SimplifiedLayerNormalization", [r(2, 3, 8), r(3, 8)], 1, {"axis": 1, "epsilon": 0.1}),
    "embedding": (
        "EmbedLayerNormalization",
        [MASK * 3, MASK, r(4, 8), r(6, 8), r(2, 8), r(8), -r(8), MASK],
        2,
        {},
    ),
    "gelu": ("Gelu", [r(4, 8)], 1, {}),
    "bias gelu": ("BiasGelu", [r(4, 8), r(8)], 1, {}),
    "fast gelu": ("FastGelu", [r(4, 8), r(8)], 1, {}),
    "quick gelu": ("QuickGelu", [r(4, 8)], 1, {"alpha": 1.0}),
    "quantised rows": (
        "GatherBlockQuantized",
        [BYTES[:96].reshape(6, 16), np.int64([[5, 0]]), r(6, 2)],
        1,
        {"block_size": 16},
    ),
    "product": ("FusedMatMul", [r(2, 3, 4), r(2, 5, 4)], 1, {"alpha": 0.5, "transB": 1}),
    "dense": ("FusedGemm", [r(3, 4), r(5, 4), r(5)], 1, {"transB": 1, "activation": "Relu"}),
    "convolution": (
        "FusedConv",
        [r(1, 2, 5, 5), r(3, 2, 3, 3)],
        1,
        {"pads": [1] * 4, "activation": "Clip", "activation_params": [0.0, 2.0]},
    ),
    "words": (
        "Tokenizer",
        [np.array(["a big cat", "dogs"], object)],
        1,
        {"mark": 0, "mincharnum": 2, "pad_value": "#", "tokenexp": r"\w+"},
    ),
}


@pytest.mark.parametrize(("op_type", "inputs", "outputs", "attributes"), CASES.values(), ids=CASES)
def test_each_is_checked_by_an_independent_reference(tmp_path, op_type, inputs, outputs, attributes):
    model, recipes = contrib(tmp_path, op_type, inputs, outputs, **attributes)
    result = judged(model, inputs=recipes)
    assert (result.status, result.reason) == ("ok", None)
    assert (result.validation.reference, result.validation.independent) == ("onnx.reference", True)
    assert not any(check.widened_from for check in result.validation.outputs)


@pytest.mark.parametrize("case", [nbits(), grouped(past=2), multi_head()], ids=lambda case: case[0])
def test_each_is_checked_in_a_model_that_onnxruntime_saved_with_every_default_spelt_out(tmp_path, case):
    model, recipes = contrib(tmp_path, *case[:3], **case[3])
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    ort.InferenceSession(model, options)
    result = judged(options.optimized_model_filepath, inputs=recipes)
    assert (result.status, result.reason, result.validation.reference) == ("ok", None, "onnx.reference")


def test_a_fault_in_one_is_traced_to_it(tmp_path):
    op_type, inputs, outputs, attributes = grouped(new=6, local_window_size=2)
    model, recipes = contrib(tmp_path, op_type, inputs, outputs, **attributes)
    wider_window = "next(a for a in node.attribute if a.name == 'local_window_size').i = 3"
    result = judged(
        model, inputs=recipes, environment=faulty_onnxruntime(tmp_path, wider_window), diagnose=True
    )
    assert (result.status, result.validation.divergence.op_type) == ("mismatch", "GroupQueryAttention")


def test_what_the_reference_doesnt_implement_is_left_to_frozen_outputs(tmp_path):
    op_type, inputs, outputs, attributes = grouped(batch=2, last=[2, 1])
    model, recipes = contrib(tmp_path, op_type, inputs, outputs, **attributes)
    result = judged(model, inputs=recipes)
    assert (result.status, result.validation.reference) == ("unvalidated", "frozen")
    assert "a padded prompt" in result.reason
