"""`nightlap doctor`: what can run here, why the rest can't, and what makes this machine noisy."""

from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ..engine.core.statuses import EXIT_FAILED, EXIT_OK
from ..engine.core.version import __version__
from .options import HomeOption, JsonOption

if TYPE_CHECKING:
    from ..engine.core.records.machine import Machine
    from ..engine.diagnosis.noise_sources import NoiseSource
    from ..engine.diagnosis.readiness import Folder, Readiness

_STYLES = {"ready": "green", "installable": "green", "unavailable": "yellow", "failed": "red"}
_OUTCOMES = {True: ("passed", "green"), False: ("failed", "red"), None: ("unchecked", "yellow")}


def command(
    *,
    target: Annotated[tuple[str, ...], Parameter(show_default=False)] = (),
    json: JsonOption = False,
    home: HomeOption = None,
) -> int:
    """Say what can run here, why the rest can't, and what makes this machine noisy.

    Parameters
    ----------
    target
        Install and try only this RUNTIME[==VERSION][:DEVICE], and fail if it can't run. A device's numerics,
        placement and synchronisation are checked, and a short race is run on it. Repeatable.
    """
    from ..engine.core.home import Home
    from ..engine.diagnosis.noise_sources import noise_sources
    from ..engine.diagnosis.readiness import every_target, readiness, storage
    from ..engine.measure.machine import describe_machine
    from ..engine.suite.target import parse_target
    from .render.output import print_json

    asked = [parse_target(text) for text in target]
    machine, folders, noise = describe_machine(), storage(Home.locate(home)), noise_sources()
    targets = [readiness(each, install=bool(asked)) for each in asked or every_target()]
    if json:
        print_json(
            {
                "version": __version__,
                "machine": machine,
                "folders": [vars(folder) for folder in folders],
                "targets": [vars(each) | {"checks": [vars(c) for c in each.checks]} for each in targets],
                "noise": [vars(source) for source in noise],
            }
        )
    else:
        _print_machine(machine, folders)
        _print_targets(targets)
        _print_noise(noise)
    needed = targets if asked else targets[:1]
    sound = all(each.state == "ready" for each in needed) and all(folder.writable for folder in folders)
    return EXIT_OK if sound else EXIT_FAILED


def _print_machine(machine: "Machine", folders: list["Folder"]) -> None:
    from .render.output import out

    out.print(f"nightlap {__version__} on {machine.host}", style="bold")
    out.print(f"  {machine.processor}, {machine.cores} cores, {machine.memory_mb / 1024:.1f} GB of memory")
    out.print(f"  {machine.system}, kernel {machine.kernel}")
    for folder in folders:
        fix = f"can't be written to: set NIGHTLAP_{folder.name.upper()} to a folder that can"
        state = f"{folder.free_mb / 1024:,.1f} GB free" if folder.writable else fix
        out.print(f"  {folder.name}: {folder.path} ({state})")


def _print_targets(targets: list["Readiness"]) -> None:
    from rich.text import Text

    from .render.output import out, table

    listing = table("target", "state", "detail")
    for each in targets:
        device = f"{each.device.name}{' (software adapter)' * each.device.software}" if each.device else ""
        checks = each.checks if len(each.checks) > 1 else ()
        reason = None if checks and each.state == "failed" else each.reason
        detail = "; ".join(filter(None, (each.runtime_version, device, reason)))
        listing.add_row(each.target, Text(each.state, _STYLES[each.state]), detail)
        for check in checks:
            listing.add_row(f"  {check.name}", Text(*_OUTCOMES[check.passed]), check.detail)
    out.print()
    out.print(listing)


def _print_noise(noise: list["NoiseSource"]) -> None:
    from .render.output import out

    out.print("\nWhat makes times vary here" if noise else "\nNo source of noise was found.", style="bold")
    for source in noise:
        out.print(f"  {source.detail}")
        out.print(f"    {source.mend}", style="dim")
