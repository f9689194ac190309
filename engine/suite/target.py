"""A target: a named runtime with a version rule, a device and options."""

from typing import Any, Literal

from pydantic import Field

from .settings import Table, Tolerance

Runtime = Literal["onnxruntime", "opencv", "openvino", "reference"]
DeviceKind = Literal["cpu", "cuda", "tensorrt", "webgpu", "opencl"]


class Target(Table):
    """One point of a sweep, with its full name and absolute paths."""

    name: str = Field(min_length=1)
    was: str | None = None
    runtime: Runtime = "onnxruntime"
    version: str | None = None
    """A release or `latest`. Without it, the release that nightlap is locked to."""
    device: DeviceKind = "cpu"
    threads: int = Field(1, ge=1, le=4096)
    options: dict[str, Any] = {}
    provider_options: dict[str, Any] = {}
    packages: list[str] = []
    python: str | None = None
    """An existing interpreter, used as it is."""
    optional: bool = False
    tolerance: Tolerance = Tolerance()
    agents: list[str] = []
    """The agents that measure it. By default, all of those in its pool."""

    @property
    def pool(self) -> Literal["cpu", "gpu"]:
        return "cpu" if self.device == "cpu" else "gpu"
