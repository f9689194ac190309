"""Outputs from the patched reference evaluator, within a time limit and through the cache."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx

from ....probe.adapter import is_ort_format
from ....probe.values import Value, read_values
from ...core.errors import NotMeasured
from ...core.files import sha256_of
from ...models.graph import attribute
from ...models.model_file import parse_model
from ...models.prepared import DataSet, Prepared
from ...models.value_cache import keep_values, recall, remember
from ...runtimes.environment import host_environment
from ...runtimes.probes import Probe, shared_probe
from ...suite.target import Target
from ...suite.workload import Workload
from .expectation import Expectation

EVALUATOR = Target(name="onnx.reference", runtime="reference", options={"mended": True})
WIDENED = EVALUATOR.model_copy(update={"options": {"widened": True}})
USUAL_SECONDS = 60
SHARE_OF_TIMEOUT = 0.2
PATCHES_REVISION = 3
"""Raise it when the evaluator learns something, so that its cached outputs and failures aren't used."""


def evaluator_seconds(workload: Workload) -> float:
    timeout = workload.timing.timeout_seconds
    return max(min(timeout, USUAL_SECONDS), SHARE_OF_TIMEOUT * timeout)


@contextmanager
def evaluator(model: Path, workload: Workload, *, widened: bool = False) -> Iterator[Probe]:
    with shared_probe(host_environment("reference"), evaluator_seconds(workload)) as probe:
        probe.load(model, WIDENED if widened else EVALUATOR)
        yield probe


def evaluation_key(purpose: str, prepared: Prepared, data_set: DataSet) -> list[object]:
    seconds = evaluator_seconds(prepared.workload)
    versions = [onnx.__version__, PATCHES_REVISION]
    return [purpose, prepared.model.sha256, sha256_of(data_set.inputs), *versions, seconds]


def evaluated(prepared: Prepared, data_set: DataSet, *, widened: bool = False) -> Expectation:
    """Its failures are remembered too, or each night would wait for the same time-out."""
    key = evaluation_key("widened" if widened else "evaluated", prepared, data_set)
    if not (cached := recall(key)):
        try:
            cached = {}, [keep_values(_evaluate(prepared, data_set, widened))]
        except NotMeasured as error:
            seconds = evaluator_seconds(prepared.workload)
            why = (
                f"took over {seconds:g} s."
                if error.status == "timeout"
                else f"can't run it: {error.reason[:200].rstrip('. ')}."
            )
            cached = {"note": f"onnx.reference {why}"}, []
            if error.status not in ("timeout", "unsupported"):
                return Expectation({}, "none", cached[0]["note"])
        remember(key, *cached)
    metadata, files = cached
    return (
        Expectation(read_values(files[0]), "onnx.reference")
        if files
        else Expectation({}, "none", metadata["note"])
    )


def _evaluate(prepared: Prepared, data_set: DataSet, widened: bool) -> dict[str, Value]:
    with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        if is_ort_format(path := prepared.model.path):
            path = Path(folder, "model.onnx")
            path.write_bytes(parse_model(prepared.model.path).SerializeToString())
        with evaluator(path, prepared.workload, widened=widened) as probe:
            return probe.run(data_set.inputs)


# The operators on which the evaluator's word stands against onnxruntime's. Their definitions are short,
# leave nothing open, and are a line or two of NumPy. On any other, a disagreement may be its own fault.
SOUND = {
    "Abs", "Acos", "Acosh", "Add", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh",
    "BatchNormalization", "Ceil", "Clip", "Concat", "Conv", "Cos", "Cosh", "CumSum", "DepthToSpace", "Div",
    "Elu", "Equal", "Erf", "Exp", "Expand", "Flatten", "Floor", "Gather", "Gelu", "Gemm",
    "GlobalAveragePool", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity",
    "LeakyRelu", "Less", "LessOrEqual", "Log", "MatMul", "Max",
    "Mean", "Min", "Mul", "Neg", "Not", "Or", "PRelu", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceSum", "Relu", "Reshape", "Round", "Selu", "Shape", "Sigmoid", "Sign", "Sin", "Sinh", "Softmax",
    "Softsign", "SpaceToDepth", "Sqrt", "Squeeze", "Sub", "Sum", "Tanh", "Tile", "TopK", "Transpose",
    "Unsqueeze", "Where", "Xor",
    "DequantizeLinear", "Einsum", "InstanceNormalization", "LayerNormalization", "RMSNormalization",
    "SimplifiedLayerNormalization", "Slice", "Split", "Trilu",
}  # fmt: skip
# nightlap's own NumPy for these refuses whatever it doesn't implement.
SOUND_CONTRIB = {
    "BiasGelu", "FastGelu", "FusedMatMul", "Gelu", "GroupQueryAttention", "MatMulNBits", "MultiHeadAttention",
    "QuickGelu", "RotaryEmbedding", "SkipLayerNormalization", "SkipSimplifiedLayerNormalization",
}  # fmt: skip


def is_sound(node: onnx.NodeProto) -> bool:
    unusual = (
        attribute(node, "auto_pad", b"NOTSET") != b"NOTSET"
        or attribute(node, "sorted") == 0
        or attribute(node, "spatial") == 0
        or attribute(node, "training_mode")
    )
    known = {"": SOUND, "ai.onnx": SOUND, "com.microsoft": SOUND_CONTRIB}.get(node.domain, ())
    return node.op_type in known and not unusual
