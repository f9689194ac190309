"""Which outputs change from run to run, and the recipe that stops them, if the model has one."""

import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx

from ....probe.values import Value, read_values, write_values
from ...core.errors import NotMeasured
from ...models.dtypes import is_float
from ...models.graph import all_nodes, outline, small_constants
from ...models.inputs.signature import toml_key
from ...models.prepared import DataSet, ReadyBuild
from ...models.value_cache import digest
from ...runtimes.probes import Probe
from ..traits import MOVING, RANDOM
from .second_opinion import unoptimised

# A fair coin repeats itself this often once in 65,000 tries.
REPEATS = 16
MOST_SETTINGS = 8
"""An input with more values than this is data, not a few settings."""


def varying_outputs(second_opinion: ReadyBuild, data_set: DataSet, suspects: set[str]) -> set[str]:
    """Those of `suspects` that onnxruntime doesn't repeat; all of them if it can't tell."""
    if not suspects:
        return suspects
    try:
        with unoptimised(second_opinion) as probe:
            return _varying(probe, data_set.inputs, suspects, REPEATS)
    except NotMeasured:
        return suspects


def why_random(second_opinion: ReadyBuild, data_set: DataSet, random: set[str]) -> str:
    why = f'The model is random: output "{min(random)}" changes from run to run.'
    inputs = read_values(data_set.inputs)
    quiet = _without_noise(outline(second_opinion.prepared.model), inputs)
    with suppress(NotMeasured), tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        if quiet:
            write_values(Path(folder, "inputs"), inputs | quiet)
            with unoptimised(second_opinion) as probe:
                if not _varying(probe, Path(folder, "inputs"), random, 1):
                    lines = "  and  ".join(_recipe(name, value) for name, value in quiet.items())
                    return f"{why} Set  {lines}  in the suite to turn its noise off and have it validated."
    return why


def _varying(probe: Probe, inputs: Path, suspects: set[str], repeats: int) -> set[str]:
    first, varying = probe.run(inputs), set[str]()
    for _ in range(repeats):
        again = probe.run(inputs)
        varying |= {name for name in suspects if digest(again[name]) != digest(first[name])}
        if varying == suspects:
            break
    return varying


def _without_noise(model: onnx.ModelProto, inputs: dict[str, Value]) -> dict[str, Value]:
    """New values for the inputs that scale noise: 0 where they do, and 1 for their other settings."""
    constants = small_constants(model.graph)
    # For each value that is cut from a small input: that input, and the places that it holds.
    settings = {
        name: (name, np.arange(value.size).reshape(value.shape))
        for name, value in inputs.items()
        if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size <= MOST_SETTINGS
    }
    noise, scaling = set[str](), defaultdict[str, set[int]](set)
    for node in all_nodes(model.graph):
        passes_on = node.op_type in {*MOVING, "Cast"}
        if node.op_type in RANDOM or ((passes_on or node.op_type == "Mul") and noise & set(node.input)):
            factors = [settings[name] for name in node.input if name in settings and node.op_type == "Mul"]
            for name, places in factors:
                scaling[name].update(places.ravel().tolist())
            noise.update(() if factors else node.output)
        elif passes_on and node.input and node.input[0] in settings:
            name, places = settings[node.input[0]]
            settings[node.output[0]] = name, _selected(node, places.reshape(-1), constants)
    return {
        name: np.isin(settings[name][1], list(places), invert=True).astype(inputs[name].dtype)
        for name, places in scaling.items()
    }


def _selected(node: onnx.NodeProto, places: Value, constants: dict[str, Value]) -> Value:
    given: list[Value] = [constants.get(name) for name in node.input[1:3]]
    if any(each is None for each in given) or not given:
        return places
    if node.op_type == "Gather":
        return places.take(given[0], mode="wrap")
    return places[given[0][-1] : given[1][-1]] if node.op_type == "Slice" else places


def _recipe(name: str, value: Value) -> str:
    recipe = f"values = {value.astype(int).tolist()}" if value.any() else "fill = 0"
    return f"inputs.{toml_key(name)} = {{ {recipe} }}"
