"""Which targets can run on this machine, and why the rest can't."""

import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from ..core.errors import NotMeasured, UserError
from ..core.home import Home, cache_folder
from ..core.plugins import registered
from ..core.records.machine import Device
from ..runtimes.devices import hardware_of, require_device
from ..runtimes.environments.releases import runnable_release
from ..runtimes.environments.requirements import runs_on_host
from ..runtimes.environments.resolve import resolve_environment
from ..suite.target import DEFAULT_TARGET, Target, runtime_spec
from .acceptance import Acceptance, AcceptanceCheck


@dataclass(frozen=True)
class Readiness:
    target: str
    state: Literal["ready", "installable", "unavailable", "failed"]
    """`ready` has just passed its checks; `installable` has its device, and wasn't tried."""
    runtime_version: str | None = None
    device: Device | None = None
    reason: str | None = None
    checks: tuple[AcceptanceCheck, ...] = ()


@dataclass(frozen=True)
class Folder:
    name: str
    path: Path
    writable: bool
    free_mb: int


def storage(home: Home) -> list[Folder]:
    """The home isn't made for this, so one that is missing is judged by the folder that would hold it."""
    found = []
    for name, path in (("home", home.root), ("cache", cache_folder(""))):
        present = next(each for each in (path, *path.parents) if each.exists())
        writable = present.is_dir() and os.access(present, os.W_OK)
        found.append(Folder(name, path, writable, shutil.disk_usage(present).free // 2**20))
    return found


def every_target() -> list[Target]:
    """The default one first."""
    return [
        Target(name=runtime if device == "cpu" else f"{runtime}:{device}", runtime=runtime, device=device)
        for runtime in sorted(registered("runtime"), key=lambda name: (name != DEFAULT_TARGET, name))
        for device in _devices(runtime)
    ]


def _devices(runtime: str) -> tuple[str, ...]:
    try:
        return runtime_spec(runtime).devices
    except UserError:
        # A broken plug-in still gets its row, which says what is wrong.
        return ("cpu",)


def readiness(target: Target, install: bool) -> Readiness:
    """Check a small model's answer. With `install`, download what is needed and test a device in full."""
    try:
        device = require_device(target)
        if not install and not runs_on_host(target):
            warning = runnable_release(target, hardware_of(target))[1]
            advice = f"Installed on first use. To try it now: nightlap doctor --target {target.name}"
            reason = " ".join(filter(None, (warning, advice)))
            return Readiness(target.name, "installable", device=device, reason=reason)
        return _try(target, device, full=install and target.device != "cpu")
    except (NotMeasured, UserError) as error:
        return Readiness(target.name, "unavailable", reason=str(error))


def _try(target: Target, device: Device | None, full: bool) -> Readiness:
    environment = resolve_environment(target)
    with tempfile.TemporaryDirectory() as folder:
        test = Acceptance(target, environment, Path(folder))
        checks = tuple(test.checks(full))
    found = Readiness(target.name, "ready", environment.runtime_version, test.device or device, checks=checks)
    if (last := checks[-1]).passed is False:
        return replace(found, state="failed", reason=f"The {last.name} failed: {last.detail}")
    return replace(found, reason=" ".join(environment.warnings) or None)
