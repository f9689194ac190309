"""What each output of a model is: labels, class scores, an embedding or some other tensor."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ....probe.values import Value
from ...core.errors import NotMeasured, suggest
from ...core.records.answers import OutputKind
from ...models.graph import attribute, outline
from ...models.prepared import Prepared
from ..traits import output_traits
from .examples import Batch

_TYPES = onnx.TensorProto
_LABEL_TYPES = (_TYPES.INT32, _TYPES.INT64, _TYPES.UINT32, _TYPES.UINT64, _TYPES.BOOL, _TYPES.STRING)
_PASSING = (
    "Identity",
    "Cast",
    "Reshape",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "QuantizeLinear",
    "DequantizeLinear",
)
_NORMALISING = ("LayerNormalization", "SkipLayerNormalization", "RMSNormalization", "LpNormalization")
_CLASS_LISTS = ("classlabels_strings", "classlabels_int64s", "classlabels_ints")


@dataclass(frozen=True)
class Output:
    name: str
    kind: OutputKind
    rank: int = 0
    width: int | None = None
    """The size of its last axis, where the model fixes one beside the examples'."""
    cut: float | None = None
    """For scores that each answer yes or no, the value above which they say yes."""
    classes: Sequence[Any] = ()
    """The label of each score, where the model names them."""
    guessed: bool = False
    """Only the network's shape suggests that these are scores."""
    random: bool = False

    def array(self, value: Value) -> NDArray[Any] | None:
        """The value as one array; none for an absent optional or a sequence of unlike tensors."""
        if isinstance(value, list) and all(isinstance(item, dict) for item in value):
            return np.array([[item[key] for key in self.classes or sorted(item)] for item in value])
        if isinstance(value, list):
            return np.concatenate([np.ravel(item) for item in value])[None]
        return None if value is None else np.asarray(value)

    def real(self, array: NDArray[Any], batch: Batch) -> NDArray[np.bool_] | None:
        """What isn't padding, in a shape that broadcasts. None if the output has no positions."""
        # An embedding may be as wide as the sentences are long.
        if array.ndim == 2 and self.width and self.kind != "labels" and not re.search("start|end", self.name):
            return None
        return real_positions(array, batch)

    def picks(self, array: NDArray[Any]) -> NDArray[Any]:
        """The answers: labels as they are, or the position of each top score."""
        if self.kind == "labels":
            return array
        if self.cut is not None:
            return (array > self.cut).astype(np.int64)
        return np.asarray(array.argmax(class_axis(array)))


def class_axis(array: NDArray[Any]) -> int:
    """Segmentation has its classes before the height and the width."""
    return 1 if array.ndim > 3 else array.ndim - 1


def real_positions(array: NDArray[Any], batch: Batch) -> NDArray[np.bool_] | None:
    if batch.real is None or array.ndim < 2 or len(array) != batch.rows:
        return None
    # Attention and its cache put the heads before the positions.
    for axis in (2, 1) if array.ndim == 4 else (1,):
        if array.shape[axis] == batch.real.shape[1]:
            return batch.real.reshape([size if at in (0, axis) else 1 for at, size in enumerate(array.shape)])
    return None


def model_outputs(prepared: Prepared, asked: Mapping[str, str], scored: Collection[str] = ()) -> list[Output]:
    """`asked` gives kinds by name. What is `ignored` there is left out. `scored` have class labels."""
    model = outline(prepared.model)
    graph, traits = model.graph, output_traits(model)
    makers = {name: node for node in graph.node for name in node.output}
    listed = next((found for n in graph.node for key in _CLASS_LISTS if (found := attribute(n, key))), ())
    classes = [label.decode(errors="replace") if isinstance(label, bytes) else label for label in listed]
    convolves = any("Conv" in node.op_type for node in graph.node)
    outputs = []
    for value in (value for value in graph.output if asked.get(value.name) != "ignored"):
        dims = value.type.tensor_type.shape.dim
        width = dims[-1].dim_value or None if 1 < len(dims) < 4 else None
        maker, single = _maker(value.name, makers), width == 1 or len(dims) == 1
        kind: Any = asked.get(value.name) or _kind(value, maker, single)
        kind = "scores" if kind == "tensor" and value.name in scored else kind
        # An embedding's width is nearly always a multiple of 64, and a count of classes seldom is.
        head = len(dims) == 2 and width and width > 1 and width % 64
        guessed = bool(kind == "tensor" and value.name not in asked and convolves and head)
        probability = maker == "Sigmoid" or "prob" in value.name.lower()
        cut = 0.5 if maker == "Sigmoid" or (single and probability) else 0.0 if width == 1 else None
        kind = "scores" if guessed else kind
        outputs.append(
            Output(value.name, kind, len(dims), width, cut, classes, guessed, traits[value.name].random)
        )
    return outputs


def check_names(prepared: Prepared, names: Sequence[str], key: str) -> None:
    declared = [value.name for value in outline(prepared.model).graph.output]
    for name in (name for name in names if name not in declared):
        raise NotMeasured("invalid", f'{key} names "{name}", which is no output. {suggest(name, declared)}')


def _maker(name: str, makers: Mapping[str, onnx.NodeProto]) -> str:
    while (node := makers.get(name)) and node.op_type in _PASSING:
        name = node.input[0]
    return node.op_type if node else ""


def _kind(value: onnx.ValueInfoProto, maker: str, single: bool) -> OutputKind:
    name = value.name.lower()
    if value.type.tensor_type.elem_type in _LABEL_TYPES or maker == "ArgMax":
        return "labels"
    if maker == "ZipMap" or maker.endswith(("Softmax", "Classifier")) or re.search("logit|prob", name):
        return "scores"
    if single:
        return "tensor"
    if re.search("embed|hidden_state|pooler|feature", name) or maker in _NORMALISING:
        return "embedding"
    return "scores" if re.search("score|class", name) else "tensor"
