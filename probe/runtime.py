"""A runtime's spec, which the entry point group `nightlap.runtimes` names.

It lies in the probe's package so that one file can hold both a spec and its adapter, and still be imported
in an environment that has no nightlap.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Needs:
    """What some releases of a runtime need, on some devices."""

    releases: str = ""
    """A version specifier, such as `<1.19`. With none, it holds for every release and for a user's build."""
    devices: tuple[str, ...] = ()
    """With none, it holds for every device."""
    cards: str = ""
    """A specifier for an NVIDIA card's compute capability, such as `<7.5`."""
    packages: tuple[str, ...] = ()
    """Requirements to install beside the runtime."""
    extras: str = ""
    """The extras of the runtime's own package, as in `cuda,cudnn`."""
    cuda: int | None = None
    """The major release of CUDA that the driver must support."""
    kernels: tuple[str, ...] = ()
    """The NVIDIA architectures that it was compiled for, as nvcc names them: `sm_80`, `compute_90`."""
    obstacle: str = ""
    """Why these releases can't run on these devices at all, as words that follow a release's name."""
    newest: str | None = None
    """The last of `releases`. A target that names no release turns to it if its own can't run here."""


@dataclass(frozen=True)
class Runtime:
    name: str
    package: str
    """Its name on the package index."""
    adapter: str
    """The module with `load(model, settings)`, which the probe imports in the runtime's environment."""
    version: str | None = None
    """The release for a target that names none. Without it, the one that is installed beside nightlap."""
    module: str | None = None
    """Its name in an `import`, where that isn't `name`."""
    devices: tuple[str, ...] = ("cpu",)
    device_packages: Mapping[str, str] = field(default_factory=dict)
    """For a device that needs another build, the package that takes the place of `package`."""
    other_builds: str = ""
    """A regular expression for the names of other packages that are this runtime, such as a nightly."""
    needs: tuple[Needs, ...] = ()
    borrows: tuple[str, ...] = ()
    """Pure-Python modules beside nightlap that the adapter imports, in whichever environment it runs."""
    workarounds: tuple[Mapping[str, object], ...] = ()
    """Options for `explain` to try against a fault, the mildest first."""
    tunable: Mapping[str, tuple[object, ...]] = field(default_factory=dict)
    """Options for `tune` to try, each with its values. The first is the runtime's default."""
    list_options: tuple[str, ...] = ()
    """The options whose one value is a list. In a suite, a list under any other is a sweep."""

    def package_for(self, device: str) -> str:
        return self.device_packages.get(device, self.package)

    def is_provided_by(self, package: str) -> bool:
        named = (
            re.sub(r"[-_.]+", "-", each).lower() for each in (self.package, *self.device_packages.values())
        )
        return package in named or re.fullmatch(self.other_builds, package) is not None
