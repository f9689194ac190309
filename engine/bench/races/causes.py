"""Where several things changed at once, racing each by itself to find the one at fault."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from ...errors import NotMeasured
from ...records.build import Cause
from ...records.race import Race
from ..ready import ReadyBuild

Racer = Callable[[ReadyBuild, ReadyBuild], Race]

_SETTINGS = ("device", "threads", "options", "provider_options")


def race_apart(old: ReadyBuild, new: ReadyBuild, causes: Sequence[Cause], racer: Racer) -> dict[Cause, Race]:
    """A race for each cause, with all else held. One that can't run in either way is left out."""
    parts: dict[Cause, Race] = {}
    for cause in causes:
        # A new model often needs the new runtime. Then all else is held at its new value instead.
        for before, after in ((old, _mixed(old, new, cause)), (_mixed(new, old, cause), new)):
            with suppress(NotMeasured):
                parts[cause] = racer(before, after)
                break
    return parts


def main_cause(whole: Race, parts: Mapping[Cause, Race], causes: Sequence[Cause]) -> Cause:
    """The cause that moves the time furthest the way that the whole went."""
    direction = math.copysign(1, math.log(whole.ratio))
    shares = {
        cause: direction * math.log(part.ratio)
        for cause, part in parts.items()
        if (part.low > 1 if direction > 0 else part.high < 1)
    }
    unraced = [cause for cause in causes if cause not in parts]
    rest = direction * (math.log(whole.ratio) - sum(math.log(part.ratio) for part in parts.values()))
    if len(unraced) == 1:
        shares[unraced[0]] = rest
    elif unraced:
        shares["unknown"] = rest
    return max(shares, key=shares.__getitem__, default="unknown")


def _mixed(base: ReadyBuild, other: ReadyBuild, cause: Cause) -> ReadyBuild:
    """`base`, with only its model, its runtime or its settings taken from `other`."""
    if cause == "model":
        return replace(base, prepared=replace(base.prepared, model=other.prepared.model))
    if cause == "runtime":
        settings = {key: getattr(base.target, key) for key in _SETTINGS}
        return replace(base, target=other.target.model_copy(update=settings), environment=other.environment)
    settings = {key: getattr(other.target, key) for key in _SETTINGS}
    prepared = replace(base.prepared, workload=other.prepared.workload)
    return replace(base, prepared=prepared, target=base.target.model_copy(update=settings))
