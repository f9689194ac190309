"""What the gate expects. Each check is a query over the tables of rows.sql, and expectations of its rows.

An expectation's `description` is filled in from a row that fails it. Great Expectations passes a range or
an order over nulls, so each check that needs a value also says that it isn't null.
"""

# Great Expectations documents these names but doesn't mark them as exported.
# mypy: disable-error-code="attr-defined"

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, get_args

import great_expectations.expectations as gxe
from great_expectations.expectations.expectation import Expectation
from pydantic import Field, ValidationError

from ...engine.core.errors import suggest
from ...engine.core.home import Home
from ...engine.core.statuses import Status
from ...engine.core.text import decode
from ...engine.suite.settings import Table
from ..storage.connection import literal, naive_utc

# No record says that a run has ended, so one that sent something this recently may still be going.
STILL_RUNNING = timedelta(hours=1)
NOISY_NIGHTS = 3
_LATENCIES = ("min_ms", "median_ms", "p95_ms", "p99_ms", "max_ms")
_FAULTS = ("stale", "broken", "over_budget")
_EXCLUDE = "To leave the run out:  nightlap exclude {run_id}{home}"


class GateLimits(Table):
    """What `gate.toml` in the home may change."""

    min_runs: int = Field(3, ge=1)
    """The fewest timed runs that a measurement may have.

    Three is the fewest whose median ignores one outlier.
    """
    max_noise: float = Field(0.5, gt=0, allow_inf_nan=False)
    """The highest `noise` that a series may keep having.

    Identical processes on a shared VM differ by 5-15%, so this is far above ordinary noise.
    """


def read_limits(home: Home) -> tuple[GateLimits, list[str]]:
    """The limits, and warnings. A mistake in the file mustn't keep a night from being stored."""
    path = home.root / "gate.toml"
    try:
        return GateLimits.model_validate(tomllib.loads(decode(path.read_bytes()))), []
    except FileNotFoundError:
        return GateLimits(), []
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        unknown = f'there is no key "{key}". {suggest(key, GateLimits.model_fields)}'
        problem = f"{key}: {first['msg']}." if key in GateLimits.model_fields else unknown
    except (OSError, ValueError, RecursionError) as error:
        problem = f"{error}."
    return GateLimits(), [f"{path} was ignored, and the default limits apply: {problem}"]


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    query: str
    expectations: list[Expectation]
    fix: str
    tolerated: str | None = None
    """A query for the series that would fail it, had a user not accepted or dismissed their findings."""


def gate_checks(limits: GateLimits, now: datetime, night_problems: Mapping[str, str]) -> list[Check]:
    return [
        _has_measurements(),
        _nights(night_problems),
        _completeness(now),
        _no_open("freshness", "stale", "Every scheduled series was measured when it was due."),
        _uniqueness(),
        _required_values(),
        _positive_statistics(),
        _ordered_statistics(),
        _enough_samples(limits),
        _noise(limits),
        _correct_outputs(),
        _no_open("still_running", "broken", "Every series that used to run still does."),
        _no_open("within_budget", "over_budget", "No workload is over its latency budget."),
        _no_open("same_answers", "answers_changed", "No change of answers is open."),
        _no_open("no_open_regression", "regression", "No regression is open."),
    ]


def _has_measurements() -> Check:
    return Check(
        "has_measurements",
        "The warehouse holds measurements.",
        "SELECT measurement_id FROM measurements LIMIT 1",
        [gxe.ExpectTableRowCountToBeBetween(min_value=1, description="it is empty")],
        "Add some with `nightlap run` or `nightlap import`, or give the right --home.",
    )


def _nights(problems: Mapping[str, str]) -> Check:
    return Check(
        "nights",
        "Each deployed agent's latest night began when it was due, and ran to its end.",
        f"""SELECT key AS series, value ->> '$' AS problem FROM json_each({literal(json.dumps(problems))})""",
        [gxe.ExpectColumnValuesToBeNull(column="problem", description="{problem}")],
        "This passes again once the agent's series have been measured.",
    )


def _completeness(now: datetime) -> Check:
    return Check(
        "completeness",
        "Each suite's latest run has a result for every series that it set out to measure.",
        f"""FROM planned WHERE NOT optional AND NOT {_triaged("planned", "stale")}
            AND last_heard_at < {literal(naive_utc(now - STILL_RUNNING))}""",
        [_present("measured_at", "its run ended with no result for it")],
        f"Run the suite again. {_EXCLUDE}",
    )


def _uniqueness() -> Check:
    return Check(
        "uniqueness",
        "No measurement is stored twice.",
        # Outside history may give only a date, so two of its rows can share a moment.
        """SELECT *, CASE WHEN imported THEN measurement_id ELSE measured_at::VARCHAR END AS moment
           FROM recent""",
        [
            gxe.ExpectColumnValuesToBeUnique(
                column="measurement_id", description="{measurement_id} is there twice"
            ),
            gxe.ExpectCompoundColumnsToBeUnique(
                column_list=["workload", "target", "agent", "moment"],
                description="it has two measurements at {measured_at}",
            ),
        ],
        "Delete any bundle that was copied and edited, then run `nightlap rebuild{home}`.",
    )


