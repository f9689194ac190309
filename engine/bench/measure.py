"""The steps of one measurement, and a whole suite's with no Prefect."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from ..errors import NotMeasured
from ..home import Home
from ..records.base import new_id
from ..records.measurement import Measurement
from ..redaction import redact
from ..statuses import TIMED
from ..suite.suite import Suite
from ..suite.target import Target
from ..suite.workload import Workload
from .builds import Builds
from .host_lock import host_lock
from .listener import Listener
from .machine import describe_machine
from .ready import ReadyBuild
from .timing import time_build
from .validation import Judgement, validate


@dataclass(frozen=True)
class Label:
    """What all of a run's measurements have in common."""

    run_id: str
    agent: str
    ad_hoc: bool = False


def not_measured(label: Label, workload: Workload, target: Target, error: NotMeasured) -> Measurement:
    return Measurement(**_identity(label, workload, target), status=error.status, reason=redact(error.reason))


def measure(label: Label, ready: ReadyBuild, judgement: Judgement, timed: bool = True) -> Measurement:
    """Record a judgement and, unless it forbids that, time and profile the build."""
    prepared = ready.prepared
    judged = Measurement(
        **_identity(label, prepared.workload, ready.target),
        status=judgement.status,
        reason=judgement.reason,
        warnings=list(dict.fromkeys([*ready.environment.warnings, *judgement.warnings])),
        build=ready.build,
        device=judgement.device,
        placement=judgement.placement,
        inputs=list(prepared.inputs),
        outputs=list(judgement.outputs),
        validation=judgement.validation,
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
        label = Label(run_id, agent or target.pool, suite.ad_hoc)
        listener.begin(workload.name, target.name)
        try:
            ready = builds.ready(workload, target)
        except NotMeasured as error:
            measurement = not_measured(label, workload, target, error)
        else:
            with host_lock(listener.step) if timed else nullcontext():
                listener.step("validating")
                judgement = validate(ready, home, diagnose=diagnose, run_id=run_id)
                if timed and judgement.status in TIMED:
                    listener.step("timing")
                measurement = measure(label, ready, judgement, timed)
        listener.end(measurement)
        yield measurement


def _identity(label: Label, workload: Workload, target: Target) -> dict[str, Any]:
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
