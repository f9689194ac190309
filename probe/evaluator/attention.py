"""onnxruntime's attention operators in NumPy. Heads are laid out as [batch, head, token, feature]."""

from __future__ import annotations

from typing import Any

import numpy as np

from .layers import rms_normalised

Array = Any


def rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1,
    is_packed_batching: int = 0,
) -> Array:
    if scale != 1 or is_packed_batching:
        raise NotImplementedError("It has no RotaryEmbedding with a scale or packed batches.")
    half = rotary_embedding_dim // 2 or cos.shape[-1]
    heads = x if x.ndim == 4 else _split(x, num_heads or x.shape[-1] // (2 * half))
    if positions.ndim < 2:
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    turned = _rotated(heads, cos[positions, :half], sin[positions, :half], interleaved)
    return turned if x.ndim == 4 else _merged(turned)


def multi_head_attention(
    query: Array,
    key: Array = None,
    value: Array = None,
    bias: Array = None,
    padding: Array = None,
    attention_bias: Array = None,
    past_key: Array = None,
    past_value: Array = None,
    *,
    num_heads: int,
    scale: float = 0,
    unidirectional: int = 0,
    mask_filter_value: float = -10_000,
) -> tuple[Array, ...]:
    if query.ndim == 5:
        query, key, value = (part.reshape(*part.shape[:2], -1) for part in np.moveaxis(query, 3, 0))
    elif key.ndim == 5:
        key, value = (part.reshape(*part.shape[:2], -1) for part in np.moveaxis(key, 3, 0))
    width = query.shape[-1]
    biases = [0, 0, 0] if bias is None else np.split(bias, [width, 2 * width])
    query = _split(query + biases[0], num_heads)
    # Keys with four axes come from a cache, and have had their bias.
    if key.ndim == 3:
        key, value = _split(key + biases[1], num_heads), _split(value + biases[2], num_heads)
    past = 0 if past_key is None else past_key.shape[2]
    if past:
        key, value = np.concatenate([past_key, key], 2), np.concatenate([past_value, value], 2)
    scores = _scores(query, key, scale) + (0 if attention_bias is None else attention_bias)
    if padding is not None:
        scores += np.where(_attended(padding, len(query), key.shape[2]), 0, mask_filter_value)
    if unidirectional and query.shape[2] > 1:
        scores = np.where(np.tri(query.shape[2], key.shape[2], past) > 0, scores, -np.inf)
    return _merged(_softmax(scores) @ value), key, value


def attention(
    x: Array,
    weights: Array,
    bias: Array = None,
    padding: Array = None,
    past: Array = None,
    attention_bias: Array = None,
    *,
    qkv_hidden_sizes: Array = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    """MultiHeadAttention with its three projections."""
    cuts = 3 if qkv_hidden_sizes is None else np.cumsum(qkv_hidden_sizes)[:2]
    query, key, value = np.split(x @ weights, cuts, -1)
    pasts = (None, None) if past is None else past
    output, *present = multi_head_attention(
        query, key, value, bias, padding, attention_bias, *pasts, **attributes
    )
    return (output, np.stack(present)) if present[0].shape == present[1].shape else (output,)


def group_query_attention(
    query: Array,
    key: Array,
    value: Array,
    past_key: Array,
    past_value: Array,
    last_positions: Array,
    total_length: Array,
    cos: Array = None,
    sin: Array = None,
    positions: Array = None,
    attention_bias: Array = None,
    sinks: Array = None,
    key_scale: Array = None,
    value_scale: Array = None,
    query_norm: Array = None,
    key_norm: Array = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0,
    causal: int = 1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    local_window_size: int = -1,
    softcap: float = 0,
    smooth_softmax: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> tuple[Array, ...]:
    if key is None:
        packed = _split(query, num_heads + 2 * kv_num_heads)
        query, key, value = np.split(packed, [num_heads, num_heads + kv_num_heads], 1)
    else:
        query, key, value = _split(query, num_heads), _split(key, kv_num_heads), _split(value, kv_num_heads)
    new, total, lengths = query.shape[2], total_length.item(), last_positions.reshape(-1) + 1
    if key_scale is not None or value_scale is not None or (lengths < new).any():
        raise NotImplementedError("It has no GroupQueryAttention with a quantised cache or a padded prompt.")
    places = (lengths - new)[:, None] + np.arange(new)
    if query_norm is not None:
        query = rms_normalised(query, -1, qk_norm_epsilon) * query_norm
        key = rms_normalised(key, -1, qk_norm_epsilon) * key_norm
    if do_rotary:
        at = places if positions is None else positions
        query, key = (_rotated(each, cos[at], sin[at], rotary_interleaved) for each in (query, key))
    key, value = _cached(past_key, key, lengths, total), _cached(past_value, value, lengths, total)

    group = num_heads // kv_num_heads
    scores = _scores(query, key[:, :, :total].repeat(group, 1), scale)
    scores = softcap * np.tanh(scores / softcap) if softcap else scores
    scores = scores if attention_bias is None else scores + attention_bias[..., :total]
    age = places[:, None, :, None] - np.arange(total)
    seen = age >= 0 if causal else np.arange(total) < lengths[:, None, None, None]
    seen = seen & (age < local_window_size) if local_window_size >= 0 else seen
    sink = sinks[:, None, None] if sinks is not None else 0 if smooth_softmax == 1 else -np.inf
    weights = _softmax(np.where(seen, scores, -np.inf), sink)
    return _merged(weights @ value[:, :, :total].repeat(group, 1)), key, value


def _cached(past: Array, new: Array, lengths: Array, total: int) -> Array:
    """Each row's new tokens follow its own past, which may be shorter than the cache."""
    batch, heads, count, width = new.shape
    present = np.zeros((batch, heads, max(total, 0 if past is None else past.shape[2]), width), new.dtype)
    for row, length in enumerate(lengths):
        if start := length - count:
            present[row, :, :start] = past[row, :, :start]
        present[row, :, start:length] = new[row]
    return present


def _attended(padding: Array, batch: int, total: int) -> Array:
    """Which keys count, from a mask of ones or from each row's length."""
    if padding.shape == (batch,):
        padding = np.arange(total) < padding[:, None]
    if padding.ndim not in (2, 3):
        raise NotImplementedError(f"It has no attention with a mask of the shape {list(padding.shape)}.")
    return (padding > 0).reshape(batch, 1, -1, total)


def _rotated(heads: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    half, cos, sin = cos.shape[-1], cos[:, None], sin[:, None]
    real = slice(0, 2 * half, 2) if interleaved else slice(half)
    imaginary = slice(1, 2 * half, 2) if interleaved else slice(half, 2 * half)
    turned = heads.copy()
    turned[..., real] = heads[..., real] * cos - heads[..., imaginary] * sin
    turned[..., imaginary] = heads[..., real] * sin + heads[..., imaginary] * cos
    return turned


def _scores(query: Array, key: Array, scale: float) -> Array:
    return query @ key.swapaxes(2, 3) * (scale or query.shape[-1] ** -0.5)


def _softmax(scores: Array, sink: Array = -np.inf) -> Array:
    """A sink is one more score, which takes its share and attends to nothing."""
    top = np.maximum(scores.max(-1, keepdims=True), sink)
    weights = np.exp(scores - top)
    return weights / (weights.sum(-1, keepdims=True) + np.exp(sink - top))


def _split(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _merged(heads: Array) -> Array:
    batch, count, tokens, width = heads.shape
    return heads.swapaxes(1, 2).reshape(batch, tokens, count * width)
