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
    """The releases that it applies to, such as `<1.19`. By default every release, and a user's own build."""
    devices: tuple[str, ...] = ()
    """The devices that it applies to. By default all."""
    cards: str = ""
    """The NVIDIA compute capabilities that it applies to, such as `<7.5`. By default all."""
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
    """The last of `releases`. A target with no version falls back to it if the usual release can't run
    here."""


@dataclass(frozen=True)
class Runtime:
    name: str
    """What a target gives as its `runtime`. It must be the entry point's name."""
    package: str
    """The runtime's name on the package index."""
    adapter: str
    """The module with `load(model, settings)`, which may be the spec's own."""
    version: str | None = None
    """The release for a target that names none. Without it, such a target runs the one that is installed
    beside nightlap."""
    module: str | None = None
    """The runtime's name in an `import`, if that isn't `name`. It is imported before the load is timed."""
    devices: tuple[str, ...] = ("cpu",)
    """The devices that it runs on, by default only `cpu`. Any other is measured in the pool `gpu`. nightlap
    looks for `cuda`, `tensorrt`, `webgpu` and `opencl` before it installs anything."""
    device_packages: Mapping[str, str] = field(default_factory=dict)
    """Another package for a device, as in `{"cuda": "acme-runtime-gpu"}`."""
    other_builds: str = ""
    """A regular expression for other packages that are this runtime, such as a nightly, so that a target's
    `packages` can bring one."""
    needs: tuple[Needs, ...] = ()
    """What some releases or devices need, each as a `Needs`."""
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
