"""A small GPT-2-like decoder with a cache of keys and values, named as optimum exports one."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field, model_validator

from ...suite.settings import Table
from ...suite.workload import Recipe
from .design import Array, Design, Generator, weights
from .params import Size, refuse_many_weights

if TYPE_CHECKING:
    from onnx import ModelProto

    from .graph import Graph

_EPSILON = 1e-5
_MASKED = -1e9
_WIDENING = 4
_KINDS = ("key", "value")


class Decoder(Table):
    layers: int = Field(2, ge=1, le=256)
    """How many transformer layers."""
    hidden: Size = 64
    """The hidden size."""
    heads: Size = 4
    """How many attention heads share the hidden size."""
    vocabulary: int = Field(256, ge=2)
    """How many tokens the model knows."""
    positions: Size = 256
    """The longest sequence that the model takes."""
    position_ids: bool = True
    """Whether the model has this input. Without it, positions follow from the length of the cache."""
    batch: int = Field(1, ge=1, le=65_536)
    """The batch size of the timed call."""
    sequence: Size = 32
    """The sequence length of the timed call."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError(f"hidden is {self.hidden}, which {self.heads} heads can't share evenly")
        if self.sequence > self.positions:
            raise ValueError(f"sequence is {self.sequence}, but there are only {self.positions} positions")
        per_layer = (4 + 2 * _WIDENING) * self.hidden
        refuse_many_weights(self.hidden * (2 * self.vocabulary + self.positions + self.layers * per_layer))
        return self


def design(params: Decoder, seed: int) -> Design:
    return Design(
        build=partial(_build, params, seed),
        oracle=partial(_oracle, params, seed),
        recipes={"input_ids": Recipe(low=0, high=params.vocabulary - 1), "attention_mask": Recipe(fill=1)},
        dims={"batch": params.batch, "sequence": params.sequence},
    )


def _tables(params: Decoder, seed: int) -> tuple[Array, Array, Array]:
    """The tokens' and the positions' embeddings, and the matrix that gives the logits."""
    return (
        weights((seed, 0, 1), (params.vocabulary, params.hidden), 1),
        weights((seed, 0, 2), (params.positions, params.hidden), 1),
        weights((seed, 0, 3), (params.hidden, params.vocabulary), params.hidden),
    )


def _layer(params: Decoder, seed: int, layer: int) -> dict[str, Array]:
    hidden, wide = params.hidden, _WIDENING * params.hidden
    shapes = dict.fromkeys(("query", *_KINDS, "out"), (hidden, hidden))
    shapes |= {"up": (hidden, wide), "down": (wide, hidden)}
    return {
        name: weights((seed, 1 + layer, 1 + index), shape, shape[0])
        for index, (name, shape) in enumerate(shapes.items())
    }


def _build(params: Decoder, seed: int) -> "ModelProto":
    from onnx import GraphProto, TensorProto, helper

    from .graph import Graph, floats, make_model

    model, total = make_model(GraphProto(name="decoder")), "past_sequence + sequence"
    graph = Graph(model.graph, "decoder")
    lengths = {"input_ids": "sequence", "attention_mask": total}
    for name, length in (lengths | {"position_ids": "sequence"} if params.position_ids else lengths).items():
        model.graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", length]))
    model.graph.output.append(floats("logits", ["batch", "sequence", params.vocabulary]))
    for name in (f"{layer}.{kind}" for layer in range(params.layers) for kind in _KINDS):
        heads, width = params.heads, params.hidden // params.heads
        model.graph.input.append(floats(f"past_key_values.{name}", ["batch", heads, "past_sequence", width]))
        model.graph.output.append(floats(f"present.{name}", ["batch", heads, total, width]))

    past = graph.node("Gather", graph.node("Shape", "past_key_values.0.key"), graph.integers(2))
    end = graph.node("Add", past, graph.node("Gather", graph.node("Shape", "input_ids"), graph.integers(1)))
    new, every = (graph.node("Range", start, end, graph.integers(1)) for start in (past, graph.integers(0)))
    earlier = graph.node("LessOrEqual", every, graph.node("Unsqueeze", new, graph.integers([1])))
    present = graph.node("Cast", "attention_mask", to=TensorProto.BOOL)
    seen = graph.node("And", earlier, graph.node("Unsqueeze", present, graph.integers([1, 2])))
    bias = graph.node("Where", seen, *(graph.constant(np.array(each, np.float32)) for each in (0, _MASKED)))

    tokens, positions, unembedding = map(graph.constant, _tables(params, seed))
    placed = graph.node("Gather", positions, "position_ids" if params.position_ids else new)
    x = graph.node("Add", graph.node("Gather", tokens, "input_ids"), placed)
    for layer in range(params.layers):
        x = _layer_nodes(graph, params, layer, _layer(params, seed, layer), x, bias)
    graph.node("MatMul", _norm_node(graph, params, x), unembedding)
    model.graph.node[-1].output[0] = "logits"
    return model