def _required_values() -> Check:
    keys = ("measurement_id", "measured_at", "workload", "target", "agent", "status")
    return Check(
        "required_values",
        "Every measurement has its names, time and status, and metrics if and only if it was timed.",
        """SELECT *, CASE WHEN timed THEN coalesce(median_ms, nullif(metric_count, 0)) ELSE 0 END AS figure,
           CASE WHEN NOT timed AND NOT imported THEN median_ms END AS untimed_ms FROM recent""",
        [
            *(_present(key, f"it has no {key}") for key in keys),
            gxe.ExpectColumnValuesToBeInSet(
                column="status", value_set=list(get_args(Status)), description="{status} isn't a status"
            ),
            _present("figure", "it is {status} but has no median_ms, nor any other metric"),
            gxe.ExpectColumnValuesToBeNull(
                column="untimed_ms", description="it is {status} but has a latency"
            ),
        ],
        _EXCLUDE,
    )


def _positive_statistics() -> Check:
    return Check(
        "positive_statistics",
        "Metrics are finite, latencies are above zero, and load time and memory aren't negative.",
        "FROM recent WHERE timed",
        [
            *(_finite(column, strict_min=True) for column in (*_LATENCIES, "mean_ms")),
            *(_finite(column, strict_min=False) for column in ("load_ms", "peak_memory_mb")),
            gxe.ExpectColumnValuesToBeNull(
                column="not_finite", description="{not_finite} isn't a finite number"
            ),
        ],
        _EXCLUDE,
    )


def _ordered_statistics() -> Check:
    # An import may lack the percentiles, which would leave the median and the maximum uncompared.
    pairs = [*pairwise(_LATENCIES), ("median_ms", "max_ms"), ("median_low_ms", "median_high_ms")]
    return Check(
        "ordered_statistics",
        "The minimum, median, p95, p99 and maximum are in that order.",
        "FROM recent WHERE timed",
        [
            gxe.ExpectColumnPairValuesAToBeGreaterThanB(
                column_A=high,
                column_B=low,
                or_equal=True,
                ignore_row_if="either_value_is_missing",
                description=f"{low} ({{{low}:g}}) is above {high} ({{{high}:g}})",
            )
            for low, high in pairs
        ],
        _EXCLUDE,
    )


def _enough_samples(limits: GateLimits) -> Check:
    return Check(
        "enough_samples",
        f"Each series' latest timing has at least {limits.min_runs} runs. Imported summaries are exempt.",
        "SELECT series, least(coalesce(runs, 0), coalesce(sample_count, 0)) AS kept FROM latest "
        "WHERE timed AND median_ms IS NOT NULL",
        [_between("kept", "its timed runs number {kept}", min_value=limits.min_runs)],
        "Raise `runs` under [timing] in the suite, or lower min_runs in the home's gate.toml.",
    )


def _noise(limits: GateLimits) -> Check:
    return Check(
        "noise",
        f"No series' processes disagreed by over {limits.max_noise:.0%} in each of its last "
        f"{NOISY_NIGHTS} measurements.",
        f"""SELECT series, min(noise) AS noise FROM recent SEMI JOIN latest USING (workload, target, agent)
            WHERE age <= {NOISY_NIGHTS} GROUP BY series HAVING count(noise) = {NOISY_NIGHTS}""",
        [_between("noise", "its processes disagree by {noise:.0%} or more", max_value=limits.max_noise)],
        "Run `nightlap doctor` on the agent, or raise max_noise in the home's gate.toml.",
    )


def _correct_outputs() -> Check:
    return Check(
        "correct_outputs",
        "No series gives wrong outputs, but for those that were accepted or dismissed.",
        f"""SELECT series, status, reason FROM latest WHERE NOT {_triaged("latest", "wrong_output")}
            UNION ALL SELECT series_name(workload, target, agent), 'mismatch', detail FROM findings
            WHERE kind = 'wrong_output' AND state = 'open'""",
        [_never("status", "mismatch", "{reason}")],
        "`nightlap findings{home}` has the command that names the node, and what you can accept or dismiss.",
        f"SELECT series FROM latest WHERE status = 'mismatch' AND {_triaged('latest', 'wrong_output')}",
    )


def _no_open(name: str, kind: str, description: str) -> Check:
    return Check(
        name,
        description,
        f"""SELECT series_name(workload, target, agent) AS series, id, state FROM findings
            WHERE kind = {literal(kind)}""",
        [_never("state", "open", "finding {id} is open")],
        "Fix it, or accept or dismiss it:  nightlap findings accept {id}{home}",
        # An accepted change of level is the new normal, and a fault that is over has recovered.
        None
        if kind not in _FAULTS
        else f"""SELECT series_name(workload, target, agent) FROM findings
            SEMI JOIN stored.watched USING (workload, target, agent)
            WHERE kind = {literal(kind)} AND state = 'accepted'""",
    )


def _triaged(table: str, kind: str) -> str:
    """SQL that is true for a series whose latest finding of this kind was accepted or dismissed."""
    return f"""coalesce((
        SELECT arg_max(state, since) IN ('accepted', 'dismissed') FROM findings AS f
        WHERE kind = {literal(kind)} AND f.workload = {table}.workload AND f.target = {table}.target
            AND f.agent = {table}.agent
    ), false)"""


def _present(column: str, problem: str) -> Expectation:
    return gxe.ExpectColumnValuesToNotBeNull(column=column, description=problem)


def _never(column: str, value: str, problem: str) -> Expectation:
    return gxe.ExpectColumnValuesToNotBeInSet(column=column, value_set=[value], description=problem)


def _between(column: str, problem: str, **bounds: Any) -> Expectation:
    return gxe.ExpectColumnValuesToBeBetween(column=column, description=problem, **bounds)


def _finite(column: str, *, strict_min: bool) -> Expectation:
    return _between(
        column, f"{column} is {{{column}:g}}", min_value=0, strict_min=strict_min, max_value=1e300
    )
