"""Candidates that make a fault go away: optimisers to disable, other options, and other releases."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from packaging.version import Version

from ..core.errors import NotMeasured
from ..core.plugins import load_plugin
from ..models.prepared import ReadyBuild
from ..runtimes.environments.releases import releases
from ..runtimes.probes import shared_probe
from ..stats.bisection import boundary, minimise
from .faults import Failure, Fault

Changes = dict[str, Any]
"""Keys of a target."""


def blame_optimizers(fault: Fault) -> list[str]:
    """The fewest optimisers that must be disabled. Empty if disabling them doesn't help."""
    bad, search = fault.bad, fault.search
    fired: dict[str, bool] = {}
    search.step("listing the optimisers")
    timeout_seconds = bad.prepared.workload.timing.timeout_seconds
    with suppress(NotMeasured), shared_probe(bad.environment, timeout_seconds) as probe:
        fired = probe.optimizers(bad.prepared.model.path, bad.target)

    def fixes(names: Sequence[str]) -> bool:
        doing = f"disabling {names[0] if len(names) == 1 else f'{len(names)} optimisers'}"
        return bool(fault.is_fixed(search.candidate(bad, **disabling(bad, names)), doing))

    # With them all off a model is slower for other reasons, so for a slowdown each is only tried alone.
    is_failure = isinstance(fault, Failure)
    if not fired or (is_failure and not fixes(list(fired))):
        return []
    # Passes enable each other, so where either of two fixes it, the later one is the better suspect.
    alone = next((name for name in reversed(fired) if fired[name] and fixes([name])), None)
    return [alone] if alone else minimise(list(fired), fixes) if is_failure else []


def disabling(bad: ReadyBuild, names: Sequence[str]) -> Changes:
    options = bad.target.options
    return {"options": options | {"disabled_optimizers": [*options.get("disabled_optimizers", ()), *names]}}


def other_settings(bad: ReadyBuild, good: ReadyBuild | None) -> Iterator[Changes]:
    """The good target's settings, one at a time and then together; then those that the runtime suggests."""
    own = bad.target.options
    if good and good.target.runtime == bad.target.runtime:
        theirs = good.target.options
        differing = [key for key in own | theirs if own.get(key) != theirs.get(key)]
        for key in differing:
            rest = {name: value for name, value in own.items() if name != key}
            yield {"options": rest | ({key: theirs[key]} if key in theirs else {})}
        if len(differing) > 1:
            yield {"options": theirs}
        if good.target.threads != bad.target.threads:
            yield {"threads": good.target.threads}
    for options in load_plugin("runtime", bad.target.runtime).workarounds:
        if (changed := own | options) != own:
            yield {"options": changed}


def other_releases(fault: Fault, good: ReadyBuild | None) -> Iterator[tuple[str | None, str]]:
    """The first later release without the fault, then the last earlier one; else None, and what was tried.

    Raises `NotMeasured` if the releases can't be listed.
    """
    bad, runtime = fault.bad, fault.bad.target.runtime
    faulty = bad.environment.runtime_version

    @cache
    def is_fixed(version: str) -> bool | None:
        with suppress(NotMeasured):
            return fault.is_fixed(fault.search.candidate(bad, version=version), f"trying {runtime} {version}")
        return None

    fault.search.step("listing the releases")
    later = [each for each in releases(bad.target, oldest=faulty) if Version(each) > Version(faulty)]
    if later:
        found = boundary([faulty, *later], is_fixed)[1] if is_fixed(later[-1]) else None
        yield found, f"the newest release, {later[-1]}"
    known = good.environment.runtime_version if good and good.target.runtime == runtime else faulty
    oldest = known if Version(known) < Version(faulty) else None
    earlier = [each for each in releases(bad.target, oldest, faulty) if Version(each) < Version(faulty)][::-1]
    if earlier:
        # Steps that double reach a recent release in few installs, and an old one in few more.
        steps = sorted({min(2**power, len(earlier)) for power in range(len(earlier).bit_length() + 1)})
        reach = next((step for step in steps if is_fixed(earlier[step - 1])), None)
        found = boundary([faulty, *earlier[:reach]], is_fixed)[1] if reach else None
        yield found, f"earlier releases, back to {earlier[-1]}"
