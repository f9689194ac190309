"""When results are due, and when they are late."""

from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pytest

from nightlap.engine.core.bundles import in_progress, write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.engine.suite.schedule import scheduled_times
from nightlap.warehouse.ingest.service import AgentStatus, DeployedSchedule, ServerView, save_server_view
from nightlap.warehouse.updates import refresh
from support.command import nightlap
from support.records import measurement, night, run
from support.server import rows


def stale(timeline, hours_later):
    return [f.agent for f in timeline.check(hours_later) if (f.kind, f.state) == ("stale", "open")]


def deployed(home, *changes):
    """Each change is a cron, and the hours after the first night at which it was deployed."""
    schedules = [
        DeployedSchedule(since=night(0) + timedelta(hours=hours), cron=cron, timezone="UTC")
        for cron, hours in changes
    ]
    agents = {"cpu": AgentStatus(suite="suite", schedules=schedules)}
    save_server_view(home, ServerView(seen_at=schedules[-1].since, agents=agents))


def test_an_agent_whose_nights_are_long_gets_longer_and_one_slow_night_buys_none(timeline, home):
    for number, hours in enumerate([3, 19, 3]):
        record = run(started_at=night(number), expected=[ExpectedSeries(workload="encoder", target="ort")])
        write_bundle(home, record)
        write_bundle(home, measurement(run_id=record.id, measured_at=night(number) + timedelta(hours=hours)))
    timeline.nights = 3

    assert stale(timeline, 24 + 6.4) == []
    assert stale(timeline, 24 + 6.6) == ["cpu"]


def test_a_slower_schedule_owes_nothing_for_the_nights_that_it_dropped(timeline, home):
    timeline.hold(1)
    deployed(home, ("0 2 8 * *", 10))

    assert stale(timeline, 6 * 24) == []
    assert stale(timeline, 7 * 24 + 3) == ["cpu"]


def test_a_faster_schedule_finds_a_dead_agent_at_its_first_night(timeline, home):
    timeline.add(measurement(), cron="0 2 1 * *")
    deployed(home, ("0 2 * * *", 3 * 24 + 10))

    assert stale(timeline, 3 * 24 + 11) == []
    assert stale(timeline, 4 * 24 + 3) == ["cpu"]


def test_a_slower_schedule_doesnt_forgive_a_night_that_was_already_missed(timeline, home):
    timeline.hold(1)
    deployed(home, ("0 2 1 * *", 2 * 24))

    assert stale(timeline, 2 * 24 + 1) == ["cpu"]


@pytest.mark.slow
def test_a_retired_agent_owes_nothing_and_its_silence_is_not_called_a_recovery(timeline):
    assert stale(timeline.hold(1), 100) == ["cpu"]

    assert nightlap("retire", "cpu").code == 0

    assert [(f.kind, f.state) for f in timeline.check(100)] == [("stale", "accepted")]
    assert nightlap("retire", "cpu", "--undo").code == 0
    assert stale(timeline, 100) == ["cpu"]
    assert 'Did you mean "cpu"?' in nightlap("retire", "cpuu").err


def test_half_of_a_night_waits_for_the_rest_unless_its_process_is_gone(home):
    record = run(expected=[ExpectedSeries(workload=name, target="ort") for name in ("encoder", "other")])
    counts = "SELECT (SELECT count(*) FROM runs), (SELECT count(*) FROM measurements)"
    with in_progress(home, record.id):
        write_bundle(home, record)
        write_bundle(home, measurement(run_id=record.id))
        assert refresh(home).warnings == []
        assert rows(counts) == [(0, 0)]
    (home.root / "running" / record.id).touch()

    refresh(home)

    assert rows(counts) == [(1, 1)]


@pytest.mark.parametrize("timezone", ["UTC", "Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize(
    "cron",
    [
        "0 2 */2 * 1-5",
        "0 2 1,15 * */2",
        "30 2 * * *",
        "0 2 */2 * *",
        "0 3 * * */2",
        "0 2 L * *",
        "0 */2 * * 0",
        "0 2 * * 1/2",
        "0 2 * * 5-5",
        "0 2 1-20 * 1#2",
        "0 2 */5 * *",
    ],
)
def test_nights_fall_due_when_prefect_starts_them(cron, timezone):
    from prefect.server.schemas.schedules import CronSchedule

    start = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)
    prefects = CronSchedule(cron=cron, timezone=timezone)._get_dates_generator(
        n=160, start=start.astimezone(ZoneInfo(timezone))
    )

    assert list(islice(scheduled_times(cron, timezone, start), 160)) == [
        at.astimezone(UTC) for at in prefects
    ]


def test_a_schedule_that_only_other_crons_read_still_falls_due():
    due = next(scheduled_times("0 2 LW * *", "UTC", datetime(2027, 1, 1, tzinfo=UTC)))

    assert due == datetime(2027, 1, 29, 2, tzinfo=UTC)
