"""A model in ONNX's reference evaluator: as it is for a target, or patched for checking others."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator
from threadpoolctl import ThreadpoolController

from .adapter import Adapter, Refusal, Settings, unknown_option
from .evaluator.patches import patched_evaluator
from .values import Value

OPTIONS = ("mended", "widened")
HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
# NumPy's matrix products are all that the evaluator runs in parallel.
_BLAS = ThreadpoolController()


def load(model: Path, settings: Settings) -> Adapter:
    for key in settings.options.keys() - set(OPTIONS):
        raise unknown_option("options", key, OPTIONS)
    for key in settings.provider_options:
        raise unknown_option("provider_options", key, ())
    _BLAS.limit(limits=settings.threads)
    return Evaluator(model, **{key: bool(settings.options.get(key)) for key in OPTIONS})


class Evaluator(Adapter):
    def __init__(self, path: Path, *, mended: bool, widened: bool) -> None:
        warnings.simplefilter("ignore")
        model = onnx.load(path, format="protobuf", load_external_data=False)
        _refuse_newer_opset(model)
        self._evaluator = (
            patched_evaluator(model, path, widened=widened)
            if mended or widened
            else ReferenceEvaluator(onnx.load(path, "protobuf"))
        )
        self._outputs = [output.name for output in model.graph.output]
        self._narrowed = {
            output.name: onnx.helper.tensor_dtype_to_np_dtype(element)
            for output in model.graph.output
            if widened and (element := output.type.tensor_type.elem_type) in HALVES
        }

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        with np.errstate(all="ignore"):
            results: Any = self._evaluator.run(self._outputs, dict(inputs))
            values = {name: results[index] for index, name in enumerate(self._outputs)}
            return values | {name: np.asarray(values[name], dtype) for name, dtype in self._narrowed.items()}


def _refuse_newer_opset(model: onnx.ModelProto) -> None:
    """The evaluator would run it by the newest rules that it knows, which may not be the model's."""
    newest = onnx.defs.onnx_opset_version()
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx") and opset.version > newest:
            raise Refusal(
                "unsupported", f"The model has opset {opset.version}, and onnx knows up to {newest}."
            )
