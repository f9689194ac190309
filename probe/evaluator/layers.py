"""onnxruntime's fused and quantised layers in NumPy, from the definitions in its operator schemas."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

Array = Any

_erf = np.frompyfunc(math.erf, 1, 1)


def gelu(x: Array, bias: Array = None) -> Array:
    x = _biased(x, bias)
    return x * (1 + np.asarray(_erf(x / math.sqrt(2)), x.dtype)) / 2


def fast_gelu(x: Array, bias: Array = None) -> Array:
    x = _biased(x, bias)
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))) / 2


def quick_gelu(x: Array, *, alpha: float = 1.702) -> Array:
    return x / (1 + np.exp(-alpha * x))


def rms_normalised(x: Array, axis: int, epsilon: float) -> Array:
    return x / np.sqrt(np.square(x).mean(tuple(range(axis % x.ndim, x.ndim)), keepdims=True) + epsilon)


def simplified_layer_normalization(
    x: Array, gamma: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    return rms_normalised(x, axis, epsilon) * gamma


def skip_layer_normalization(
    x: Array, skip: Array, gamma: Array, beta: Array = None, bias: Array = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _biased(x + skip, bias)
    centred = total - total.mean(-1, keepdims=True)
    return _biased(rms_normalised(centred, -1, epsilon) * gamma, beta), None, None, total


def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _biased(x + skip, bias)
    return rms_normalised(total, -1, epsilon) * gamma, None, None, total


def embed_layer_normalization(
    tokens: Array,
    segments: Array,
    token_table: Array,
    position_table: Array,
    segment_table: Array,
    gamma: Array,
    beta: Array,
    mask: Array = None,
    positions: Array = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, ...]:
    embedded = token_table[tokens] + (0 if segments is None else segment_table[segments])
    placed = position_table[np.arange(tokens.shape[1]) if positions is None else positions]
    output, _, _, total = skip_layer_normalization(embedded, placed, gamma, beta, epsilon=epsilon)
    lengths = np.zeros(len(tokens)) if mask is None else (mask == 1).sum(1)
    return output, lengths.astype(np.int32), total


def matmul_nbits(
    x: Array,
    packed: Array,
    scales: Array,
    zero_points: Array = None,
    groups: Array = None,
    bias: Array = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Array:
    """Exact at any `accuracy_level`, which only permits a runtime to be less so."""
    blocks = math.ceil(K / block_size)
    block_of = np.arange(K) // block_size if groups is None else groups[:K]
    if zero_points is None:
        zero_points = np.full((N, blocks), 2 ** (bits - 1), np.uint8)
    elif zero_points.dtype == np.uint8:
        zero_points = _unpacked(zero_points.reshape(N, -1), bits)
    weights = _unpacked(packed.reshape(N, -1), bits)[:, :K].astype(np.float32)
    weights -= zero_points.reshape(N, -1).take(block_of, 1)
    weights *= scales.reshape(N, blocks).take(block_of, 1)
    return _biased(x @ weights.T, bias)


def gather_block_quantized(
    table: Array,
    indices: Array,
    scales: Array,
    zero_points: Array = None,
    *,
    gather_axis: int = 0,
    quantize_axis: int = 1,
    block_size: int = 128,
    bits: int = 4,
) -> Array:
    if gather_axis or quantize_axis % table.ndim != table.ndim - 1 or table.ndim < 2 or not block_size:
        raise NotImplementedError("It has GatherBlockQuantized only for rows that are quantised in blocks.")
    packed = table.dtype == np.uint8
    levels = (_unpacked(table[indices], bits) if packed else table[indices]).astype(np.float32)
    block_of = np.arange(levels.shape[-1]) // block_size
    if zero_points is None:
        levels -= 2 ** (bits - 1) * packed
    else:
        own = _unpacked(zero_points[indices], bits) if packed else zero_points[indices]
        levels -= own.astype(np.float32)[..., block_of]
    return levels * scales[indices][..., block_of]


def fused_matmul(
    a: Array,
    b: Array,
    *,
    alpha: float = 1,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Array:
    a, b = np.moveaxis(a, 0, -2) if transBatchA else a, np.moveaxis(b, 0, -2) if transBatchB else b
    a = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a
    return a @ (b.swapaxes(-1, -2) if transB and b.ndim > 1 else b) * alpha


def activated(x: Array, activation: str, parameters: Array) -> Array:
    """What FusedConv and FusedGemm do after their product."""
    if activation == "LeakyRelu":
        return np.where(x < 0, parameters[0] * x, x)
    if activation == "HardSigmoid":
        return np.clip(parameters[0] * x + parameters[1], 0, 1)
    if activation in ("Clip", "Relu"):
        return np.clip(x, *(parameters[:2] if activation == "Clip" else (0, None)))
    if activation in ("Sigmoid", "Tanh"):
        return np.tanh(x) if activation == "Tanh" else 1 / (1 + np.exp(-x))
    if activation:
        raise NotImplementedError(f"It has no fused {activation}.")
    return x


def tokenizer(
    texts: Array, *, mark: int, mincharnum: int, pad_value: str, tokenexp: str = "", separators: Array = ()
) -> Array:
    """scikit-learn's text pipelines begin with it. Its patterns are RE2's, whose classes are ASCII."""

    def tokens(text: str) -> list[str]:
        if tokenexp:
            found = [match[0] for match in re.finditer(tokenexp, text, re.ASCII)]
        else:
            found = re.split("|".join(separators), text, flags=re.ASCII) if any(separators) else list(text)
        kept = [token for token in found if len(token) >= mincharnum]
        return ["\x02", *kept, "\x03"] if mark else kept

    rows = [tokens(text) for text in texts.flat]
    width = max(map(len, rows), default=0)
    return np.array([row + [pad_value] * (width - len(row)) for row in rows], object).reshape(
        *texts.shape, width
    )


def _biased(x: Array, bias: Array) -> Array:
    return x if bias is None else x + bias


def _unpacked(packed: Array, bits: int) -> Array:
    """The numbers in each byte of the last axis, the low bits first."""
    if 8 % bits:
        raise NotImplementedError(f"It has no weights of {bits} bits.")
    parts = [(packed >> shift) & (2**bits - 1) for shift in range(0, 8, bits)]
    return np.stack(parts, -1).reshape(*packed.shape[:-1], -1)
