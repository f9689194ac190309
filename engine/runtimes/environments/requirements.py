"""What must be installed for a target."""

import re
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from ...core.errors import NotMeasured
from ...core.files import sha256_of
from ...suite.target import Target
from ..environment import HOST_PACKAGES

OLD_NUMPY = "numpy<2"

# nightlap doesn't depend on these, so their locked releases stand here.
_LOCKED = {"openvino": "2026.5.1", "onnxruntime-ep-webgpu": "0.4.0"}
# Earlier releases accept NumPy 2, and then crash or fail to import.
_FIRST_FOR_NUMPY_2 = {"onnxruntime": Version("1.19"), "opencv": Version("4.10.0.84")}
_PROVIDERS = {
    "onnxruntime": r"(onnxruntime|ort-nightly)(?!-(ep-|extensions|genai|tools))(-.+)?",
    "opencv": r"opencv(-contrib)?-python(-.+)?",
    "openvino": r"openvino(-nightly)?",
    "reference": r"onnx(-weekly)?",
}


def runtime_package(target: Target) -> str:
    if target.runtime == "onnxruntime" and target.device in ("cuda", "tensorrt"):
        return "onnxruntime-gpu"
    return HOST_PACKAGES.get(target.runtime, target.runtime)


def locked_version(target: Target) -> str:
    return _LOCKED.get(target.runtime) or metadata.version(HOST_PACKAGES[target.runtime])


def provides_runtime(package: str, runtime: str) -> bool:
    return re.fullmatch(_PROVIDERS[runtime], package) is not None


def requirements_of(target: Target) -> list[str]:
    """The runtime, unless `packages` brings a build of its own, and then all that goes with it."""
    names = [package_name(package) for package in target.packages]
    wanted = [_with_checksum(package) for package in target.packages]
    if target.device == "webgpu" and (plugin := "onnxruntime-ep-webgpu") not in names:
        wanted.append(f"{plugin}=={_LOCKED[plugin]}")
    if own := [name for name in names if provides_runtime(name, target.runtime)]:
        if target.version:
            raise NotMeasured("invalid", f"Both version and packages ({own[0]}) set the runtime. Remove one.")
        return [*wanted, "numpy"]
    package = runtime_package(target)
    # The extras bring CUDA and cuDNN, so the machine needs only a driver.
    package += "[cuda,cudnn]" if package == "onnxruntime-gpu" else ""
    if target.version == "latest":
        return [package, *wanted, "numpy"]
    version = Version(target.version or locked_version(target))
    is_old = version < _FIRST_FOR_NUMPY_2.get(target.runtime, version)
    return [f"{package}=={version}", *wanted, OLD_NUMPY if is_old else "numpy"]


def can_move(requirement: str) -> bool:
    """Whether it may resolve to something else tomorrow. NumPy stays as it was first resolved."""
    if requirement in ("numpy", OLD_NUMPY):
        return False
    return not re.search(r"==[\w.+!]+$|@[0-9a-f]{40}$|#sha256=\w+$", requirement)


def package_name(requirement: str) -> str:
    """A requirement's name; for a bare path or URL, the name that its last part suggests."""
    try:
        if not requirement.endswith((".whl", ".tar.gz")) or " @ " in requirement:
            return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        pass
    last = unquote(urlsplit(requirement).path).rstrip("/").rpartition("/")[2]
    return canonicalize_name(re.split(r"-\d|\.git|@", last)[0])


def _with_checksum(package: str) -> str:
    """A wheel that is rebuilt under the same name is another package, so its content is part of its name."""
    path = Path(package)
    if not path.is_absolute():
        return package
    if not path.is_file():
        raise NotMeasured("invalid", f"packages names {package}, which is no file. Give the path of a wheel.")
    return f"{package_name(package)} @ {path.as_uri()}#sha256={sha256_of(path)}"
