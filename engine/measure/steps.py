"""The steps of one measurement."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.base import new_id
from ..core.records.measurement import Measurement
from ..core.statuses import TIMED
from ..core.text import redact
from ..models.prepare import prepare
from ..models.prepared import Prepared, Progress, ReadyBuild
from ..runtimes.environment import Environment
from ..runtimes.environments.resolve import resolve_environment
from ..suite.suite import Suite
from ..suite.target import Target
from ..suite.workload import Workload
from ..validation.validate import ValidationResult, validate
from .host_lock import host_lock
from .listener import Listener
from .machine import describe_machine
from .timing import time_build


class Builds:
    """Resolves each target once, and prepares a workload once for all its targets. Failures are kept too."""

    def __init__(
        self,
        listener: Listener,
        resolve: Callable[[Target], Environment] = resolve_environment,
        prepare: Callable[[Workload, Progress], Prepared] = prepare,
    ) -> None:
        self._listener, self._resolve, self._prepare = listener, resolve, prepare
        self._environments: dict[str, Environment | NotMeasured] = {}
        self._latest: tuple[Workload, Prepared | NotMeasured] | None = None

    def ready(self, workload: Workload, target: Target) -> ReadyBuild:
        # The environment comes first, so that nothing is downloaded for a device that isn't here.
        if isinstance(environment := self._environment(target), NotMeasured):
            raise NotMeasured(environment.status, environment.reason)
        if isinstance(prepared := self._prepared(workload), NotMeasured):
            raise NotMeasured(prepared.status, prepared.reason)
        return ReadyBuild(prepared, target, environment)

    def _environment(self, target: Target) -> Environment | NotMeasured:
        if target.name not in self._environments:
            self._listener.step("resolving the environment")
            try:
                self._environments[target.name] = self._resolve(target)
            except NotMeasured as error:
                self._environments[target.name] = error
        return self._environments[target.name]

    def _prepared(self, workload: Workload) -> Prepared | NotMeasured:
        if self._latest is None or self._latest[0] != workload:
            self._listener.step("preparing the model")
            try:
                self._latest = workload, self._prepare(workload, self._listener.download)
            except NotMeasured as error:
                self._latest = workload, error
        return self._latest[1]


@dataclass(frozen=True)
class RunContext:
    """What all of a run's measurements have in common."""

    run_id: str
    agent: str
    ad_hoc: bool = False


def not_measured(label: RunContext, workload: Workload, target: Target, error: NotMeasured) -> Measurement:
    return Measurement(**_identity(label, workload, target), status=error.status, reason=redact(error.reason))


def measure(
    label: RunContext, ready: ReadyBuild, validated: ValidationResult, timed: bool = True
) -> Measurement:
    """Record a validated and, unless it forbids that, time and profile the build."""
    prepared = ready.prepared
    judged = Measurement(
        **_identity(label, prepared.workload, ready.target),
        status=validated.status,
        reason=validated.reason,
        warnings=list(dict.fromkeys([*ready.environment.warnings, *validated.warnings])),
        build=ready.build,
        device=validated.device,
        placement=validated.placement,
        inputs=list(prepared.inputs),
        outputs=list(validated.outputs),
        validation=validated.validation,
    )
    if not timed or judged.status not in TIMED:
        return judged
    try:
        found = time_build(ready)
    except NotMeasured as error:
        # The runtime has just run this model, so a refusal now is a failure and not a missing feature.
        status = "crashed" if error.status == "unsupported" else error.status
        return judged.model_copy(update={"status": status, "reason": f"Timing failed. {error.reason}"})
    return judged.model_copy(update={**vars(found), "warnings": judged.warnings + found.warnings})


def measure_suite(
    suite: Suite,
    home: Home,
    agent: str | None,
    *,
    timed: bool = True,
    diagnose: bool = False,
    listener: Listener | None = None,
) -> Iterator[Measurement]:
    """Each workload on each target. With no `agent`, a measurement is named after its target's pool."""
    listener = listener or Listener()
    run_id, builds = new_id(), Builds(listener)
    for workload, target in suite.pairs():
        label = RunContext(run_id, agent or target.pool, suite.ad_hoc)
        listener.begin(workload.name, target.name)
        try:
            ready = builds.ready(workload, target)
        except NotMeasured as error:
            measurement = not_measured(label, workload, target, error)
        else:
            with host_lock(listener.step) if timed else nullcontext():
                listener.step("validating")
                validated = validate(ready, home, diagnose=diagnose, run_id=run_id)
                if timed and validated.status in TIMED:
                    listener.step("timing")
                measurement = measure(label, ready, validated, timed)
        listener.end(measurement)
        yield measurement


def _identity(label: RunContext, workload: Workload, target: Target) -> dict[str, Any]:
    return {
        "run_id": label.run_id,
        "agent": label.agent,
        "ad_hoc": label.ad_hoc,
        "workload": workload.name,
        "target": target.name,
        "optional": target.optional,
        "params": workload.named_params,
        "machine": describe_machine(),
    }
