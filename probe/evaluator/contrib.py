"""onnxruntime's own operators, as operators of the evaluator."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

from . import attention, layers

HALF_TYPES = ("float16", "bfloat16")
# Features that the NumPy lacks, each with the value that turns it off. A model that onnxruntime saved,
# as .onnx or as .ort, spells out every default.
TURNED_OFF: dict[str, dict[str, int | str]] = {
    "Attention": {"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0},
    "GroupQueryAttention": {
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
        "kv_cache_bit_width": 0,
        "qk_output": 0,
        "sliding_window_cache": 0,
    },
    "MatMulNBits": {"weight_prepacked": 0},
}


class _Contrib(OpRun):
    """Runs a NumPy function in float32 at least. An input or attribute that it doesn't know is an error."""

    # Without this, a standard operator of the same name would lend its attributes.
    op_schema = None
    function: Callable[..., Any]

    def _run(self, *inputs: Any, **attributes: Any) -> tuple[Any, ...]:
        given = list(inputs)
        while given[-1] is None:
            given.pop()
        floats = [x.dtype for x in given if x is not None and "float" in x.dtype.name]
        wide = [x.astype(np.float32) if x is not None and x.dtype.name in HALF_TYPES else x for x in given]
        off = TURNED_OFF.get(self.onnx_node.op_type, {})
        used = {name: value for name, value in attributes.items() if name not in off or value != off[name]}
        results = self.function(*wide, **used)
        made = dict(enumerate(results if isinstance(results, tuple) else [results]))
        outputs = []
        for index, name in enumerate(self.onnx_node.output):
            if name and made.get(index) is None:
                raise NotImplementedError(f"It has no output {index} of {self.onnx_node.op_type}.")
            output = np.asarray(made[index] if name else 0)
            outputs.append(output.astype(floats[0], copy=False) if output.dtype.kind == "f" else output)
        return tuple(outputs)


def _standard(op_type: str, inputs: list[Any], attributes: dict[str, Any]) -> Any:
    fed = {str(index): value for index, value in enumerate(inputs) if value is not None}
    results: Any = ReferenceEvaluator(onnx.helper.make_node(op_type, list(fed), ["y"], **attributes)).run(
        None, fed
    )
    return results[0]


def _fused_conv(*inputs: Any, activation: str = "", activation_params: Any = (), **attributes: Any) -> Any:
    addend = inputs[3] if len(inputs) > 3 else 0
    product = _standard("Conv", list(inputs[:3]), attributes)
    return layers.activated(product + addend, activation, activation_params)


def _fused_gemm(
    *inputs: Any, activation: str = "", activation_alpha: float = 0, activation_beta: float = 0, **rest: Any
) -> Any:
    return layers.activated(
        _standard("Gemm", list(inputs), rest), activation, (activation_alpha, activation_beta)
    )


def _operator(name: str, function: Callable[..., Any], domain: str = "com.microsoft") -> type[OpRun]:
    return type(name, (_Contrib,), {"op_domain": domain, "function": staticmethod(function)})


CONTRIB_OPERATORS = [
    _operator("Attention", attention.attention),
    _operator("BiasGelu", layers.gelu),
    _operator("EmbedLayerNormalization", layers.embed_layer_normalization),
    _operator("FastGelu", layers.fast_gelu),
    _operator("FusedConv", _fused_conv),
    _operator("FusedGemm", _fused_gemm),
    _operator("FusedMatMul", layers.fused_matmul),
    _operator("GatherBlockQuantized", layers.gather_block_quantized),
    _operator("Gelu", layers.gelu),
    _operator("GroupQueryAttention", attention.group_query_attention),
    _operator("MatMulNBits", layers.matmul_nbits),
    _operator("MultiHeadAttention", attention.multi_head_attention),
    _operator("QuickGelu", layers.quick_gelu),
    _operator("RotaryEmbedding", attention.rotary_embedding),
    # onnxruntime registers this one in the standard domain, though ONNX has no such operator.
    _operator("SimplifiedLayerNormalization", layers.simplified_layer_normalization, ""),
    _operator("SkipLayerNormalization", layers.skip_layer_normalization),
    _operator("SkipSimplifiedLayerNormalization", layers.skip_simplified_layer_normalization),
    _operator("Tokenizer", layers.tokenizer),
]
