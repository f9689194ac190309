"""Which releases of a runtime the index has for this Python.

uv has no command that lists versions, so each is found by resolving "the newest below the last". That
follows the user's index settings, and passes over releases that are yanked or have no wheel here.
"""

from contextlib import suppress

from ...core.errors import NotMeasured
from ...suite.target import Target
from .installer import InstallerError, Unsatisfiable, pin
from .requirements import runtime_package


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


def missing_release(target: Target, version: str) -> str | None:
    """If the index has no such release, a sentence that names the nearest that it has."""
    package = runtime_package(target)
    with suppress(InstallerError):
        if not _release(package, f"=={version}"):
            nearest = _release(package, f"<{version}"), _release(package, f">{version}", "lowest-direct")
            if offer := " and ".join(filter(None, nearest)):
                return (
                    f"{package} has no release {version} for this Python and platform. The nearest: {offer}."
                )
    return None


def index_serves() -> bool:
    """To uv, a proxy that refuses every request is an index with no packages. Any real one has NumPy."""
    with suppress(InstallerError):
        return _release("numpy", "") is not None
    return False


def _release(package: str, specifier: str, resolution: str = "highest") -> str | None:
    options = ("--no-deps", "--only-binary", package, "--prerelease", "disallow", "--resolution", resolution)
    try:
        return pin([package + specifier], *options)[0].partition("==")[2]
    except Unsatisfiable:
        return None
