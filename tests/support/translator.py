"""A tiny encoder-decoder, in the three files of an export that isn't merged."""

import onnx
from onnx import TensorProto, helper, numpy_helper

from support.models import save_model, tensor
from support.probing import normals, text_model

EMBEDDING, UNEMBEDDING = normals(30, 8), normals(8, 30, seed=1)


def translator_decoder(path, cached):
    """Each position's state is the sum of the tokens so far, times the mean of the encoder's states."""
    cache = ["batch_size", 1, "past_decoder_sequence_length", 8]
    cross = ["batch_size", 1, "encoder_sequence_length", 8]
    own, crossed = "past_key_values.0.decoder.key", "past_key_values.0.encoder.key"
    inputs = [tensor("input_ids", ["batch_size", "decoder_sequence_length"], TensorProto.INT64)]
    outputs = [tensor("logits", ["batch_size", "n", 30]), tensor("present.0.decoder.key", [None] * 4)]
    node = helper.make_node
    nodes = [node("Gather", ["table", "input_ids"], ["e"]), node("Unsqueeze", ["e", "one"], ["new"])]
    if cached:
        inputs += [tensor(own, cache), tensor(crossed, cross)]
        nodes += [
            node("Concat", [own, "new"], ["present.0.decoder.key"], axis=2),
            node("ReduceSum", ["present.0.decoder.key", "two"], ["sums"]),
        ]
    else:
        inputs.append(tensor("encoder_hidden_states", ["batch_size", "encoder_sequence_length", 8]))
        outputs.append(tensor(crossed := "present.0.encoder.key", cross))
        nodes += [
            node("Unsqueeze", ["encoder_hidden_states", "one"], [crossed]),
            node("Identity", ["new"], ["present.0.decoder.key"]),
            node("CumSum", ["new", "axis"], ["sums"]),
        ]
    nodes += [
        node("ReduceMean", [crossed], ["mean"], axes=[2]),
        node("Mul", ["sums", "mean"], ["mixed"]),
        node("Squeeze", ["mixed", "one"], ["state"]),
        node("MatMul", ["state", "out"], ["logits"]),
    ]
    weights = {"table": EMBEDDING, "out": UNEMBEDDING, "one": [1], "two": [2], "axis": 2}
    return save_model(path, nodes, inputs, outputs, weights)


def translator_encoder(path, table=EMBEDDING):
    graph = "g (int64[b, n] input_ids) => (float[b, n, 8] hidden) { hidden = Gather(table, input_ids) }"
    encoder = onnx.load(text_model(path, graph))
    encoder.graph.initializer.append(numpy_helper.from_array(table, "table"))
    onnx.save(encoder, path)