def _norm_node(graph: "Graph", params: Decoder, x: str) -> str:
    # The bias is optional, but onnxruntime 1.16 aborts when it fuses a node that has none.
    scale, bias = (graph.constant(np.full(params.hidden, each, np.float32)) for each in (1, 0))
    return graph.node("LayerNormalization", x, scale, bias, epsilon=_EPSILON)


def _layer_nodes(
    graph: "Graph", params: Decoder, layer: int, matrices: Mapping[str, Array], x: str, bias: str
) -> str:
    normed, width = _norm_node(graph, params, x), params.hidden // params.heads

    def times(value: str, name: str) -> str:
        return graph.node("MatMul", value, graph.constant(matrices[name]))

    def by_head(name: str) -> str:
        split = graph.node("Reshape", times(normed, name), graph.integers([0, 0, params.heads, width]))
        return graph.node("Transpose", split, perm=[0, 2, 1, 3])

    for kind in _KINDS:
        graph.node("Concat", f"past_key_values.{layer}.{kind}", by_head(kind), axis=2)
        graph.proto.node[-1].output[0] = f"present.{layer}.{kind}"
    keys = graph.node("Transpose", f"present.{layer}.key", perm=[0, 1, 3, 2])
    scale = graph.constant(np.array(width**-0.5, np.float32))
    scores = graph.node("Add", graph.node("Mul", graph.node("MatMul", by_head("query"), keys), scale), bias)
    mixed = graph.node("MatMul", graph.node("Softmax", scores), f"present.{layer}.value")
    by_token = graph.node("Transpose", mixed, perm=[0, 2, 1, 3])
    x = graph.node("Add", x, times(graph.node("Reshape", by_token, graph.integers([0, 0, -1])), "out"))
    return graph.node("Add", x, times(graph.node("Relu", times(_norm_node(graph, params, x), "up")), "down"))


def _oracle(params: Decoder, seed: int, inputs: Mapping[str, Array]) -> dict[str, Array]:
    (batch, sequence), past = inputs["input_ids"].shape, inputs["past_key_values.0.key"].shape[2]
    new, outputs = np.arange(past, past + sequence), {}
    seen = (np.arange(past + sequence) <= new[:, None]) & (inputs["attention_mask"][:, None, None] != 0)
    tokens, positions, unembedding = _tables(params, seed)
    x = tokens[inputs["input_ids"]].astype(np.float64) + positions[inputs.get("position_ids", new)]
    for layer in range(params.layers):
        matrices = _layer(params, seed, layer)
        heads = {
            name: (_norm(x) @ matrices[name]).reshape(batch, sequence, params.heads, -1).swapaxes(1, 2)
            for name in ("query", *_KINDS)
        }
        for kind in _KINDS:
            heads[kind] = np.concatenate([inputs[f"past_key_values.{layer}.{kind}"], heads[kind]], axis=2)
            outputs[f"present.{layer}.{kind}"] = heads[kind].astype(np.float32)
        scores = heads["query"] @ heads["key"].swapaxes(2, 3) / np.sqrt(params.hidden // params.heads)
        scores = np.where(seen, scores, _MASKED)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = shares / shares.sum(-1, keepdims=True) @ heads["value"]
        x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ matrices["out"]
        x = x + np.maximum(0, _norm(x) @ matrices["up"]) @ matrices["down"]
    return {"logits": (_norm(x) @ unembedding).astype(np.float32), **outputs}


def _norm(x: Array) -> Array:
    normed: Array = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + _EPSILON)
    return normed


GENERATOR = Generator("decoder", Decoder, design)
