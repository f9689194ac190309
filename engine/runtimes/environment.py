"""An interpreter with a runtime installed."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

HOST_PACKAGES = {"onnxruntime": "onnxruntime", "opencv": "opencv-python-headless", "reference": "onnx"}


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


@cache
def host_environment(runtime: str = "onnxruntime") -> Environment:
    """nightlap's own interpreter.

    Only the packages that a probe imports are listed, or upgrading any other would look like a new build.
    """
    package = HOST_PACKAGES[runtime]
    packages = {name: metadata.version(name) for name in ("numpy", package)}
    return Environment(
        python=Path(sys.executable),
        python_version=platform.python_version(),
        runtime_version=packages[package],
        packages=packages,
        requirements=tuple(f"{name}=={version}" for name, version in packages.items()),
    )
