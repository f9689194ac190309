"""The specs of the runtimes that come with nightlap. pyproject.toml registers them."""

from ...probe.runtime import Needs, Runtime

_NVIDIA = ("cuda", "tensorrt")

ONNXRUNTIME = Runtime(
    name="onnxruntime",
    package="onnxruntime",
    adapter="nightlap.probe.ort.adapter",
    devices=("cpu", *_NVIDIA, "webgpu"),
    device_packages=dict.fromkeys(_NVIDIA, "onnxruntime-gpu"),
    other_builds=r"(onnxruntime|ort-nightly)(?!-(ep-|extensions|genai|tools))(-.+)?",
    needs=(
        # Such releases accept NumPy 2, and then crash or fail to import.
        Needs("<1.19", packages=("numpy<2",)),
        Needs(devices=("webgpu",), packages=("onnxruntime-ep-webgpu==0.4.0",)),
        Needs(">=1.21", _NVIDIA, extras="cuda,cudnn"),
    ),
    workarounds=(
        {"enable_mem_pattern": False},
        {"enable_mem_reuse": False},
        {"enable_cpu_mem_arena": False},
        {"session.disable_prepacking": True},
        {"session.set_denormal_as_zero": True},
        *({"graph_optimization_level": level} for level in ("extended", "basic", "disable")),
    ),
)

OPENCV = Runtime(
    name="opencv",
    package="opencv-python-headless",
    adapter="nightlap.probe.opencv",
    module="cv2",
    devices=("cpu", "cuda", "opencl"),
    other_builds=r"opencv(-contrib)?-python(-.+)?",
    needs=(Needs("<4.10.0.84", packages=("numpy<2",)),),
    workarounds=(
        {"winograd": False},
        {"fusion": False},
        *({"engine": engine} for engine in ("classic", "new", "opencv", "ort")),
    ),
)

OPENVINO = Runtime(
    name="openvino",
    package="openvino",
    adapter="nightlap.probe.openvino",
    version="2026.5.1",
    other_builds="openvino-nightly",
    workarounds=(
        {"precision": "float32"},
        {"dynamic_quantization_group_size": 0},
        {"snippets_mode": "DISABLE"},
        {"execution_mode_hint": "ACCURACY"},
    ),
)

REFERENCE = Runtime(
    name="reference",
    package="onnx",
    adapter="nightlap.probe.reference",
    module="onnx",
    other_builds="onnx-weekly",
    borrows=("threadpoolctl",),
)
