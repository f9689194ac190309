"""A suite's tables other than its workloads and targets."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import BaseModel, ConfigDict, Field

from ..core.errors import UserError, suggest
from ..core.records.run import HISTORY_CHANGE

LARGEST_REL_L2 = 0.3
"""No tolerance that nightlap fits to a quantised model goes beyond this relative L2 error."""


class Table(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, defer_build=True, ser_json_inf_nan="strings"
    )


class Timing(Table):
    runs: int = Field(100, ge=1, le=10_000_000)
    """The fewest timed runs, over all processes. Timing ends when this and `min_seconds` are both met."""
    warmup: int = Field(10, ge=0, le=1_000_000)
    """Untimed runs in each process, after its first run."""
    min_seconds: float = Field(1.0, ge=0, le=86_400)
    """The shortest time spent in timed runs, over all processes."""
    processes: int = Field(5, ge=1, le=1000)
    """How many fresh processes time the model. There are never more than `runs`."""
    top_n: int = Field(5, ge=1)
    """How many of the fastest runs `fastest_mean_ms` averages."""
    timeout_seconds: float = Field(300, gt=0, le=604_800)
    """How long one load or one run may take before the status is `timeout`."""
    profile: bool = True
    """Whether to time each operator too, in a separate pass."""


class Tolerance(Table):
    """What is left out is chosen to fit the output's type."""

    rtol: float | None = Field(None, ge=0)
    """The relative tolerance of each element."""
    atol: float | None = Field(None, ge=0)
    """The absolute tolerance of each element."""
    rel_l2: float | None = Field(None, ge=0)
    """A limit on the relative L2 error of the whole tensor, in place of `rtol` and `atol`."""


class Schedule(Table):
    cron: str = "0 2 * * *"
    """When a deployed suite runs, as a five-field cron line. A series that misses its time becomes
    `stale`."""
    timezone: str = "UTC"
    """The time zone of `cron`, such as `Europe/Berlin`."""


class Deadlines(Table):
    fetch_seconds: float = Field(3600, gt=0, le=31_536_000)
    """How long it may take to install one target, or to download and prepare one model."""
    wait_seconds: float = Field(7200, gt=0, le=31_536_000)
    """How long a measurement waits for its host or agent to be free."""
    night_seconds: float = Field(72_000, gt=0, le=31_536_000)
    """How long a whole run may take. The series that are left get the status `timeout`.

    The default leaves a daily schedule's next night free to start.
    """
    explain_seconds: float = Field(600, ge=0, le=86_400)
    """How long an agent may spend explaining a night's new faults: see docs/explain.md. 0 turns that off."""


class Detection(Table):
    min_change: float = Field(0.02, gt=0, lt=1)
    """The smallest change that a race reports, as a fraction."""
    history_change: float = Field(HISTORY_CHANGE, gt=0, lt=1)
    """The smallest shift in a series' history that opens a finding, as a fraction."""
    race_seconds: float | None = Field(None, gt=0, le=86_400)
    """The time limit of one race. By default it follows the model's cost. See docs/races.md."""


class Alerts(Table):
    urls: list[str] = Field([], repr=False)
    """Where alerts go, as Apprise URLs. See docs/alerts.md."""
    report_url: str | None = None
    """The dashboard's address, for the links in each alert. By default the one that `up` serves."""
    heartbeat_url: str | None = Field(None, repr=False)
    """A monitor to ping after each check, so that you hear if nightlap itself stops."""


class Exclusion(Table):
    """Patterns. A workload and a target that both match aren't measured together."""

    workload: str = "*"
    """A pattern for the names of workloads."""
    target: str = "*"
    """A pattern for the names of targets."""


def time_zone(name: str, where: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f'{where}: timezone "{name}" is unknown. {suggest(name, available_timezones())}'
        ) from None
