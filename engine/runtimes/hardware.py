"""Whether a build of CUDA code can run on a card and its driver."""

import platform
from dataclasses import dataclass

from ...probe.runtime import Needs

_FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}
"""A driver runs every minor release of the major CUDA release that it supports."""


@dataclass(frozen=True)
class Hardware:
    """What NVML tells before anything is installed. What it won't tell stands in no release's way."""

    name: str
    driver: str
    cuda: int | None
    """The newest major release of CUDA that the driver supports."""
    capability: tuple[int, int] | None

    @property
    def capability_text(self) -> str | None:
        return "{}.{}".format(*self.capability) if self.capability else None

    def lack(self, needs: Needs) -> str | None:
        """What keeps a build with these needs from running, to follow its name in a sentence."""
        # The specs list the kernels of the x86-64 wheels.
        if needs.kernels and self.capability and platform.machine() == "x86_64":
            card = self.capability
            if not any(_runs_on(kernel, card) for kernel in needs.kernels):
                return f"has no kernels for {self.name} (compute capability {self.capability_text})"
        if needs.cuda and self.cuda and self.cuda < needs.cuda:
            wanted = (
                f"driver {first} or newer" if (first := _FIRST_DRIVERS.get(needs.cuda)) else "a newer driver"
            )
            return f"needs NVIDIA's {wanted} for CUDA {needs.cuda}, and this machine has {self.driver}"
        return None


def _runs_on(kernel: str, card: tuple[int, int]) -> bool:
    """Machine code runs within its major capability, and PTX on all later cards; with an `a`, on one only."""
    kind, _, number = kernel.partition("_")
    built = divmod(int(number.removesuffix("a")), 10)
    if number.endswith("a"):
        return built == card
    return built <= card and (kind == "compute" or built[0] == card[0])
