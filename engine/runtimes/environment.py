"""An interpreter with a runtime installed."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata
from pathlib import Path

from ..core.errors import NotMeasured
from ..suite.target import runtime_spec


@dataclass(frozen=True)
class Environment:
    python: Path
    python_version: str
    runtime_version: str
    packages: Mapping[str, str]
    """Exact versions by name. For a wheel or a git URL: the version, ` @ `, and where it came from."""
    requirements: tuple[str, ...] = ()
    """What makes the same environment again. It may hold credentials, so it stays on the agent."""
    warnings: tuple[str, ...] = ()
    runtime: str | None = field(default=None, compare=False)
    """What it was resolved for, which a probe can start to import before it is given a target."""


@cache
def host_environment(runtime: str = "onnxruntime") -> Environment:
    """nightlap's own interpreter.

    Only the packages that a probe imports are listed, or upgrading any other would look like a new build.
    """
    package = runtime_spec(runtime).package
    try:
        packages = {name: metadata.version(name) for name in ("numpy", package)}
    except metadata.PackageNotFoundError:
        reason = f"{package} isn't installed beside nightlap. Install it, or give the target a version."
        raise NotMeasured("unavailable", reason) from None
    return Environment(
        python=Path(sys.executable),
        python_version=platform.python_version(),
        runtime_version=packages[package],
        packages=packages,
        requirements=tuple(f"{name}=={version}" for name, version in packages.items()),
        runtime=runtime,
    )
