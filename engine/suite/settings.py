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
    """The fewest timed runs, over all processes."""
    warmup: int = Field(10, ge=0, le=1_000_000)
    """Untimed runs in each process."""
    min_seconds: float = Field(1.0, ge=0, le=86_400)
    """The shortest time spent in timed runs, over all processes."""
    processes: int = Field(5, ge=1, le=1000)
    top_n: int = Field(5, ge=1)
    timeout_seconds: float = Field(300, gt=0, le=604_800)
    """How long a process may take over one step (a load, a run) before it counts as hung."""
    profile: bool = True


class Tolerance(Table):
    """What is left out is chosen to fit the output's type."""

    rtol: float | None = Field(None, ge=0)
    atol: float | None = Field(None, ge=0)
    rel_l2: float | None = Field(None, ge=0)
    """A limit on the relative L2 error of the whole tensor, in place of a test of each element."""


class Schedule(Table):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"


class Deadlines(Table):
    fetch_seconds: float = Field(3600, gt=0, le=31_536_000)
    """For installing one target, and again for downloading and preparing one model."""
    wait_seconds: float = Field(7200, gt=0, le=31_536_000)
    """For one wait until the host, or the agent, is free."""
    night_seconds: float = Field(72_000, gt=0, le=31_536_000)
    """For a whole run. The default leaves a daily schedule's next night free to start."""


class Detection(Table):
    min_change: float = Field(0.02, gt=0, lt=1)
    """The smallest change that a race reports."""
    history_change: float = Field(HISTORY_CHANGE, gt=0, lt=1)
    """The smallest shift in history that opens a finding."""
    race_seconds: float | None = Field(None, gt=0, le=86_400)
    """The time limit of one race. Without it, the limit follows what the model costs to start and run."""


class Alerts(Table):
    urls: list[str] = Field([], repr=False)
    report_url: str | None = None
    heartbeat_url: str | None = Field(None, repr=False)


class Exclusion(Table):
    """Patterns. A workload and a target that both match aren't measured together."""

    workload: str = "*"
    target: str = "*"


def time_zone(name: str, where: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise UserError(
            f'{where}: timezone "{name}" is unknown. {suggest(name, available_timezones())}'
        ) from None
