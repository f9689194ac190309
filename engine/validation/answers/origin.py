"""Where two models' answers begin to part: the first node, and the weights that differ."""

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ....probe.values import Value
from ...core.errors import NotMeasured
from ...core.records.answers import WeightChange
from ...models.dtypes import is_text
from ...models.graph import fed_inputs, names_read
from ...models.model_file import read_model
from ...models.prepared import ReadyBuild
from ...runtimes.environment import host_environment
from ...runtimes.unoptimised import UNOPTIMISED
from ..references.audit import node_name
from ..references.rewiring import copy_weights
from .examples import Batch
from .outputs import real_positions
from .running import running

MOST_WEIGHTS = 10
LEAST_COMMON_SHARE = 0.25
"""With fewer of their values in common, two graphs are different networks."""
# A node begins the change if it adds this share of the most error that any adds. Less is rounding or a
# light retraining before the real damage; between two forms of a graph every node adds some.
SAME_GRAPH_SHARE = 0.1
OTHER_FORM_SHARE = 0.5


class _Graph:
    def __init__(self, ready: ReadyBuild) -> None:
        self.ready = ready
        self.model = read_model(ready.prepared.model.path)
        graph = self.model.graph
        self.weights = {tensor.name: tensor for tensor in graph.initializer}
        self.weights |= {
            n.output[0]: a.t
            for n in graph.node
            if n.op_type == "Constant"
            for a in n.attribute
            if a.HasField("t")
        }
        self.nodes = [node for node in graph.node if node.output[0] not in self.weights]
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.fed = [value.name for value in fed_inputs(graph)]
        self.live = set(self.fed)
        """The values that depend on an input."""
        for node in self.nodes:
            if self.live.intersection(names_read(node)):
                self.live.update(node.output)

    def weight(self, name: str) -> NDArray[Any]:
        # Reading external data fills the tensor in, and the model would then grow to its full size.
        tensor = onnx.TensorProto()
        tensor.CopyFrom(self.weights[name])
        return onnx.numpy_helper.to_array(tensor, str(self.ready.prepared.model.path.parent))

    def values(self, names: Sequence[str], batch: Batch, neutral: bool) -> dict[str, Value]:
        """Inner values; on a `neutral` runtime where the models differ, so that only they do."""
        graph, ready = self.model.graph, self.ready
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names))
        if neutral:
            ready = replace(ready, target=UNOPTIMISED, environment=host_environment())
        with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
            copy_weights(ready.prepared.model, Path(folder))
            copy = Path(folder, "nightlap-exposed.onnx")
            copy.write_bytes(self.model.SerializeToString())
            with running(ready, copy, optimise=not neutral) as run:
                return run(batch)


@dataclass(frozen=True)
class _Suspect:
    """A node of the new model that does something else than in the old one."""

    node: onnx.NodeProto
    reads: Sequence[str]
    """The nearest values before it that both models have."""


def find_origin(old_build: ReadyBuild, new_build: ReadyBuild, batch: Batch) -> dict[str, Any]:
    """Those fields of `Answers` that say where a change begins. `batch` is an example that shows it."""
    old, new = _Graph(old_build), _Graph(new_build)
    old_types, new_types = ([node.op_type for node in graph.nodes] for graph in (old, new))
    found: dict[str, Any] = {
        "added": dict((Counter(new_types) - Counter(old_types)).most_common()),
        "removed": dict((Counter(old_types) - Counter(new_types)).most_common()),
    }
    # Exporters number their values anew each time, so the same operators in the same order pair by position.
    if old_types == new_types:
        pairs = zip(old.nodes, new.nodes, strict=True)
        twins = {
            b: a for before, after in pairs for a, b in zip(before.output, after.output, strict=False) if b
        }
    else:
        twins = {name: name for name in new.makers if name in old.makers}
    ends = {output.name for output in new.model.graph.output}
    inner = min(len(old.makers), len(new.makers))
    if old_types != new_types and len(twins.keys() - ends) < max(1, LEAST_COMMON_SHARE * inner):
        return found
    weights = dict(_changed_weights(old, new, twins))
    largest = sorted(weights.values(), key=lambda w: -(math.inf if w.rel_l2 is None else w.rel_l2))
    found |= {"weights": largest[:MOST_WEIGHTS], "weights_changed": len(weights)}
    one_model = old_build.prepared.model.sha256 == new_build.prepared.model.sha256
    suspects = list(_suspects(old, new, twins, weights, every=one_model))
    node = suspects[0].node if suspects and not one_model else None
    if len(suspects) > 1:
        share = SAME_GRAPH_SHARE if old_types == new_types else OTHER_FORM_SHARE
        with suppress(NotMeasured, OSError):
            names = [n for s in suspects for n in (*s.node.output, *s.reads) if n in twins]
            before = old.values([twins[name] for name in names], batch, not one_model)
            after = new.values(names, batch, not one_model)
            errors = {
                name: _error(before.get(twins[name]), after.get(name), batch) for name in after.keys() & twins
            }
            node = _first_to_part(suspects, errors, share) or node
    return found | ({"first_node": node_name(node), "first_op_type": node.op_type} if node else {})


