"""Finding out what an interpreter holds, and whether its runtime really works."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from packaging.utils import canonicalize_name

from ...core.errors import NotMeasured
from ...core.text import redact
from ...suite.target import Target, runtime_spec
from ..environment import Environment
from ..probes import Probe
from .installer import OWN_PYTHON

_LIST_PACKAGES = """
import json, platform
from importlib import metadata
found = [(d.metadata["Name"], d.version, d.read_text("direct_url.json")) for d in metadata.distributions()]
print(json.dumps([platform.python_version(), [entry for entry in found if entry[0]]]))
"""
_LISTING_SECONDS = 120


def inspect(python: Path, runtime: str) -> Environment:
    """Describe an interpreter. Its requirements are those of its runtime, if that came from an index."""
    try:
        python_version, listed = json.loads(_run(python, _LIST_PACKAGES))
    except (ValueError, TypeError):
        raise NotMeasured("unavailable", f"{python} is not Python. Check the target's python.") from None
    # Where a name is on the path twice, the first is the one imported.
    packages = {str(canonicalize_name(name)): version + _origin(url) for name, version, url in listed[::-1]}
    spec = runtime_spec(runtime)
    providers = [name for name in packages if spec.is_provided_by(name)]
    if not providers:
        # A runtime built from source may have no package record.
        module = spec.module or runtime
        packages[runtime] = _run(python, f"import {module}; print({module}.__version__)") + " @ source"
        providers = [runtime]
    pins = tuple(f"{name}=={packages[name]}" for name in (*providers, "numpy") if name in packages)
    return Environment(
        python=python,
        python_version=python_version,
        runtime_version=packages[providers[0]].partition(" @ ")[0],
        packages=dict(sorted(packages.items())),
        requirements=() if any(" @ " in line for line in pins) else pins,
        runtime=runtime,
    )


def try_inference(environment: Environment, target: Target) -> None:
    """Multiply two matrices. A runtime beside the wrong NumPy imports and loads, then crashes."""
    import numpy as np
    from onnx import TensorProto, helper, numpy_helper

    from ....probe.values import write_values

    matrix = np.array([[1, 2], [3, 4]], np.float32)
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2]) for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "trial", [x], [y], [numpy_helper.from_array(matrix, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=7)
    with tempfile.TemporaryDirectory() as name, Probe(environment) as probe:
        path, inputs = Path(name, "trial.onnx"), Path(name, "inputs")
        path.write_bytes(model.SerializeToString())
        write_values(inputs, {"x": matrix})
        try:
            device = "cpu" if "cpu" in target.spec.devices else target.device
            probe.load(path, Target(name=target.name, runtime=target.runtime, device=device))
            product = np.asarray(probe.run(inputs)["y"])
        except NotMeasured as error:
            raise NotMeasured("unavailable", f"{target.name} fails a trial inference: {error}") from error
    if not np.array_equal(product, matrix @ matrix):
        raise NotMeasured("unavailable", f"{target.name} gets a trial inference wrong. Try another release.")


def _origin(direct_url: str | None) -> str:
    if not direct_url:
        return ""
    record = json.loads(direct_url)
    commit = record.get("vcs_info", {}).get("commit_id")
    return f" @ {redact(record['url'])}" + (f"@{commit}" if commit else "")


def _run(python: Path, script: str) -> str:
    # A probe doesn't see these, so the packages that they add mustn't be recorded.
    hidden = () if python == OWN_PYTHON else ("PYTHONPATH", "PYTHONHOME")
    variables = {name: value for name, value in os.environ.items() if name not in hidden}
    try:
        done = subprocess.run(
            [python, "-c", script],
            capture_output=True,
            text=True,
            timeout=_LISTING_SECONDS,
            cwd="/",
            env=variables,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotMeasured(
            "unavailable", f"Can't run {python}: {error}. Check the target's python."
        ) from error
    lines = (done.stderr if done.returncode else done.stdout).strip().splitlines()
    if done.returncode or not lines:
        cause = lines[-1] if lines else "it printed nothing"
        raise NotMeasured(
            "unavailable", f"{python} can't serve: {cause}. Install the runtime and NumPy there."
        )
    return lines[-1]
