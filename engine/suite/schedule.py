"""When a schedule's nights begin."""

from collections.abc import Iterator
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

# Fields 2 and 4 are the day of the month and of the week.
_EVERY_DAY = {2: "1-31", 4: "0-6"}


def scheduled_times(cron: str, timezone: str, after: datetime) -> Iterator[datetime]:
    """The times after `after`, in UTC, at which Prefect starts a run.

    Prefect itself takes seconds to import, so this follows its reading where crons differ: a day with a
    step counts as restricted, and a day that fits either of two restricted fields will do. The hours are
    the wall clock's, so one that the clocks skip runs late, and one that they repeat runs once.
    """
    fields, zone = cron.split(), ZoneInfo(timezone)
    for at, every in _EVERY_DAY.items():
        if at < len(fields) and fields[at].startswith("*/"):
            fields[at] = every + fields[at][1:]
    latest = after
    for wall_time in CronSim(" ".join(fields), after.astimezone(zone).replace(tzinfo=None)):
        if (moment := wall_time.replace(tzinfo=zone).astimezone(UTC)) > latest:
            yield (latest := moment)
