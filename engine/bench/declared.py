"""All that can be checked of an output with no reference: the type and shape that the model declares."""

import numpy as np

from ...probe.values import Value
from ..analysis.numbers import type_name
from ..models.graph import outline
from ..models.inputs.signature import Input
from ..models.prepared import ModelFile
from ..records.validation import OutputCheck


def check_declared(model: ModelFile, name: str, value: Value) -> OutputCheck:
    output = next(output for output in outline(model).graph.output if output.name == name)
    problem = None
    if output.type.tensor_type.elem_type and isinstance(value, np.ndarray):
        declared = Input.declared(output)
        if type_name(value.dtype) != type_name(declared.dtype):
            problem = f"has the type {type_name(value.dtype)}, not {type_name(declared.dtype)}"
        # Exporters leave stale sizes on outputs, and runtimes let them; a rank is seldom stale.
        elif declared.dims and value.ndim != len(declared.dims):
            problem = f"has the shape {list(value.shape)}, not {declared.spell_dims()}"
    return OutputCheck(name=name, passed=not problem, tolerance="type and rank", problem=problem)
