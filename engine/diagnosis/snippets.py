"""A target as text that a user can paste: lines for a suite, and Python that needs only the runtime."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..suite.target import Target

_PROVIDERS = {"cpu": "CPU", "cuda": "CUDA", "tensorrt": "Tensorrt", "webgpu": "WebGpu"}
_ENUMS = {
    "graph_optimization_level": lambda word: (
        f"GraphOptimizationLevel.ORT_{'DISABLE_ALL' if word == 'DISABLE' else f'ENABLE_{word}'}"
    ),
    "execution_mode": lambda word: f"ExecutionMode.ORT_{word}",
    "execution_order": lambda word: f"ExecutionOrder.{word}",
}
_OPENCV_SWITCHES = {"fusion": "enableFusion", "winograd": "enableWinograd", "tf32": "enableTF32"}
_OPENVINO_PRECISIONS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


def suite_lines(keys: Mapping[str, Any]) -> str:
    """These keys of a target, as TOML."""
    return "\n".join(f"{key} = {_toml(value)}" for key, value in keys.items())


def python_lines(target: Target, model: str = '"model.onnx"') -> str:
    """Code that loads the path that `model` spells and defines `run(inputs)`. Empty for a plug-in."""
    writer = _WRITERS.get(target.runtime)
    return "\n".join(writer(target, model)) if writer else ""


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        keys = {key: key if key.isidentifier() and key.isascii() else _toml(key) for key in value}
        pairs = ", ".join(f"{keys[key]} = {_toml(item)}" for key, item in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)


def flat_options(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `session.use_env_allocators` as a table inside a table."""
    for key, value in options.items():
        yield from (
            flat_options(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]
        )


def _onnxruntime(target: Target, model: str) -> Iterator[str]:
    yield "import onnxruntime as ort\n\noptions = ort.SessionOptions()"
    yield f"options.intra_op_num_threads = {target.threads}"
    disabled = ""
    for key, value in flat_options(target.options):
        if "." in key:
            text = str(int(value) if isinstance(value, bool) else value)
            yield f"options.add_session_config_entry({key!r}, {text!r})"
        elif key in _ENUMS:
            word = str(value).upper().removeprefix("ORT_").removeprefix("ENABLE_").removesuffix("_ALL")
            yield f"options.{key} = ort.{_ENUMS[key](word)}"
        elif key == "custom_op_libraries":
            yield from (f"options.register_custom_ops_library({path!r})" for path in value)
        elif key == "disabled_optimizers":
            disabled = f", disabled_optimizers={value!r}"
        else:
            yield f"options.{key} = {value!r}"
    provider = f"{_PROVIDERS[target.device]}ExecutionProvider"
    providers = [(provider, target.provider_options) if target.provider_options else provider]
    yield f"session = ort.InferenceSession({model}, options, {providers!r}{disabled})"
    yield "\n\ndef run(inputs):\n    return session.run(None, inputs)"


def _opencv(target: Target, model: str) -> Iterator[str]:
    yield f"import cv2\n\ncv2.setNumThreads({target.threads})"
    engine = f", cv2.dnn.ENGINE_{target.options['engine'].upper()}" if "engine" in target.options else ""
    yield f"net = cv2.dnn.readNetFromONNX({model}{engine})"
    for key in sorted(target.options.keys() & _OPENCV_SWITCHES):
        yield f"net.{_OPENCV_SWITCHES[key]}({target.options[key]!r})"
    if target.device != "cpu":
        half = "_FP16" if target.options.get("fp16") else ""
        backend = "CUDA" if target.device == "cuda" else "OPENCV"
        yield f"net.setPreferableBackend(cv2.dnn.DNN_BACKEND_{backend})"
        yield f"net.setPreferableTarget(cv2.dnn.DNN_TARGET_{target.device.upper()}{half})"
    yield "\n\ndef run(inputs):\n    for name, value in inputs.items():\n        net.setInput(value, name)"
    yield "    return net.forward(net.getUnconnectedOutLayersNames())"


def _openvino(target: Target, model: str) -> Iterator[str]:
    options = dict(target.options)
    precision = options.pop("precision", "float32")
    settings = {
        "INFERENCE_PRECISION_HINT": _OPENVINO_PRECISIONS.get(precision, precision),
        "INFERENCE_NUM_THREADS": target.threads,
        **{key.upper(): value if isinstance(value, bool) else str(value) for key, value in options.items()},
    }
    yield f"import openvino\n\ncompiled = openvino.Core().compile_model({model}, 'CPU', {settings!r})"
    yield "\n\ndef run(inputs):\n    return compiled(inputs).to_tuple()"


_WRITERS: dict[str, Callable[[Target, str], Iterator[str]]] = {
    "onnxruntime": _onnxruntime,
    "opencv": _opencv,
    "openvino": _openvino,
}
