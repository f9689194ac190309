"""Cutting a model down to the fewest nodes that show its fault. Each cut is fed the values recorded there."""

import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray

from ...probe.values import Value, read_values, write_values
from ..core.errors import NotMeasured
from ..models.dtypes import describe, is_float
from ..models.graph import all_nodes, fed_inputs, names_read, subgraphs
from ..models.model_file import describe_model, parse_model
from ..models.prepared import DataSet, Prepared, ReadyBuild
from ..runtimes.probes import shared_probe
from ..stats.bisection import minimise
from ..suite.workload import Workload
from ..validation.references.audit import node_name
from ..validation.references.rewiring import SHORTEST_WEIGHT, copy_weights, exposed

# From IR version 4, a weight need not be listed among the inputs.
_OLDEST_IR_VERSION = 4
# Few wide integers are shapes, axes or indices; more of them, or narrow ones, are weights.
_MOST_INDICES = 1024


@dataclass(frozen=True)
class Cut:
    model: onnx.ModelProto
    inputs: dict[str, Value]
    expected: dict[str, Value]

    def saved(self, folder: Path, workload: Workload) -> Prepared:
        """As a workload with stored outputs, in place of whatever `folder` held."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        path, inputs, expected = folder / "model.onnx", folder / "inputs", folder / "expected"
        path.write_bytes(self.model.SerializeToString())
        write_values(inputs, self.inputs)
        write_values(expected, self.expected)
        return Prepared(
            workload=Workload(name=workload.name, timing=workload.timing, tolerance=workload.tolerance),
            model=describe_model(path, workload.name),
            data_sets=(DataSet("cut", inputs, expected),),
            timed_inputs=(inputs,),
            inputs=tuple(describe(name, value) for name, value in self.inputs.items()),
            inputs_sha256="",
            dims={},
        )


Shows = Callable[[Cut], bool]


class Recording:
    """A model with every value that it computes on one set of inputs, from a build that gets them right."""

    def __init__(self, sound: ReadyBuild, inputs: Path, folder: Path) -> None:
        """Raises `NotMeasured` if the build won't show its inner values."""
        model = sound.prepared.model
        if model.size_bytes >= onnx.checker.MAXIMUM_PROTOBUF:
            raise NotMeasured("unsupported", "A model of over 2 GB can't be cut down.")
        copy_weights(model, folder)
        self._values = read_values(inputs) | outputs_of(sound, exposed(model, folder), inputs)
        self._model = parse_model(model.path)
        onnx.load_external_data_for_model(self._model, str(model.path.parent))
        graph = self._model.graph
        self._weights = {tensor.name: tensor for tensor in graph.initializer}
        self._constant = set(self._weights)
        self.nodes: list[onnx.NodeProto] = []
        """Those that a cut may keep. A `Constant` becomes a weight."""
        for node in graph.node:
            if node.op_type == "Constant":
                self._weights[node.output[0]] = _constant_tensor(node)
            else:
                self.nodes.append(node)
            if self._constant.issuperset(node.input) and names_read(node) == list(filter(None, node.input)):
                self._constant.update(node.output)

    def cut(self, nodes: Sequence[onnx.NodeProto]) -> Cut | None:
        """Only the values that no kept node reads are outputs, since an output is never fused away.

        None where the cut would cross a value that isn't a tensor.
        """
        graph = self._model.graph
        made = [name for node in nodes for name in node.output if name]
        read = dict.fromkeys(name for node in nodes for name in names_read(node))
        declared = {value.name: value for value in (*fed_inputs(graph), *graph.output)}
        known = {name for node in graph.node for name in node.output} | declared.keys() | self._weights.keys()
        needed = [name for name in read if name in known and name not in made]
        shown = [name for name in made if name not in read or name in declared]
        fed = [name for name in needed if name not in self._constant]
        folded = [name for name in needed if name in self._constant and name not in self._weights]
        crossing = [name for name in (*fed, *folded, *shown) if name not in declared]
        if not all(isinstance(self._values.get(name), np.ndarray) for name in crossing):
            return None
        inputs, outputs = ([declared.get(n) or self._declare(n) for n in names] for names in (fed, shown))
        weights = [self._weights[name] for name in needed if name in self._weights]
        weights += [onnx.numpy_helper.from_array(self._values[name], name) for name in folded]
        model = onnx.ModelProto(
            ir_version=max(self._model.ir_version, _OLDEST_IR_VERSION),
            opset_import=self._model.opset_import,
            functions=self._model.functions,
            graph=onnx.helper.make_graph(nodes, "reproducer", inputs, outputs, weights),
        )
        # Exporters note the source's paths and lines here.
        for node in all_nodes(model.graph):
            node.ClearField("doc_string")
            node.ClearField("metadata_props")
        return Cut(model, *({name: self._values[name] for name in names} for names in (fed, shown)))

    def light_nodes(self) -> list[onnx.NodeProto]:
        """Those of the operator types that never read a matrix of weights."""
        matrices = {name for name, tensor in self._weights.items() if len(tensor.dims) > 1}
        heavy = {node.op_type for node in self.nodes if matrices.intersection(node.input)}
        return [node for node in self.nodes if node.op_type not in heavy]

    def _declare(self, name: str) -> onnx.ValueInfoProto:
        value = self._values[name]
        element_type = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        return onnx.helper.make_tensor_value_info(name, element_type, value.shape)


