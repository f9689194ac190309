"""When a schedule's nights begin."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import distribution
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType
from zoneinfo import ZoneInfo

from cronsim import CronSim


def scheduled_times(cron: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """The times after `after`, in UTC, at which Prefect starts a run.

    The hours are the wall clock's, so one that the clocks skip runs late, and one that they repeat runs once.
    """
    zone, latest = ZoneInfo(timezone), after
    for wall_time in _wall_times(cron, after.astimezone(zone).replace(tzinfo=None, microsecond=0)):
        if (moment := wall_time.replace(tzinfo=zone).astimezone(UTC)) > latest:
            yield (latest := moment)


def _wall_times(cron: str, after: datetime) -> Iterator[datetime]:
    prefects = _prefects_reader()
    try:
        reader = prefects.croniter(cron, after)
    except ValueError:
        # A form such as `LW` can't be deployed, but another scheduler may start `nightlap run` by it.
        yield from CronSim(cron, after)
        return
    with suppress(prefects.CroniterBadDateError):
        while True:
            yield reader.get_next(datetime)


@cache
def _prefects_reader() -> ModuleType:
    """Crons disagree on many forms, so this is Prefect's own: one file, where the package takes seconds."""
    path = distribution("prefect").locate_file("prefect/_vendor/croniter/croniter.py")
    spec = spec_from_file_location("croniter", str(path))
    assert spec
    assert spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module
