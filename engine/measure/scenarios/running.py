"""Validating, measuring and racing the scenarios of a build. Nothing here names one."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import median
from time import monotonic
from typing import Any

from ....probe.scenarios import whereabouts
from ...core.errors import DISK_FULL, NotMeasured, UserError
from ...core.plugins import load_plugin, registered
from ...core.records.measurement import Measurement
from ...core.records.metrics import Metric, MetricChange, Reading
from ...core.records.timing import Statistics
from ...core.statuses import TIMED
from ...models.prepared import ModelFile, ReadyBuild
from ...runtimes.probes import Probe, shared_probe
from ...stats.ratios import FEWEST_PAIRS, is_suspected, looks_worse, metric_change, readings_ratio
from ...stats.summary import median_interval
from ...suite.scenarios import scenario_settings
from ...validation.validate import ValidationResult
from ..host_lock import host_lock
from ..machine import shared_cores
from .scenario import Scenario

_DEFAULT_SECONDS, _LONGEST_DEFAULT_SECONDS = 40, 900
"""For a pair that takes a second. The limit grows with the root of that cost, as that of latency does."""
_LONGEST_UNASKED_SECONDS = 40
_LONG_RUN_MS = 100
"""In a race, one run this long is warm-up enough. More would take the time of further pairs."""
_PAIRS_FOR_A_VERDICT = 3
_PAIRS_FOR_A_SUSPICION = 6

Yielded = dict[str, list[Reading]]
"""What one process yielded, by the metric's name."""


@dataclass
class RacedScenarios:
    changes: dict[str, MetricChange] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """What the new side's scenarios warned of, which may leave a `same` worth little."""
    unraced: list[str] = field(default_factory=list)


def scenarios_of(
    ready: ReadyBuild, warn: Callable[[str], None] = lambda warning: None
) -> dict[str, Scenario[Any]]:
    """By key: those that the workload asks for, and those that suit it unasked."""
    given, found = ready.prepared.workload.scenarios, {}
    for key in registered("scenario"):
        if key not in given:
            # A broken plug-in troubles only the workloads that ask for it.
            try:
                with suppress(UserError), _plugin_errors(key):
                    if (kind := load_plugin("scenario", key)).suits(ready.prepared):
                        found[key] = kind(ready, scenario_settings(key, True), asked=False)
            except NotMeasured as error:
                warn(_left_out(key, error))
        elif given[key] is not False:
            try:
                with _plugin_errors(key):
                    found[key] = load_plugin("scenario", key)(ready, scenario_settings(key, given[key]))
            except NotMeasured as error:
                raise _failure(key, error) from error
    return found


def with_parts(ready: ReadyBuild) -> ReadyBuild:
    """`ready`, with the further models that its scenarios run."""
    parts = dict[str, ModelFile]()
    for key, scenario in scenarios_of(ready).items():
        # Validation will say what is amiss.
        with suppress(NotMeasured), _plugin_errors(key):
            parts |= scenario.parts()
    return replace(ready, prepared=replace(ready.prepared, model=replace(ready.prepared.model, parts=parts)))


def scenario_metrics(ready: ReadyBuild) -> dict[str, Metric]:
    return {metric.name: metric for scenario in scenarios_of(ready).values() for metric in scenario.metrics}


def validate_scenarios(ready: ReadyBuild, validated: ValidationResult) -> ValidationResult:
    """`validated`, with what the scenarios' own checks found. Never raises `NotMeasured`."""
    if validated.status not in TIMED or validated.validation is None:
        return validated
    warnings, passed = list(validated.warnings), []
    try:
        scenarios = scenarios_of(ready, warnings.append)
    except NotMeasured as error:
        return replace(validated, **vars(error))
    for key, scenario in scenarios.items():
        try:
            with (
                _plugin_errors(key),
                shared_probe(ready.environment, scenario.workload.timing.timeout_seconds) as probe,
            ):
                _load(ready, probe)
                scenario.validate(probe)
        except NotMeasured as error:
            if scenario.asked or error.status == "mismatch":
                return replace(validated, **vars(_failure(key, error)))
            warnings.append(_left_out(key, error))
        else:
            passed.append(key)
            warnings += scenario.warnings
    validation = validated.validation.model_copy(update={"scenarios": passed})
    return replace(validated, validation=validation, warnings=warnings)


def measure_scenarios(
    ready: ReadyBuild, timed: Measurement, listener: Callable[[str], None] = lambda doing: None
) -> Measurement:
    """`timed`, with the readings of the scenarios that passed their checks. Never raises `NotMeasured`."""
    passed = timed.validation.scenarios if timed.validation else []
    readings, warnings = list(timed.readings), list(timed.warnings)
    for key, scenario in scenarios_of(ready).items():
        if scenario.metrics and key in passed:
            listener(f"measuring {key}")
            wanted = min(scenario.workload.timing.processes, scenario.most_processes)
            try:
                with host_lock(listener), _plugin_errors(key):
                    processes = [_alone(scenario) for _ in range(wanted)]
            except NotMeasured as error:
                if scenario.asked:
                    untimed: dict[str, Any] = {"statistics": None, "processes": [], "operators": []}
                    return timed.model_copy(update=vars(_failure(key, error)) | untimed)
                warnings.append(_left_out(key, error))
                continue
            readings += [_over_processes(processes, name) for name in processes[0]]
            warnings += scenario.warnings
    statistics = timed.statistics and _with_columns(timed.statistics, ready, readings)
    update = {"readings": readings, "statistics": statistics, "warnings": list(dict.fromkeys(warnings))}
    return timed.model_copy(update=update)


