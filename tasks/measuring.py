"""The tasks of the flow `nightly`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_table_artifact
from prefect.client.schemas.objects import State

from ..engine.core.bundles import Bundle, in_progress, write_bundle
from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.measurement import Measurement
from ..engine.core.statuses import EXIT_OK, TIMED
from ..engine.measure.listener import Listener
from ..engine.measure.steps import Pipeline, lost_race
from ..engine.models.prepared import ReadyBuild
from ..engine.runtimes.probes import close_shared_probes
from ..engine.suite.suite import Series, Suite
from ..engine.validation.validate import ValidationResult
from .agents import Agent, agent_key
from .flow_runs import run_id_of, this_deployment, this_run
from .local_run import local_run
from .states import final_state, step
from .suite_parameter import SuiteParameter, suite_of_run
from .transport.sending import send

Patterns = list[str] | str | None

_SERIES = "{build.prepared.workload.name} on {build.target.name}"
# Together these keep an artifact under a megabyte.
_MOST_ROWS = 2000
_MOST_REASON_CHARACTERS = 200


def _problem(outcome: ValidationResult | Measurement) -> str | None:
    if outcome.status not in (*TIMED, "unsupported"):
        return f"{outcome.status}: {outcome.reason}"
    return lost_race(outcome) if isinstance(outcome, Measurement) else None


@step("fetch {series[0].name} for {series[1].name}")
def fetch(night: Pipeline, series: Series) -> ReadyBuild:
    return night.fetch(series)


@step(f"validate {_SERIES}", problem=_problem)
def validate(night: Pipeline, build: ReadyBuild) -> ValidationResult:
    return night.validate(build)


@step(f"benchmark {_SERIES}", problem=_problem)
def benchmark(night: Pipeline, build: ReadyBuild, validation: ValidationResult) -> Measurement:
    return night.benchmark(build, validation)


@step(f"save {_SERIES}")
def save(night: Pipeline, build: ReadyBuild, result: Measurement) -> None:
    night.save(build, result)


def choose(suite: SuiteParameter, workloads: Patterns, targets: Patterns) -> Suite:
    """The part of the suite that the run's parameters ask for."""
    local = local_run.get()
    return (local.suite if local else suite_of_run(suite)).narrow(_listed(workloads), _listed(targets))


def _listed(patterns: Patterns) -> list[str]:
    return [patterns] if isinstance(patterns, str) and patterns else list(patterns or [])


@contextmanager
def night_of(suite: Suite, name: str, pool: str | None) -> Iterator[Pipeline]:
    """One agent's part of the suite. What it sets out to do is stored first, and all is sent at the end."""
    _refuse_another_agent(name, pool)
    local, plan = local_run.get(), suite.pairs(name, pool)
    if not plan and suite.chosen is not None:
        raise UserError(f"What was asked for belongs to other agents than {name}.")
    agent = Agent(name, local.home if local else Home.locate())
    run = suite.new_run(name, pool).model_copy(update={"id": run_id_of(this_run())})
    store = partial(_store, agent, to_send=not local)
    night = Pipeline(suite, plan, agent.home, name, local.listener if local else _Log(), run.id, store)
    # An agent that has measured before must still say that it expects nothing, or its series go stale.
    if not plan and not agent.outbox.exists():
        yield night
        return
    with agent.at_work(night.listener.step, suite.deadlines.wait_seconds):
        try:
            with in_progress(agent.home, run.id):
                store(run)
                yield night
        finally:
            close_shared_probes()
        if local:
            local.nights.append(night.results)
        else:
            send(agent)
    show_results(name, night.results.measurements)


def _refuse_another_agent(name: str, pool: str | None) -> None:
    """A run measures on the machine that serves its queue, whatever name its parameters give."""
    if (deployment := this_deployment()) is None:
        return
    own = {"agent": "cpu", "pool": "cpu"} | deployment.parameters
    queue = this_run().work_queue_name
    if (name, pool) != (own["agent"], own["pool"]) or queue not in (None, deployment.work_queue_name):
        raise UserError(
            f'This run went to the queue "{queue}", so its times aren\'t those of the agent "{name}" in the '
            f"pool {pool}. Start nightly/{name}, and leave its agent, pool and queue as they are."
        )


def _store(agent: Agent, bundle: Bundle, *, to_send: bool) -> None:
    if to_send:
        agent.post(bundle)
    write_bundle(agent.home, bundle)


class _Log(Listener):
    """The tasks show the progress. Only a wait is worth a line."""

    def step(self, doing: str) -> None:
        if doing.startswith("waiting"):
            get_run_logger().info(doing)


def state_of(night: Pipeline) -> State[Any]:
    if not night.plan:
        return final_state(f"{night.suite.name} has nothing for {night.agent} to measure.")
    counts = Counter(each.status for each in night.results.measurements)
    summary = f"Measurements: {', '.join(f'{n} {status}' for status, n in counts.most_common())}."
    if night.results.exit_status == EXIT_OK:
        return final_state(summary)
    problems = [
        f"{each.workload} on {each.target}: {problem}"
        for each in night.results.measurements
        if not (each.optional and each.status == "unavailable") and (problem := _problem(each))
    ]
    return final_state(summary, problems or ["No target could run any workload."])


@step("show the results")
def show_results(agent: str, measurements: Sequence[Measurement]) -> None:
    failures_first = sorted(measurements, key=lambda measurement: measurement.status in TIMED)
    rows = [_row(measurement) for measurement in failures_first[:_MOST_ROWS]]
    description = f"Agent {agent}: {len(rows)} of {len(measurements)} measurements, failures first."
    # Prefect's client has already tried for a minute when it raises. The results are stored either way.
    with suppress(httpx.HTTPError):
        create_table_artifact(rows, key=f"results-{agent_key(agent)}", description=description)


def _row(measurement: Measurement) -> dict[str, Any]:
    statistics, build = measurement.statistics, measurement.build
    race = measurement.baseline_race.race if measurement.baseline_race else None
    return {
        "workload": measurement.workload,
        "target": measurement.target,
        "status": measurement.status,
        "median_ms": statistics and float(f"{statistics.median_ms:.4g}"),
        "p95_ms": statistics and float(f"{statistics.p95_ms:.4g}"),
        "runtime_version": build and build.runtime_version,
        "new_build": " and ".join(measurement.answers.new_build) if measurement.answers else "",
        "race": race and f"{race.verdict}, {race.ratio:.3f}x",
        "reason": measurement.reason and measurement.reason[:_MOST_REASON_CHARACTERS],
    }
