from support.webgpu import webgpu  # noqa: F401
