"""Comparing two builds on request: both are validated on the same inputs, then raced."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ...core.errors import NotMeasured, UserError
from ...core.home import Home
from ...core.records.base import Record
from ...core.records.race import Race
from ...core.statuses import TIMED, Status
from ...models.prepare import prepare, prepare_on_inputs
from ...models.prepared import Prepared, ReadyBuild
from ...runtimes.environments.resolve import resolve_environment
from ...runtimes.probes import close_shared_probes
from ...suite.suite import Series
from ...suite.target import Target
from ...suite.workload import Workload
from ...validation.validate import validate
from .race import NO_EXTRA_EFFORT, Effort, OnProgress, race


class Entrant(Record):
    """How one side fared in validation."""

    workload: str
    target: str
    status: Status
    reason: str | None = None
    warnings: list[str] = []


@dataclass(frozen=True)
class Comparison:
    old: Entrant
    new: Entrant
    race: Race | None
    """None unless both sides may be timed."""

    @property
    def labels(self) -> tuple[str, str]:
        """Each side's name, with only what tells it from the other."""
        old, new = self.old, self.new
        if old.target == new.target:
            return old.workload, new.workload
        if old.workload == new.workload:
            return old.target, new.target
        return f"{old.workload} on {old.target}", f"{new.workload} on {new.target}"

    def problems(self, quote: Callable[[str], str]) -> list[str]:
        sides = zip(self.labels, (self.old, self.new), strict=True)
        lines = [
            f"{quote(name)}: {side.status}. {quote(side.reason or '')}"
            for name, side in sides
            if side.status != "ok"
        ]
        return list(dict.fromkeys(lines))


def compare(
    old: Series,
    new: Series,
    home: Home,
    *,
    min_change: float,
    budget_seconds: float,
    effort: Effort = NO_EXTRA_EFFORT,
    listener: OnProgress = lambda doing: None,
) -> Comparison:
    """Raises `NotMeasured` if a model or its inputs can't be prepared, or a side dies in the race."""
    listener("preparing the inputs")
    first = prepare(old[0])
    second = first if new[0] == old[0] else _on_same_inputs(new[0], first)
    old_entrant, old_ready = _enter(first, old[1], home, listener)
    new_entrant, new_ready = _enter(second, new[1], home, listener)
    if old_ready is None or new_ready is None:
        return Comparison(old_entrant, new_entrant, None)
    close_shared_probes()
    result = race(
        old_ready,
        new_ready,
        min_change=min_change,
        budget_seconds=budget_seconds,
        effort=effort,
        listener=listener,
    )
    return Comparison(old_entrant, new_entrant, result)


def _on_same_inputs(workload: Workload, first: Prepared) -> Prepared:
    """The new side on the old side's inputs, unless its name would then promise what wasn't raced."""
    old = first.workload
    if workload.callers != old.callers:
        raise UserError(
            f"A race times one caller, so it can't tell {old.name} from {workload.name}. Use bench for that."
        )
    shared, own = prepare_on_inputs(workload, first), None
    if workload.generate or workload.dims or workload.outputs or shared.model.data_set_folders:
        with suppress(NotMeasured):
            own = prepare(workload)
    resized = own is not None and _shapes(own) != _shapes(shared) and (workload.generate or workload.dims)
    if resized or workload.inputs not in ({}, old.inputs):
        raise UserError(
            f"A race needs the same inputs, and {old.name} and {workload.name} set different ones. "
            "Give both the same, or use bench."
        )
    # Its own expected outputs hold only for its own inputs.
    return own if own and own.timed_inputs == shared.timed_inputs else shared


def _shapes(prepared: Prepared) -> list[list[int] | None]:
    return [tensor.shape for tensor in prepared.inputs]


def _enter(
    prepared: Prepared, target: Target, home: Home, listener: OnProgress
) -> tuple[Entrant, ReadyBuild | None]:
    workload = prepared.workload.name
    listener(f"validating {workload} on {target.name}")
    try:
        ready = ReadyBuild(prepared, target, resolve_environment(target))
    except NotMeasured as error:
        return Entrant(workload=workload, target=target.name, status=error.status, reason=error.reason), None
    validated = validate(ready, home, diagnose=True)
    entrant = Entrant(
        workload=workload,
        target=target.name,
        status=validated.status,
        reason=validated.reason,
        warnings=list(dict.fromkeys([*prepared.warnings, *ready.environment.warnings, *validated.warnings])),
    )
    return entrant, ready if validated.status in TIMED else None