def race_scenarios(
    old: ReadyBuild,
    new: ReadyBuild,
    *,
    min_change: float,
    limit_seconds: float | None,
    comparisons: int = 1,
    only: Collection[str] | None = None,
    listener: Callable[[str], None] = lambda doing: None,
) -> RacedScenarios:
    """Race each scenario that both builds have, for `limit_seconds`.

    Raises `NotMeasured` if the new side fails one that was asked for. Other failures cost only that scenario.
    With no limit, it follows what a pair costs. With `only`, the metrics of those names alone are raced.
    """
    after, raced = scenarios_of(new), RacedScenarios()
    for key, before in scenarios_of(old).items():
        names = [metric.name for metric in before.metrics if only is None or metric.name in only]
        if not names or new.prepared.workload.scenarios.get(key) is False:
            continue
        listener(f"racing {key}")
        with host_lock(listener):
            try:
                if key not in after:
                    raise NotMeasured("invalid", "The new model doesn't suit it.")
                with _plugin_errors(key):
                    changes, lost = _race(before, after[key], names, min_change, limit_seconds, comparisons)
                raced.changes |= changes
                raced.warnings += after[key].warnings
                if lost:
                    raced.unraced.append(key)
                    raced.warnings.append(
                        f"{key} couldn't be raced in full. Only the old side gave {', '.join(lost)}."
                    )
            except NotMeasured as error:
                if key in after and after[key].asked and not _runs(key, after[key]):
                    raise _failure(key, error) from error
                # Validation has said why one that nobody asked for is left out, if neither side can run it.
                if before.asked or _runs(key, before):
                    raced.unraced.append(key)
                    raced.warnings.append(f"{key} couldn't be raced. {error.reason}")
    return raced


def _runs(key: str, scenario: Scenario[Any]) -> bool:
    with suppress(NotMeasured), _plugin_errors(key):
        return bool(_alone(scenario))
    return False


def _race(
    old: Scenario[Any],
    new: Scenario[Any],
    names: Sequence[str],
    min_change: float,
    limit_seconds: float | None,
    comparisons: int,
) -> tuple[dict[str, MetricChange], list[str]]:
    """Each metric's change, and the names of those that the old side gave and the new one didn't."""
    began, values, given = monotonic(), dict[Metric, list[list[list[float]]]](), set[str]()
    for pairs in count(1):
        # Each pair would say the same again, with its own figures.
        new.warnings.clear()
        before, after = _pair(old, new) if pairs % 2 else _pair(new, old)[::-1]
        given.update(before)
        for name in (name for name in names if name in before and name in after):
            both = [[reading.value for reading in side[name]] for side in (before, after)]
            values.setdefault(after[name][0].metric, []).append(both)
        if pairs < FEWEST_PAIRS:
            continue
        changes = {
            metric.name: _change(metric, each, min_change, comparisons)
            for metric, each in values.items()
            if len(each) >= FEWEST_PAIRS
        }
        undecided = [change for change in changes.values() if change.verdict == "inconclusive"]
        suspicious = any(pairs < _pairs_owed(change, min_change) for change in undecided)
        pair_seconds = (monotonic() - began) / pairs
        has_time = pair_seconds * (pairs + 1) <= (limit_seconds or _default_seconds(new, pair_seconds))
        if not (suspicious or (has_time and (undecided or pairs < _PAIRS_FOR_A_VERDICT))):
            break
    return changes, [name for name in names if name in given and name not in changes]


def _pairs_owed(undecided: MetricChange, min_change: float) -> int:
    """While a metric seems to have moved, a race goes past its budget, up to this many pairs."""
    if looks_worse(undecided, min_change):
        return _PAIRS_FOR_A_SUSPICION
    return _PAIRS_FOR_A_VERDICT if is_suspected(undecided, min_change) else 0


def _default_seconds(scenario: Scenario[Any], pair_seconds: float) -> float:
    longest = _LONGEST_DEFAULT_SECONDS if scenario.asked else _LONGEST_UNASKED_SECONDS
    return min(_DEFAULT_SECONDS * math.sqrt(pair_seconds), longest)


def _change(
    metric: Metric, pairs: Sequence[Sequence[Sequence[float]]], min_change: float, comparisons: int
) -> MetricChange:
    """From each pair's old and new values. Those taken side by side met the machine in the same state."""
    old, new = ([median(pair[side]) for pair in pairs] for side in (0, 1))
    has_ratios = metric.compare == "ratio" and all(min(side) > 0 for pair in pairs for side in pair)
    ratios = [readings_ratio(*pair) for pair in pairs] if has_ratios else []
    return metric_change(metric, old, new, min_change=min_change, comparisons=comparisons, ratios=ratios)


