import errno
import json
import random
import shutil
import signal

import pytest

from nightlap.engine.core.bundles import bundle_id, bundle_paths, write_bundle
from nightlap.engine.core.home import Home
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.storage.connection import connect
from nightlap.warehouse.storage.publish import database_folder
from nightlap.warehouse.storage.quarantine import list_quarantined
from nightlap.warehouse.storage.schema.migrate import write_state
from nightlap.warehouse.storage.writer import private_path
from support import writers
from support.command import nightlap
from support.records import measurement, night
from support.warehouse import publish, rows, store_night, values

COUNT = "SELECT count(*) FROM measurements"
SAMPLES = "SELECT count(*) AS n FROM samples"


def batch(number, size=3):
    return [measurement(workload=f"w{n}", measured_at=night(number)) for n in range(size)]


def history(folder, workload):
    lines = [f"2025-03-{day:02},{workload},ort,cpu,{day}" for day in range(1, 21)]
    (folder / "history.csv").write_text("\n".join(["measured_at,workload,target,agent,median_ms", *lines]))
    return folder / "history.csv"


def published_ids(home):
    """Through a plain client, since nightlap's own reader would fix a bad copy."""
    with connect(home.warehouse, read_only=True) as db:
        return sorted(row[0] for row in db.execute("SELECT measurement_id FROM measurements").fetchall())


def assert_nothing_lost_or_doubled(home):
    on_file = sorted(map(bundle_id, bundle_paths(home.bundles)))
    assert set(published_ids(home)) <= set(on_file)
    assert publish(home).warnings == []
    assert published_ids(home) == on_file
    assert values(home, SAMPLES) == [105 * len(on_file)]
    assert list_quarantined(home) == []
    assert list(database_folder(home).glob(".*")) == []


def contents(home):
    return {path: path.read_bytes() for path in home.root.rglob("*") if path.is_file()}


def spoil(path, start, stop):
    content = bytearray(path.read_bytes())
    content[start:stop] = random.Random(0).randbytes(len(content[start:stop]))
    path.chmod(0o644)
    path.write_bytes(content)


@pytest.fixture
def filled(home):
    writers.write(home.root, batch(0))
    return home