def _changed_weights(
    old: _Graph, new: _Graph, twins: Mapping[str, str]
) -> Iterator[tuple[str, WeightChange]]:
    seen = set()
    for node in new.nodes:
        twin = old.makers.get(twins.get(node.output[0], ""))
        theirs = twin.input if twin and twin.op_type == node.op_type else ()
        for position, name in enumerate(node.input):
            former = theirs[position] if position < len(theirs) else name
            if name in seen or name not in new.weights or former not in old.weights:
                continue
            seen.add(name)
            before, after = old.weight(former), new.weight(name)
            if before.shape != after.shape or is_text(before.dtype) or is_text(after.dtype):
                if not np.array_equal(before, after):
                    yield name, WeightChange(name=name, node=node_name(node), rel_l2=None)
            elif before.tobytes() != after.tobytes():
                zeroed = float(np.mean((after == 0) & (before != 0)))
                rel_l2 = _rel_l2(before, after)
                yield name, WeightChange(name=name, node=node_name(node), rel_l2=rel_l2, zeroed=zeroed)


def _suspects(
    old: _Graph, new: _Graph, twins: Mapping[str, str], weights: Mapping[str, WeightChange], every: bool
) -> Iterator[_Suspect]:
    """A difference in a weight, or in a node with no twin, passes on to the next node that has one."""
    tainted, upstream = set(weights), dict[str, list[str]]()
    counterpart = {**twins, **dict(zip(new.fed, old.fed, strict=False))}
    for node in new.nodes:
        twin, read = old.makers.get(twins.get(node.output[0], "")), names_read(node)
        differs = (
            twin is None
            or (twin.op_type, list(twin.attribute)) != (node.op_type, list(node.attribute))
            or [counterpart.get(n) for n in node.input if n in new.live]
            != [n for n in twin.input if n in old.live]
            or not tainted.isdisjoint(read)
        )
        reads = list(dict.fromkeys(n for name in read for n in upstream.get(name, [name]) if n in new.live))
        if twin is None or node.output[0] not in new.live:
            upstream |= dict.fromkeys(node.output, reads)
            tainted.update(node.output if differs else ())
        elif differs or every:
            yield _Suspect(node, reads)


def _first_to_part(
    suspects: Sequence[_Suspect], errors: Mapping[str, float], share: float
) -> onnx.NodeProto | None:
    def worst(names: Sequence[str]) -> float:
        return max((errors.get(name, 0) for name in names), default=0)

    added = [worst(suspect.node.output) - worst(suspect.reads) for suspect in suspects]
    if max(added) <= 0:
        return None
    return next(s.node for s, own in zip(suspects, added, strict=True) if own >= share * max(added))


def _error(old: Value, new: Value, batch: Batch) -> float:
    """Relative L2 up to 1, since all that is past there is simply wrong."""
    if not isinstance(old, np.ndarray) or not isinstance(new, np.ndarray):
        return 0.0
    if old.shape != new.shape or is_text(old.dtype) or is_text(new.dtype):
        return float(not np.array_equal(old, new))
    if old.ndim > 2 and (real := real_positions(old, batch)) is not None:
        old, new = (side[np.broadcast_to(real, side.shape)] for side in (old, new))
    return min(1.0, _rel_l2(old, new))


def _rel_l2(old: NDArray[Any], new: NDArray[Any]) -> float:
    old, new = (side.astype(complex if side.dtype.kind == "c" else float).ravel() for side in (old, new))
    if (np.isfinite(old) != np.isfinite(new)).any():
        return 1.0
    finite = np.isfinite(old)
    error, size = np.linalg.norm(new[finite] - old[finite]), np.linalg.norm(old[finite])
    return float(error / size if size else error > 0)