def _alone(scenario: Scenario[Any]) -> Yielded:
    with Probe(scenario.ready.environment, scenario.workload.timing.timeout_seconds) as probe:
        _load(scenario.ready, probe)
        probe.time(1 + scenario.workload.timing.warmup)
        return _by_name([reading for turn in scenario.measure(probe) for reading in turn])


def _pair(*sides: Scenario[Any]) -> list[Yielded]:
    try:
        return _in_turns(*sides)
    except NotMeasured:
        if any(side.ready.target.device == "cpu" for side in sides):
            raise
    # The card may have room for only one model, or take only one process.
    # Readings that weren't taken in turns can't be lined up, so each side gives one.
    return [{name: [_middle(each)] for name, each in _alone(side).items()} for side in sides]


def _in_turns(*sides: Scenario[Any]) -> list[Yielded]:
    """Both sides in fresh processes on the same cores: A B, then B A, which cancels a steady drift."""
    cores, readings = shared_cores(*(side.ready.target for side in sides)), [list[Reading]() for _ in sides]
    with ExitStack() as stack:
        probes = [
            stack.enter_context(Probe(side.ready.environment, side.workload.timing.timeout_seconds))
            for side in sides
        ]
        # These loads aren't timed, so they run at once.
        for side, probe in zip(sides, probes, strict=True):
            probe.begin_loading(side.ready.prepared.model.path, side.ready.target, racing=True)
        for side, probe in zip(sides, probes, strict=True):
            probe.await_loading()
            _feed(side.ready, probe)
            if cores and not side.concurrent:
                probe.pin(cores)
            if probe.time(1)[0] < _LONG_RUN_MS and side.workload.timing.warmup:
                probe.time(side.workload.timing.warmup)
        going = [(side.measure(p), own) for side, p, own in zip(sides, probes, readings, strict=True)]
        while going:
            turns = [(lane, next(lane[0], None)) for lane in going]
            for (_, own), turn in turns:
                own.extend(turn or ())
            going = [lane for lane, turn in reversed(turns) if turn is not None]
    return [_by_name(own) for own in readings]


def _load(ready: ReadyBuild, probe: Probe) -> None:
    probe.load(ready.prepared.model.path, ready.target)
    _feed(ready, probe)


def _feed(ready: ReadyBuild, probe: Probe) -> None:
    probe.feed(ready.prepared.timed_inputs, ready.prepared.workload.chunk_rows)


def _by_name(readings: Sequence[Reading]) -> Yielded:
    """A scenario that measured nothing must fail, or its series would look well with nothing watched."""
    if not readings:
        raise NotMeasured("crashed", "It yielded no reading.")
    found: Yielded = {}
    for reading in readings:
        if not math.isfinite(reading.value):
            raise NotMeasured("crashed", f"Its {reading.metric.name} came out as {reading.value}.")
        found.setdefault(reading.metric.name, []).append(reading)
    return found


def _over_processes(processes: Sequence[Yielded], name: str) -> Reading:
    """The median process's reading. With several, the interval is over them: the process is the sample."""
    each = [_middle(process[name]) for process in processes if name in process]
    values = [reading.value for reading in each]
    if len(each) == 1:
        return each[0]
    low, high = median_interval(values, logarithmic=each[0].metric.compare == "ratio" and min(values) > 0)
    return _middle(each).model_copy(update={"low": low, "high": high})


def _middle(readings: Sequence[Reading]) -> Reading:
    ordered = sorted(readings, key=lambda reading: reading.value)
    return ordered[len(ordered) // 2].model_copy(update={"value": median(each.value for each in ordered)})


def _with_columns(statistics: Statistics, ready: ReadyBuild, readings: Sequence[Reading]) -> Statistics:
    """A setting or a metric that has a column of its own name fills it."""
    known: Mapping[str, Any] = ready.prepared.workload.scenarios | {r.metric.name: r.value for r in readings}
    empty = [name for name, value in statistics if value is None]
    return statistics.model_copy(update={name: known[name] for name in empty if known.get(name)})


@contextmanager
def _plugin_errors(key: str) -> Iterator[None]:
    """An error in an outside plug-in's code is its scenario's failure, and no fault in nightlap."""
    try:
        yield
    except (NotMeasured, UserError):
        raise
    except Exception as error:
        module = registered("scenario")[key].module
        package = module.partition(".")[0]
        where = whereabouts(error, lambda frame: frame.f_globals.get("__name__", "").split(".")[0] == package)
        if not where or module.startswith(str(__package__)) or getattr(error, "errno", None) in DISK_FULL:
            raise
        raise NotMeasured("crashed", f"{str(error) or 'It failed'}{where}.") from error


def _failure(key: str, error: NotMeasured) -> NotMeasured:
    # The runtime has just run this model, so a refusal now is a failure and not a missing feature.
    return NotMeasured("crashed" if error.status == "unsupported" else error.status, f"{key}: {error.reason}")


def _left_out(key: str, error: NotMeasured) -> str:
    return f"{key} was left out. {error.reason} To stop trying it, set  {key} = false  in the suite."