@pytest.mark.parametrize(("number", "trials"), [(signal.SIGINT, 3), (signal.SIGKILL, 30)])
@pytest.mark.slow
def test_a_signal_at_a_random_line_loses_and_doubles_nothing(filled, number, trials):
    for _ in range(2):
        publish(filled)
    lines = writers.lines_of(lambda: writers.write(filled.root, batch(1)))
    rng, stopped = random.Random(number), 0
    for trial, part in enumerate(["/files.py", "/ingest/append.py", "/storage/"] * (trials // 3)):
        line = rng.choice([line for line in lines if part in line[0]])
        before = set(published_ids(filled))
        child = writers.start(writers.until_line, line, number, writers.write, filled.root, batch(2 + trial))
        code = writers.exit_code(child)
        assert code in (0, -signal.SIGKILL, writers.INTERRUPTED), line
        stopped += code != 0
        assert before <= set(published_ids(filled)), line
        assert_nothing_lost_or_doubled(filled)
    assert stopped > trials / 2


def test_a_kill_at_a_random_moment_loses_and_doubles_nothing(filled):
    rng = random.Random(1)
    for trial in range(6):
        child = writers.start(writers.write_for, filled.root, batch(1 + trial, 20), rng.uniform(0.05, 0.8))
        assert writers.exit_code(child) == -signal.SIGKILL
        if trial % 2:
            assert_nothing_lost_or_doubled(filled)


def test_a_kill_while_the_first_database_is_made_is_fixed(tmp_path):
    lines = writers.lines_of(lambda: writers.write(tmp_path / "traced", batch(0)))
    for trial, line in enumerate(random.Random(2).sample([at for at in lines if "migrate" in at[0]], 3)):
        home = Home.locate(tmp_path / str(trial))
        child = writers.start(writers.until_line, line, signal.SIGKILL, writers.write, home.root, batch(0))
        assert writers.exit_code(child) == -signal.SIGKILL
        assert values(home, COUNT) == [3]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_signal_during_an_import_leaves_all_of_its_rows_or_none(filled, tmp_path, number):
    lines = writers.lines_of(lambda: writers.import_file(filled.root, history(tmp_path, "traced")))
    rng, stopped = random.Random(number), 0
    for trial, part in enumerate(
        ["/importers/history.py", "/files.py", "/ingest/append.py", "/storage/"] * 2
    ):
        line, path = rng.choice([line for line in lines if part in line[0]]), history(tmp_path, f"i{trial}")
        child = writers.start(writers.until_line, line, number, writers.import_file, filled.root, path)
        code = writers.exit_code(child)
        assert code in (0, -signal.SIGKILL, writers.INTERRUPTED), line
        stopped += code != 0
        count = f"{COUNT} WHERE workload = 'i{trial}'"
        assert publish(filled).warnings == []
        assert values(filled, count) in ([0], [20]), line
        writers.import_file(filled.root, path)
        assert values(filled, count) == [20], line
    assert stopped > 4
    assert list_quarantined(filled) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
@pytest.mark.slow
def test_a_signal_during_detection_or_triage_loses_and_doubles_no_finding(home, tmp_path, number):
    store_night(home, 0, {"workload": "a", "status": "mismatch"}, {"workload": "b", "status": "mismatch"})
    publish(home)

    def copy(name):
        return Home.locate(shutil.copytree(home.root, tmp_path / name, symlinks=True))

    whole, query = copy("whole"), "SELECT id, state, note FROM findings ORDER BY id"
    lines = writers.lines_of(lambda: writers.detect_and_accept(whole.root, night(0.1)))
    assert sorted(row["state"] for row in rows(whole, query)) == ["accepted", "open"]
    rng = random.Random(number)
    for trial, part in enumerate(["/files.py", "/findings/store.py", "/findings/triage.py"] * 2):
        line, place = rng.choice([line for line in lines if part in line[0]]), copy(str(trial))
        work = writers.detect_and_accept, place.root, night(0.1)
        code = writers.exit_code(writers.start(writers.until_line, line, number, *work))
        assert code in (-signal.SIGKILL, writers.INTERRUPTED), line
        writers.detect_and_accept(place.root, night(0.1))
        assert (rows(place, query), list_quarantined(place)) == (rows(whole, query), []), line


def test_ctrl_c_ends_a_long_query_without_a_traceback(filled):
    assert writers.exit_code(writers.start(writers.interrupted_query, filled.root)) == writers.INTERRUPTED


@pytest.mark.slow
def test_eight_writers_at_once_store_each_measurement_once(home):
    shared = batch(0)
    children = [writers.start(writers.write, home.root, [*batch(n % 2), *shared]) for n in range(8)]
    assert [writers.exit_code(child) for child in children] == [0] * 8
    assert len(published_ids(home)) == 8 * 3 + 3
    assert_nothing_lost_or_doubled(home)


@pytest.mark.parametrize("most_bytes", [0, 20_000, 600_000])
def test_a_write_that_finds_no_room_keeps_the_last_copy_and_every_result(filled, most_bytes):
    before = published_ids(filled)
    for bundle in batch(1, 30):
        write_bundle(filled, bundle)
    child = writers.start(writers.with_room_for, most_bytes, publish, filled)
    assert writers.exit_code(child) == errno.EFBIG
    assert published_ids(filled) == before
    assert_nothing_lost_or_doubled(filled)


def test_a_bundle_that_finds_no_room_leaves_no_part_of_itself(filled):
    before = contents(filled)
    child = writers.start(writers.with_room_for, 100, write_bundle, filled, batch(0)[0])
    assert writers.exit_code(child) == errno.EFBIG
    assert contents(filled) == before


@pytest.mark.parametrize("most_bytes", [100, 20_000])
def test_an_import_that_finds_no_room_can_be_repeated(filled, tmp_path, most_bytes):
    work = writers.import_file, filled.root, history(tmp_path, "old")
    assert writers.exit_code(writers.start(writers.with_room_for, most_bytes, *work)) == errno.EFBIG
    assert len(published_ids(filled)) == 3
    writers.import_file(*work[1:])
    assert (values(filled, COUNT), list_quarantined(filled)) == ([23], [])


def test_a_disk_that_fills_during_the_copy_is_said_plainly(filled, monkeypatch):
    def half_copy(source, destination):
        destination.write_bytes(source.read_bytes()[:5000])
        raise OSError(errno.ENOSPC, "No space left on device")

    write_bundle(filled, measurement())
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "copyfile", half_copy)
        result = nightlap("rebuild")
    assert (result.code, "disk is full" in result.err, "Traceback" in result.err) == (3, True, False)
    assert list(database_folder(filled).glob(".*")) == []
    assert_nothing_lost_or_doubled(filled)


@pytest.mark.parametrize("name", ["warehouse.duckdb", "database/warehouse-000001.duckdb", "database"])
def test_a_deleted_database_is_made_again_for_a_query(filled, name):
    path = filled.root / name
    shutil.rmtree(path) if name == "database" else path.unlink()
    assert nightlap("sql", SAMPLES, "--json").json == [{"n": 315}]


@pytest.mark.parametrize(("start", "stop"), [(0, None), (4096, 12_288), (12_288, None), (-600_000, None)])
def test_a_corrupt_private_database_is_made_again_and_named(filled, start, stop):
    spoil(private_path(filled), start, stop)
    assert ["was damaged" in warning for warning in publish(filled).warnings] == [True]
    assert_nothing_lost_or_doubled(filled)


@pytest.mark.slow
def test_damage_in_any_block_of_the_published_copy_never_fails_a_query(filled):
    for start in [0, *range(12_288, filled.warehouse.stat().st_size, 1 << 18)]:
        spoil(filled.warehouse.resolve(), start + 100, start + 200)
        assert nightlap("sql", SAMPLES, "--json").json == [{"n": 315}]
        publish(filled)


def test_a_log_left_by_a_deleted_database_is_not_replayed(filled):
    private_path(filled).rename(f"{private_path(filled)}.wal")
    assert_nothing_lost_or_doubled(filled)


@pytest.mark.parametrize("newer", ["home", "format_version", "migration"])
def test_a_newer_format_is_refused_untouched(filled, tmp_path, newer):
    write_bundle(filled, measurement())
    if newer == "home":
        (filled.root / "format.json").write_text(json.dumps({"format_version": 99}))
    for path in [] if newer == "home" else [private_path(filled), filled.warehouse.resolve()]:
        path.chmod(0o644)
        with connect(path) as db:
            write_state(db, **{newer: 99})
    before = contents(filled)
    commands = [["check"], ["rebuild"], ["sql", COUNT], ["exclude", "0"], ["report"]]
    for command in [*commands, ["import", history(tmp_path, "old")], ["findings", "accept", "0"]]:
        result = nightlap(*command)
        assert (result.code, "newer nightlap" in result.err) == (2, True), command
    assert contents(filled) == before


@pytest.mark.slow
def test_a_clock_that_steps_back_keeps_checks_in_order_and_is_named(home):
    ahead = store_night(home, 40_000)
    check(home, night(40_000.1))
    store_night(home, 1)
    checked = check(home, night(1.1))
    assert (checked.ingested, checked.gate.passed) == (1, True)
    assert [f"nightlap exclude {ahead.id}" in warning for warning in checked.warnings] == [True]
    latest = rows(
        home, "SELECT DISTINCT check_number, year(checked_at) AS year FROM check_results WHERE latest"
    )
    assert latest == [{"check_number": 2, "year": 2026}]

    nightlap("exclude", ahead.id)
    assert values(home, "SELECT due_at::VARCHAR FROM expected_series") == ["2026-01-03 02:00:00"]
