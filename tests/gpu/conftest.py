from support.nvidia import card, cuda, cuda_libraries, nvml_libraries  # noqa: F401
from support.webgpu import webgpu  # noqa: F401
