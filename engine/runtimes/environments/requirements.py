"""What must be installed for a target."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from ....probe.runtime import Needs
from ...core.errors import NotMeasured
from ...core.files import sha256_of
from ...suite.target import Target
from ..environment import host_environment
from ..hardware import Hardware

OLD_NUMPY = "numpy<2"


def runtime_package(target: Target) -> str:
    return canonicalize_name(target.spec.package_for(target.device))


def locked_version(target: Target) -> str:
    return target.spec.version or host_environment(target.runtime).runtime_version


def runs_on_host(target: Target) -> bool:
    """Whether nightlap's own environment holds all that the target asks for."""
    spec = target.spec
    if spec.version or target.packages or target.version == "latest" or target.device in spec.device_packages:
        return False
    if any(each.devices for each in needs_of(target, target.version or locked_version(target))):
        return False
    with suppress(NotMeasured):
        return target.version is None or Version(target.version) == Version(locked_version(target))
    return False


def needs_of(target: Target, version: str | None, card: Hardware | None = None) -> list[Needs]:
    """What one release needs on the target's device; with no version, what every build needs."""
    return [
        each
        for each in target.spec.needs
        if target.device in (each.devices or target.spec.devices)
        and _within(version, each.releases)
        and _within(card.capability_text if card else None, each.cards)
    ]


def _within(version: str | None, specifier: str) -> bool:
    return not specifier or bool(version and SpecifierSet(specifier).contains(version, prereleases=True))


def requirements_of(target: Target, version: str | None, card: Hardware | None = None) -> list[str]:
    """The runtime, unless `packages` brings a build of its own, and then all that goes with it.

    With no `version` the runtime is left to the index, and so is without what single releases need.
    """
    names = [package_name(package) for package in target.packages]
    if (own := own_build(target)) and target.version:
        raise NotMeasured("invalid", f"Both version and packages ({own}) set the runtime. Remove one.")
    needs = needs_of(target, None if own else version, card)
    beside = [package for each in needs for package in each.packages]
    wanted = [_with_checksum(package) for package in target.packages]
    wanted += [package for package in beside if package == OLD_NUMPY or package_name(package) not in names]
    wanted += [] if OLD_NUMPY in wanted else ["numpy"]
    if own:
        return wanted
    extras = ",".join(each.extras for each in needs if each.extras)
    package = runtime_package(target) + (f"[{extras}]" if extras else "")
    return [f"{package}=={Version(version)}" if version else package, *wanted]


def own_build(target: Target) -> str | None:
    """The package among the target's own that is its runtime."""
    return next(filter(target.spec.is_provided_by, map(package_name, target.packages)), None)


def can_move(requirement: str, target: Target) -> bool:
    """Whether it is resolved again each day. What nightlap adds by itself stays as it was first resolved."""
    if requirement in ("numpy", OLD_NUMPY, *(name for each in target.spec.needs for name in each.packages)):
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
