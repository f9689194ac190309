"""Candidates that make a fault go away: optimisers to disable, other options, and other releases."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import onnx
import onnx.parser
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

_HARMLESS = '<ir_version: 7, opset_import: ["": 13]> harmless (float[1] x) => (float[1] y) { y = Relu(x) }'


def blame_optimizers(fault: Fault) -> list[str]:
    """The fewest optimisers that must be disabled. Empty if disabling them doesn't help."""
    bad, search = fault.bad, fault.search
    search.step("listing the optimisers")
    fired = _optimizers(bad, bad.prepared.model.path)

    def fixes(names: Sequence[str]) -> bool:
        doing = f"disabling {names[0] if len(names) == 1 else f'{len(names)} optimisers'}"
        return bool(fault.is_fixed(search.candidate(bad, **disabling(bad, names)), doing))

    # With them all off a model is slower for other reasons, so for a slowdown each is only tried alone.
    is_failure = isinstance(fault, Failure)
    if isinstance(fault, Failure) and fault.symptom.status != "mismatch":
        # An optimiser that raises or crashes ends the list before its own name.
        unreached = [name for name in _all_optimizers(bad) if name not in fired]
        if unreached and fixes(unreached):
            return minimise(unreached, fixes)
        fired |= dict.fromkeys(unreached, False)
    if not fired or (is_failure and not fixes(list(fired))):
        return []
    # Passes enable each other, so where either of two fixes it, the later one is the better suspect.
    alone = next((name for name in reversed(fired) if fired[name] and fixes([name])), None)
    return [alone] if alone else minimise(list(fired), fixes) if is_failure else []


def _optimizers(ready: ReadyBuild, model: Path) -> dict[str, bool]:
    timeout_seconds = ready.prepared.workload.timing.timeout_seconds
    with suppress(NotMeasured), shared_probe(ready.environment, timeout_seconds) as probe:
        return probe.optimizers(model, ready.target)
    return {}


def _all_optimizers(ready: ReadyBuild) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
        path = Path(folder, "harmless.onnx")
        onnx.save(onnx.parser.parse_model(_HARMLESS), path)
        return list(_optimizers(ready, path))


def changed_options(bad: ReadyBuild, changes: Changes) -> list[str]:
    own = bad.target.options
    other = changes.get("options", own)
    return [key for key in own | other if own.get(key) != other.get(key)] + [*changes.keys() - {"options"}]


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
        unjudged = " (it couldn't be judged)" * (is_fixed(later[-1]) is None)
        yield found, f"the newest release, {later[-1]}{unjudged}"
    known = good.environment.runtime_version if good and good.target.runtime == runtime else faulty
    oldest = known if Version(known) < Version(faulty) else None
    earlier = [each for each in releases(bad.target, oldest, faulty) if Version(each) < Version(faulty)][::-1]
    if earlier:
        # Steps that double reach a recent release in few installs, and an old one in few more.
        steps = sorted({min(2**power, len(earlier)) for power in range(len(earlier).bit_length() + 1)})
        reach = next((step for step in steps if is_fixed(earlier[step - 1])), None)
        found = boundary([faulty, *earlier[:reach]], is_fixed)[1] if reach else None
        yield found, f"earlier releases, back to {earlier[-1]}"
