"""A target: a named runtime with a version rule, a device and options."""

import re
from typing import Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import Field

from ...probe.runtime import Runtime
from ..core.errors import UserError, suggest
from ..core.plugins import load_plugin, registered
from .errors import checked
from .settings import Table, Tolerance

DEFAULT_TARGET = "onnxruntime"


class Target(Table):
    """One point of a sweep, with its full name and absolute paths."""

    name: str = Field(min_length=1)
    """The target's name in results. By default the runtime's."""
    was: str | None = None
    """The target's former name, so that its history survives a rename."""
    runtime: str = "onnxruntime"
    """`onnxruntime`, `opencv`, `openvino`, `reference` (ONNX's reference evaluator), or a plug-in's name."""
    version: str | None = None
    """A release, or `latest`. By default the release that nightlap is locked to. See docs/environments.md."""
    device: str = "cpu"
    """`cpu`, `cuda`, `tensorrt`, `webgpu` or `opencl`, as the runtime allows. See docs/gpu.md."""
    threads: int = Field(1, ge=1, le=4096)
    """Threads for each inference."""
    options: dict[str, Any] = {}
    """The runtime's own settings. See docs/measuring.md#runtime-options."""
    provider_options: dict[str, Any] = {}
    """The execution provider's settings. See docs/gpu.md#options."""
    packages: list[str] = []
    """Requirements, wheels or git URLs to install with the runtime."""
    python: str | None = None
    """An existing interpreter to use as it is, in place of `version` and `packages`."""
    optional: bool = False
    """If true, the run doesn't fail on a machine where this target is `unavailable`."""
    tolerance: Tolerance = Tolerance()
    """How far this target's outputs may be from the reference. See docs/validation.md#setting-your-own."""
    agents: list[str] = []
    """The agents that measure this target. By default every agent in its pool, `cpu` or `gpu`."""

    @property
    def spec(self) -> Runtime:
        return runtime_spec(self.runtime)

    @property
    def pool(self) -> Literal["cpu", "gpu"]:
        return "cpu" if self.device == "cpu" else "gpu"


def runtime_spec(name: str) -> Runtime:
    spec = load_plugin("runtime", name)
    if not isinstance(spec, Runtime) or spec.name != name:
        raise UserError(
            f'The entry point {name} = "{registered("runtime")[name].value}" must name a '
            f'nightlap.probe.runtime.Runtime with name="{name}".'
        )
    return spec


def parse_target(text: str) -> Target:
    """A target from `RUNTIME[==VERSION][:DEVICE]`, named as typed."""
    where = f'The target "{text}"'
    match = re.fullmatch(r"(?P<runtime>[\w.-]+)(==(?P<version>[^:]+))?(:(?P<device>\w+))?", text)
    if not match:
        raise UserError(f"{where} isn't RUNTIME[==VERSION][:DEVICE], such as onnxruntime==1.27.0:cuda.")
    given = {key: value for key, value in match.groupdict().items() if value}
    target = checked(Target, {"name": text, **given}, where)
    check_target(target, where)
    return target


def check_target(target: Target, where: str) -> None:
    """Refuse keys that don't go together, and text that an installer could take for an option."""
    if target.runtime not in (known := registered("runtime")):
        raise UserError(
            f'{where}: runtime can\'t be "{target.runtime}". {suggest(target.runtime, known)} '
            "Any other runtime needs its plug-in installed beside nightlap."
        )
    if target.device not in (devices := target.spec.devices):
        raise UserError(
            f'{where}: {target.runtime} has no device "{target.device}". Use {" or ".join(devices)}.'
        )
    if target.python and (target.version or target.packages):
        raise UserError(
            f"{where}: python names an interpreter that is used as it is. Remove version and packages."
        )
    if target.version not in (None, "latest") and not _is_version(str(target.version)):
        raise UserError(
            f'{where}: version "{target.version}" is neither "latest" nor a release, such as "1.27.0".'
        )
    for package in target.packages:
        if not package.strip() or package.lstrip().startswith("-") or not package.isprintable():
            raise UserError(f'{where}: packages holds "{package}". Give a requirement, a wheel or a git URL.')


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True