def outputs_of(sound: ReadyBuild, model: Path, inputs: Path) -> dict[str, Value]:
    with shared_probe(sound.environment, sound.prepared.workload.timing.timeout_seconds) as probe:
        probe.load(model, sound.target, optimise=False)
        return probe.run(inputs)


def reduce(
    recording: Recording, shows: Shows, by_type: bool = False, suspect: str | None = None
) -> Cut | None:
    """The smallest cut that shows the fault. Nodes of the operator type `suspect` are tried first.

    `by_type` drops whole operator types before single nodes. That suits a slowdown, which is often in every
    layer, and stands out from the noise only once the other types' work is gone.
    """

    def holds(nodes: Sequence[onnx.NodeProto]) -> bool:
        return bool(nodes) and (cut := recording.cut(nodes)) is not None and shows(cut)

    def of_types(op_types: Collection[str | None]) -> list[onnx.NodeProto]:
        return [node for node in recording.nodes if node.op_type in op_types]

    # A suspect that no node has was fused by the runtime, often from nodes with no matrix of weights.
    is_fused = by_type and suspect and not of_types([suspect])
    for nodes in (recording.light_nodes() if is_fused else of_types([suspect]), recording.nodes):
        # A race has shown the whole model's slowdown, which a quick timing could miss.
        if (by_type and nodes is recording.nodes) or holds(nodes):
            if by_type:
                op_types = list(dict.fromkeys(node.op_type for node in nodes))
                nodes = of_types(minimise(op_types, lambda kept: holds(of_types(kept))))
            # Later nodes go first: a fault shows most plainly where it begins.
            return recording.cut(minimise(nodes[::-1], lambda kept: holds(kept[::-1]))[::-1])
    return None


def weight_names(model: onnx.ModelProto) -> list[str]:
    """The constants that were learnt, as far as their type and size tell."""
    return [tensor.name for tensor in model.graph.initializer if _is_learnt(tensor)]


def buried_weights(model: onnx.ModelProto) -> list[str]:
    """Where learnt values stay as they are: in a node's attributes, as a tree's do, or in a body."""

    def holds_some(node: onnx.NodeProto) -> bool:
        bodies = subgraphs(node)
        tensors = [each.t for each in node.attribute if each.HasField("t")]
        return (
            any(max(len(each.floats), len(each.strings)) >= SHORTEST_WEIGHT for each in node.attribute)
            or any(map(_is_learnt, [*tensors, *(tensor for body in bodies for tensor in body.initializer)]))
            or any(holds_some(inner) for body in bodies for inner in body.node)
        )

    return [
        *(f"those inside {node_name(node)}" for node in model.graph.node if holds_some(node)),
        *(f"those inside {each.name}" for each in model.functions if any(map(holds_some, each.node))),
    ]


def _is_learnt(tensor: onnx.TensorProto) -> bool:
    array = onnx.numpy_helper.to_array(tensor)
    return array.size > (
        SHORTEST_WEIGHT - 1 if is_float(array.dtype) or array.itemsize == 1 else _MOST_INDICES
    )


def with_random_weights(model: onnx.ModelProto, names: Collection[str]) -> onnx.ModelProto:
    """Each is drawn evenly from its own range, so that a variance stays positive and a level in its type."""
    copy, random = onnx.ModelProto.FromString(model.SerializeToString()), np.random.default_rng(0)
    for tensor in copy.graph.initializer:
        if tensor.name in names and tensor.data_type != onnx.TensorProto.STRING:
            drawn = _drawn_like(onnx.numpy_helper.to_array(tensor), random)
            tensor.CopyFrom(onnx.numpy_helper.from_array(drawn, tensor.name))
    return copy


def _drawn_like(array: NDArray[np.generic], random: np.random.Generator) -> NDArray[np.generic]:
    wide = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    drawn = random.uniform(wide.min(), wide.max(), array.shape)
    return (drawn if is_float(array.dtype) else drawn.round()).astype(array.dtype)


def _constant_tensor(node: onnx.NodeProto) -> onnx.TensorProto:
    (attribute,) = node.attribute
    value = onnx.helper.get_attribute_value(attribute)
    types: Mapping[str, type] = {"float": np.float32, "int": np.int64, "string": object}
    if isinstance(value, onnx.SparseTensorProto):
        raise NotMeasured("unsupported", "A model with sparse constants can't be cut down.")
    if isinstance(value, onnx.TensorProto):
        array = onnx.numpy_helper.to_array(value)
    else:
        array = np.array(value, types[attribute.name.removeprefix("value_").removesuffix("s")])
    return onnx.numpy_helper.from_array(array, node.output[0])
