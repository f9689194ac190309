"""The specs of the runtimes that come with nightlap. pyproject.toml registers them."""

from ...probe.runtime import Needs, Runtime

_NVIDIA = ("cuda", "tensorrt")


def _build(releases: str, newest: str | None, cuda: int, kernels: str) -> Needs:
    return Needs(releases, _NVIDIA, cuda=cuda, kernels=tuple(kernels.split()), newest=newest)


# Read from the libraries that each wheel's CUDA provider links, and from the headers of its kernels.
_CUDA_BUILDS = (
    # Of releases still to come it is known only that CUDA 13 compiles for nothing before Turing.
    _build(">=1.33", None, 13, "compute_75"),
    _build(">=1.29,<1.33", None, 13, "sm_75 sm_80 sm_90a sm_120a"),
    _build(">=1.27,<1.29", "1.28.0", 13, "sm_75 sm_80 sm_90a sm_100a compute_120"),
    _build(">=1.21,<1.27,!=1.23.0", "1.26.0", 12, "sm_60 sm_70 sm_80 compute_90"),
    _build("==1.23.0", None, 12, "sm_60 sm_70 sm_80 sm_90a"),
    _build(">=1.19,<1.21", "1.20.2", 12, "compute_52"),
    _build("<1.19", "1.18.1", 11, "compute_52"),
)
_PARTS = ("cublas", "cuda-nvrtc", "cuda-runtime", "cufft", "curand")
_CUDA_LIBRARIES = (
    Needs(">=1.21,!=1.27.*", _NVIDIA, extras="cuda,cudnn"),
    # Its extras name packages that NVIDIA never filled: with CUDA 13, these lost their suffix.
    Needs(
        "==1.27.*",
        _NVIDIA,
        packages=(
            *(f"nvidia-{part}~=13.0" for part in ("cublas", "cuda-nvrtc", "cuda-runtime")),
            *("nvidia-cufft~=12.0", "nvidia-curand~=10.0", "nvidia-cudnn-cu13~=9.0"),
        ),
    ),
    Needs(
        ">=1.19,<1.21", _NVIDIA, packages=(*(f"nvidia-{p}-cu12" for p in _PARTS), "nvidia-cudnn-cu12~=9.0")
    ),
    Needs("<1.19", _NVIDIA, packages=(*(f"nvidia-{p}-cu11" for p in _PARTS), "nvidia-cudnn-cu11~=8.9")),
    # cuDNN 9.11 dropped Maxwell, Pascal and Volta.
    Needs(">=1.19,<1.27", _NVIDIA, cards="<7.5", packages=("nvidia-cudnn-cu12<9.11",)),
    # The provider links TensorRT 10, and the newest on the index is 11.
    Needs(">=1.27", ("tensorrt",), packages=("tensorrt-cu13-libs~=10.13",)),
    Needs(">=1.19,<1.27", ("tensorrt",), packages=("tensorrt-cu12-libs~=10.9",)),
    Needs("<1.19", ("tensorrt",), obstacle="needs a TensorRT for CUDA 11, which nightlap doesn't install"),
    Needs(
        ">=1.19", ("tensorrt",), cards="<7.5", obstacle="needs a TensorRT that runs on no card before Turing"
    ),
)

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
        *_CUDA_BUILDS,
        *_CUDA_LIBRARIES,
    ),
    workarounds=(
        {"enable_mem_pattern": False},
        {"enable_mem_reuse": False},
        {"enable_cpu_mem_arena": False},
        {"session.disable_prepacking": True},
        {"session.set_denormal_as_zero": True},
        *({"graph_optimization_level": level} for level in ("extended", "basic", "disable")),
    ),
    tunable={
        "graph_optimization_level": ("all", "extended", "basic"),
        "session.intra_op.allow_spinning": (True, False),
        "enable_cpu_mem_arena": (True, False),
        "enable_mem_pattern": (True, False),
        "session.disable_prepacking": (False, True),
        "session.set_denormal_as_zero": (False, True),
    },
    list_options=("disabled_optimizers", "custom_op_libraries"),
)

OPENCV = Runtime(
    name="opencv",
    package="opencv-python-headless",
    adapter="nightlap.probe.opencv",
    module="cv2",
    devices=("cpu", "cuda", "opencl"),
    other_builds=r"opencv(-contrib)?-python(-.+)?",
    needs=(
        Needs("<4.10.0.84", packages=("numpy<2",)),
        Needs(">=5", ("opencl",), obstacle="has an engine that ignores OpenCL"),
        Needs("<5", ("opencl",), newest="4.14.0.94"),
    ),
    workarounds=(
        {"winograd": False},
        {"fusion": False},
        *({"engine": engine} for engine in ("classic", "new", "opencv", "ort")),
    ),
    tunable={"winograd": (True, False)},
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
    tunable={"precision": ("float32", "bfloat16"), "performance_hint": ("LATENCY", "THROUGHPUT")},
)

REFERENCE = Runtime(
    name="reference",
    package="onnx",
    adapter="nightlap.probe.reference",
    module="onnx",
    other_builds="onnx-weekly",
    borrows=("threadpoolctl",),
)
