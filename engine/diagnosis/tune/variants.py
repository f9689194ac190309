"""Other forms of a model: simplified, with fixed shapes, in int8 or in float16."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ....probe.adapter import is_ort_format
from ....probe.values import read_values, write_values
from ...core.errors import NotMeasured
from ...core.records.base import fingerprint
from ...core.records.tuning import Variant
from ...models.graph import all_nodes, named_constants, outline
from ...models.model_file import MAX_MODEL_BYTES, describe_model
from ...models.prepared import ModelFile, Prepared
from ...runtimes.reasons import one_line
from ...suite.settings import Tolerance
from ...validation.answers.examples import Batch, generated_examples, model_inputs, users_examples
from ...validation.traits import QUANTISING

CALIBRATION_EXAMPLES = 256
LOSSY: tuple[Variant, ...] = ("dynamic int8", "static int8", "float16")

_PRODUCTS = {"MatMul", "Gemm"}
_DYNAMIC = {*_PRODUCTS, "LSTM", "Attention", "Gather", "EmbedLayerNormalization"}
# Between convolutions the values must stay in int8, or converting them costs more than is gained.
_CONVOLUTIONAL = {
    *_PRODUCTS, "Conv", "ConvTranspose", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid", "MaxPool",
    "AveragePool", "GlobalAveragePool", "Concat", "Split", "Pad", "Resize", "Reshape", "Flatten", "Transpose",
}  # fmt: skip
_QUANTISED = (*QUANTISING, "DequantizeLinear", "MatMulInteger", "ConvInteger", "MatMulNBits")
_SIMPLIFIED_MARK = "onnx.quant.pre_process"


@dataclass(frozen=True)
class Form:
    variant: Variant = "original"
    fixed: bool = False
    float_nodes: tuple[str, ...] = ()


@dataclass
class Variants:
    """Makes each form of the start's model once, in `folder`."""

    start: Prepared
    folder: Path
    scratch: Path
    calibration_examples: int = 0
    _made: dict[Form, Prepared | NotMeasured] = field(default_factory=dict)

    def offered(self, on_cpu: bool) -> tuple[list[Variant], list[str]]:
        """The variants that suit this model, and sentences on why others don't."""
        model = self.start.model
        if is_ort_format(model.path) or model.size_bytes > MAX_MODEL_BYTES:
            return [], ["No other form of the model was tried: that takes an .onnx model of under 2 GB."]
        light = outline(model)
        is_simple = any(entry.key == _SIMPLIFIED_MARK for entry in light.metadata_props)
        exact: list[Variant] = [] if is_simple else ["simplified"]
        if any(node.op_type.startswith(_QUANTISED) for node in all_nodes(light.graph)):
            return exact, ["The model is quantised already, so no other precision was tried."]
        types = {tensor.data_type for _, tensor in named_constants(light.graph)}
        if onnx.TensorProto.FLOAT not in types or onnx.TensorProto.FLOAT16 in types:
            return exact, ["The model's weights aren't float32, so no other precision was tried."]
        if not on_cpu:
            return ["float16", *exact], []
        kinds: list[Variant] = ["dynamic int8", "static int8"]
        if not (int8 := [kind for kind in kinds if _convertible(model, kind)]):
            return exact, ["The model has no node that int8 would speed up."]
        if "static int8" in int8 and (obstacle := self._why_no_calibration()):
            return [*int8[:-1], *exact], [f"Static int8 wasn't tried, since {obstacle}"]
        return [*int8, *exact], []

    @cached_property
    def given_dims(self) -> dict[str, int]:
        """The open dims whose one size the user has stated."""
        return {name: size for name, size in self._open_dims.items() if name in self.start.workload.dims}

    @cached_property
    def fixable_dims(self) -> dict[str, int]:
        model = self.start.model
        can_convert = not is_ort_format(model.path) and model.size_bytes <= MAX_MODEL_BYTES
        # Chunks have fewer rows than the dims say.
        return (
            self.given_dims or self._open_dims if can_convert and not self.start.workload.chunk_rows else {}
        )

    def prepared(self, form: Form) -> Prepared:
        """The form on the start's inputs. Raises `NotMeasured` if it can't be made."""
        if form == Form():
            return self.start
        if form not in self._made:
            left = f"{len(form.float_nodes)}-float-{fingerprint(form.float_nodes)[:4]}" * bool(
                form.float_nodes
            )
            name = "-".join(filter(None, [*form.variant.split(), left, "fixed" * form.fixed]))
            try:
                self._made[form] = self.make(form, self.folder / f"{name}.onnx")
            except NotMeasured as error:
                self._made[form] = error
        if isinstance(made := self._made[form], NotMeasured):
            raise NotMeasured(made.status, made.reason)
        return made

    def nodes(self, form: Form) -> list[str]:
        """Those that the form's variant converts, if none is left in float."""
        return list(_convertible(self._simplified(form), form.variant))

    def make(self, form: Form, path: Path) -> Prepared:
        if form.variant not in LOSSY:
            self._convert(
                "simplify", self.start.model.path, path, sizes=self.fixable_dims if form.fixed else {}
            )
            return self._on_own_inputs(path, form)
        source = self._simplified(form)
        kinds = _convertible(source, form.variant)
        if not (nodes := [name for name in kinds if name not in form.float_nodes]):
            raise NotMeasured("unsupported", f"The model has no node to convert to {form.variant}.")
        chosen: dict[str, Any] = {"nodes": nodes, "op_types": sorted({*kinds.values()})}
        if form.variant == "static int8":
            firsts = [spec.dims[0] for spec in model_inputs(source) if spec.dims]
            rows = firsts[0] if firsts and all(isinstance(first, int) for first in firsts) else None
            self._convert("static_int8", source.path, path, batches=self._calibration, rows=rows, **chosen)
        elif form.variant == "dynamic int8":
            self._convert("dynamic_int8", source.path, path, **chosen)
        else:
            self._convert("float16", source.path, path, float_nodes=form.float_nodes)
        return self._on_own_inputs(path, form)

    def sample(self, count: int) -> Iterator[Batch]:
        """About that many examples, from all over the user's data, since that may be sorted by class.

        It takes every second batch at most, so that a variant is also judged on examples that it never saw.
        """
        quality = self.start.workload.quality
        if quality is None:
            yield from islice(
                generated_examples(self.start).batches(), math.ceil(count / (self.start.rows or 1))
            )
            return
        batches = users_examples(self.start, quality).batches
        stride = max(2, math.ceil(sum(batch.rows for batch in batches()) / count))
        yield from islice(batches(), 0, None, stride)

    def _simplified(self, form: Form) -> ModelFile:
        return self.prepared(Form("simplified", form.fixed)).model

    @cached_property
    def _open_dims(self) -> dict[str, int]:
        names = {dim for spec in model_inputs(self.start.model) if spec.is_tensor for dim in spec.dims or ()}
        ranges = self.start.workload.ranges
        return {name: size for name, size in self.start.dims.items() if name in names - {*ranges} and size}

    @cached_property
    def _calibration(self) -> list[Path]:
        paths = []
        for number, batch in enumerate(self.sample(CALIBRATION_EXAMPLES)):
            paths.append(self.scratch / f"calibration-{number}")
            write_values(paths[-1], batch.inputs)
            self.calibration_examples += batch.rows
        return paths

    def _why_no_calibration(self) -> str | None:
        workload = self.start.workload
        if workload.quality is None:
            return "it must be calibrated on real examples. Give them with --data."
        # The data may leave out an input that has a recipe, whose timed value is then repeated.
        timed = read_values(self.start.timed_inputs[0])
        for name, value in next(users_examples(self.start, workload.quality).batches()).inputs.items():
            recipe = workload.inputs.get(name)
            is_drawn = recipe and recipe.fill is None and recipe.values is None and recipe.file is None
            if is_drawn and np.size(value) and np.array_equal(value, np.resize(timed[name], np.shape(value))):
                return f'the input "{name}" is generated. To calibrate on it, add it to the data.'
        return None

    def _convert(self, function: str, source: Path, result: Path, **arguments: Any) -> None:
        result.parent.mkdir(parents=True, exist_ok=True)
        draft = self.scratch / "draft.onnx"
        if function != "simplify":
            # The quantiser writes a copy beside its source, which stays there if it is stopped.
            link = Path(tempfile.mkdtemp(dir=self.scratch), source.name)
            link.symlink_to(source.absolute())
            source = link
        request = {"function": function, "source": source, "result": draft, **arguments}
        done = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.converter"],
            input=json.dumps(request, default=str),
            capture_output=True,
            text=True,
            errors="replace",
            env={**os.environ, "TMPDIR": str(self.scratch)},
        )
        if done.returncode:
            words = done.stderr.strip().splitlines()[-1:] if done.returncode > 0 else []
            why = one_line(words[0]) if words else f"It ended with status {done.returncode}."
            raise NotMeasured("crashed", f"onnxruntime's tools couldn't make this form of the model. {why}")
        shutil.move(draft, result)

    def _on_own_inputs(self, path: Path, form: Form) -> Prepared:
        start, made = self.start, describe_model(path, str(path))
        fixed = self.fixable_dims if form.fixed else {}
        model = replace(
            start.model,
            **{
                key: getattr(made, key) for key in ("path", "sha256", "size_bytes", "source", "external_data")
            },
        )
        dims = _without(start.workload.dims, fixed)
        keys: dict[str, Any] = {
            # A scenario finds a model's settings beside the address that it came from.
            "model": start.workload.model or str(path),
            "sha256": None,
            "generate": None,
            "params": {},
            "dims": dims,
        }
        data_sets = start.data_sets
        if form.variant in LOSSY:
            # What is expected of the original can't hold for it. Its answers are judged instead.
            model = replace(model, oracle=None, tolerance=None, output_tolerances={})
            keys |= {"outputs": {}, "tolerance": Tolerance()}
            data_sets = tuple(replace(each, expected=None) for each in data_sets)
        workload = start.workload.model_copy(update=keys)
        return replace(
            start, workload=workload, model=model, data_sets=data_sets, dims=_without(start.dims, fixed)
        )


def _without(sizes: Mapping[str, int], names: Collection[str]) -> dict[str, int]:
    return {name: size for name, size in sizes.items() if name not in names}


def _convertible(model: ModelFile, variant: Variant) -> dict[str, str]:
    """The operator type of each node that the variant converts, by the node's name."""
    graph = outline(model).graph
    nodes = [node for node in all_nodes(graph) if node.op_type != "Constant"]
    if variant == "static int8" and any(node.op_type == "Conv" for node in graph.node):
        nodes = [node for node in graph.node if node.op_type in _CONVOLUTIONAL]
    elif variant != "float16":
        made = {
            name for node in nodes if node.op_type not in ("Transpose", "Identity") for name in node.output
        }
        computed = made | {spec.name for spec in model_inputs(model)}
        nodes = [
            node
            for node in (graph.node if variant == "static int8" else nodes)
            if node.op_type in (_PRODUCTS if variant == "static int8" else _DYNAMIC)
            # Only a node with weights gains.
            and not computed.issuperset(node.input[: 1 if node.op_type == "Gather" else 3])
        ]
    return {node.name or f"{node.op_type}_{node.output[0]}": node.op_type for node in nodes}
