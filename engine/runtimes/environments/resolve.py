"""From a target to the environment that runs it tonight."""

import platform
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from ...core.errors import NotMeasured
from ...core.files import replacing
from ...core.home import cache_folder
from ...suite.target import Target
from ..devices import hardware_of, require_device
from ..environment import Environment, host_environment
from .inspection import inspect, try_inference
from .installer import OWN_PYTHON, InstallerError, Unsatisfiable, index_serves, pin
from .releases import missing_release, runnable_release
from .requirements import (
    OLD_NUMPY,
    can_move,
    locked_version,
    needs_of,
    own_build,
    package_name,
    requirements_of,
    runs_on_host,
    runtime_package,
)
from .store import environment_for, key_of, prune_environments

__all__ = ["prune_environments", "resolve_environment", "restore_environment"]

OLDEST_PYTHON = "3.9"

# OpenVINO runs without its telemetry client.
_NEVER_INSTALLED = ("--no-emit-package", "openvino-telemetry")


def resolve_environment(target: Target) -> Environment:
    """Ask the index again for whatever can move, such as `latest`; so call it once a run for each target."""
    require_device(target)
    if target.python:
        return _existing(target, target.python)
    card = hardware_of(target)
    version, warning = runnable_release(target, card)
    if runs_on_host(target) and not warning:
        return host_environment(target.runtime)
    try:
        found = _installed(requirements_of(target, version, card), target)
    except InstallerError as error:
        pinned = isinstance(error, Unsatisfiable) and target.version not in (None, "latest")
        reason = missing_release(target, str(target.version)) if pinned else None
        if not reason and card and not own_build(target):
            own = f'packages = ["{runtime_package(target)}=={version or locked_version(target)}"]'
            reason = f"Can't install {target.name}: {error} To use the machine's own libraries, set  {own}"
        raise NotMeasured("unavailable", reason or f"Can't install {target.name}: {error}") from error
    return replace(found, runtime=target.runtime, warnings=(*found.warnings, *filter(None, [warning])))


def restore_environment(target: Target, environment: Environment) -> Environment:
    """A stored environment, runnable again although the cache was cleared or nightlap was upgraded."""
    return replace(_restored(target, environment), runtime=target.runtime)


def _restored(target: Target, environment: Environment) -> Environment:
    with suppress(NotMeasured):
        host = host_environment(target.runtime)
        if host.packages == environment.packages:
            return host
    present = None
    if target.python:
        with suppress(NotMeasured):
            present = inspect(environment.python, target.runtime)
    if present and present.packages == environment.packages:
        return present
    name = f"{target.runtime} {environment.runtime_version}"
    if not environment.requirements:
        raise NotMeasured("unavailable", f"{name} came from no index, and {environment.python} has changed.")
    try:
        if environment.python.is_relative_to(cache_folder("environments")):
            return environment_for(environment.requirements, target)
        base = _base_for(environment, present) if target.python else OWN_PYTHON
        restored = _installed(environment.requirements, target, base)
    except InstallerError as error:
        raise NotMeasured("unavailable", f"{name} can no longer be installed: {error}") from error
    # It stands for the stored one, so the build that it runs keeps its identity.
    return replace(restored, packages=environment.packages, python_version=environment.python_version)


def _base_for(stored: Environment, present: Environment | None) -> Path:
    """An interpreter of the stored minor version. With another, a race would compare two Pythons."""
    minor = _minor(stored.python_version)
    if present and _minor(present.python_version) == minor:
        return present.python
    if _minor(platform.python_version()) == minor:
        return OWN_PYTHON
    raise NotMeasured("unavailable", f"Python {stored.python_version} is no longer at {stored.python}.")


def _existing(target: Target, python: str) -> Environment:
    if not (found := shutil.which(python)):
        raise NotMeasured("unavailable", f"There is no interpreter at {python}. Check the target's python.")
    environment = inspect(Path(found), target.runtime)
    if Version(_minor(environment.python_version)) < Version(OLDEST_PYTHON):
        reason = (
            f"{python} is Python {environment.python_version}, and a probe needs {OLDEST_PYTHON} or newer."
        )
        raise NotMeasured("unavailable", f"{reason} Give the target a version in place of its python.")
    try_inference(environment, target)
    return environment


def _minor(python_version: str) -> str:
    """A Python built from a branch calls itself `3.12.1+`, which `Version` refuses."""
    return ".".join(python_version.split(".")[:2])


def _installed(requirements: Sequence[str], target: Target, base: Path = OWN_PYTHON) -> Environment:
    """Use what these requirements resolved to last time, unless they can move and the index answers."""
    memo = cache_folder("environments") / f"{key_of(requirements, base)}.txt"
    known = memo.read_text().splitlines() if memo.exists() else []
    if known and not any(can_move(each, target) for each in requirements):
        return environment_for(known, target, base)
    try:
        environment = _resolved_afresh(requirements, target, base, last=known)
    except InstallerError as error:
        if not known or (isinstance(error, Unsatisfiable) and index_serves()):
            raise
        warning = f"{target.name} couldn't be resolved again, so its last packages were used: {error}"
        return replace(environment_for(known, target, base), warnings=(warning,))
    with replacing(memo) as draft:
        draft.touch(mode=0o600)  # A requirement's URL may hold a token.
        draft.write_text("\n".join(environment.requirements))
    prune_environments()
    return environment


def _resolved_afresh(
    requirements: Sequence[str], target: Target, base: Path, last: Sequence[str]
) -> Environment:
    pins = _pins(requirements, target, base)
    if runtime_package(target) in requirements and target.version == "latest":
        # The release is settled first, or one whose libraries don't resolve would give way to an older one.
        version = _release_in(pins, target)
        # With the index out of reach, a folder of old wheels in pip's find-links would be all that uv sees.
        if last and Version(version) < Version(_release_in(last, target)):
            raise InstallerError(f"the newest release on offer is {version}, older than last time")
        if any(each.releases for each in needs_of(target, version)):
            requirements = requirements_of(target, version, hardware_of(target))
            pins = _pins(requirements, target, base)
    try:
        return environment_for(pins, target, base)
    except NotMeasured as failure:
        # A build made against NumPy 1 often doesn't say so.
        if OLD_NUMPY not in requirements:
            # The runtime is held, or an older release that accepts NumPy 1 would pass for `latest`.
            held = [line for line in pins if line.startswith(f"{runtime_package(target)}==")]
            with suppress(NotMeasured, InstallerError):
                return environment_for(_pins([*requirements, *held, OLD_NUMPY], target, base), target, base)
        raise failure


def _release_in(pins: Sequence[str], target: Target) -> str:
    return next(line for line in pins if package_name(line) == runtime_package(target)).partition("==")[2]


def _pins(requirements: Sequence[str], target: Target, base: Path) -> list[str]:
    # `latest` means the newest release with a wheel, not hours of compiling; a git URL is built on purpose.
    wheels_only = "numpy" if target.packages and not target.version else runtime_package(target)
    return pin(requirements, "--only-binary", wheels_only, *_NEVER_INSTALLED, base=base)
