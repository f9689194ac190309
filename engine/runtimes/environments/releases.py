"""Which releases of a runtime the index has for this Python, and which of them can run here.

uv has no command that lists versions, so each is found by resolving "the newest below the last". That
follows the user's index settings, and passes over releases that are yanked or have no wheel here.
"""

from contextlib import suppress

from packaging.version import Version

from ...core.errors import NotMeasured
from ...suite.target import Target
from ..hardware import Hardware
from .installer import InstallerError, Unsatisfiable, index_serves, pin
from .requirements import locked_version, needs_of, own_build, runtime_package


def releases(target: Target, oldest: str | None = None, newest: str | None = None) -> list[str]:
    """The releases from `oldest` to `newest`, both included, oldest first."""
    package = runtime_package(target)
    floor = [f">={oldest}"] if oldest else []
    ceiling = [f"<={newest}"] if newest else []
    found: list[str] = []
    try:
        while version := _release(package, ",".join(floor + ceiling)):
            found.append(version)
            ceiling = [f"<{version}"]
    except InstallerError as error:
        raise NotMeasured("unavailable", f"Can't list the releases of {package}: {error}") from error
    return found[::-1]


def runnable_release(target: Target, card: Hardware | None) -> tuple[str | None, str | None]:
    """The release to install, or None to leave it to the index; and a warning if it isn't the usual one.

    Raises `unavailable` if the target's own release can't run here, or none can.
    """
    if own_build(target):
        return None, None
    package, pinned = runtime_package(target), target.version not in (None, "latest")
    wanted = None if target.version == "latest" else target.version or locked_version(target)
    usual = wanted or _latest_if_in_doubt(target)
    if not usual or not (obstacle := _obstacle(target, usual, card)):
        return wanted, None
    known = {locked_version(target), *(each.newest for each in target.spec.needs if each.newest)}
    able = [release for release in known if not _obstacle(target, release, card)]
    best, problem = max(able, key=Version, default=None), f"{package} {usual} {obstacle}."
    if best and not pinned:
        return best, f"{problem} {target.name} runs {best}, the newest release that works here."
    own = "a build of your own with python or packages"
    fix = (
        f'Set  version = "{best}"  or give the target'
        if best
        else "No other release works here. Give the target"
    )
    raise NotMeasured("unavailable", f"{problem} {fix} {own}.")


def _obstacle(target: Target, version: str, card: Hardware | None) -> str | None:
    found = (each.obstacle or (card.lack(each) if card else None) for each in needs_of(target, version, card))
    return next(filter(None, found), None)


def _latest_if_in_doubt(target: Target) -> str | None:
    """The index is asked only where some releases give way to others."""
    if not any(
        each.newest and target.device in (each.devices or [target.device]) for each in target.spec.needs
    ):
        return None
    with suppress(InstallerError):
        if latest := _release(runtime_package(target), ""):
            return latest
    return locked_version(target)


def missing_release(target: Target, version: str) -> str | None:
    """If the index has no such release, a sentence that names the nearest that it has."""
    package = runtime_package(target)
    with suppress(InstallerError):
        if not _release(package, f"=={version}") and index_serves():
            nearest = _release(package, f"<{version}"), _release(package, f">{version}", "lowest-direct")
            if offer := " and ".join(filter(None, nearest)):
                return (
                    f"{package} has no release {version} for this Python and platform. The nearest: {offer}."
                )
    return None


def _release(package: str, specifier: str, resolution: str = "highest") -> str | None:
    options = ("--no-deps", "--only-binary", package, "--prerelease", "disallow", "--resolution", resolution)
    try:
        return pin([package + specifier], *options)[0].partition("==")[2]
    except Unsatisfiable:
        return None
