import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
from filelock import FileLock

from nightlap.engine.core.home import Home
from nightlap.warehouse.query import reading
from nightlap.warehouse.storage.quarantine import list_quarantined
from nightlap.warehouse.storage.schema.migrate import write_state
from nightlap.warehouse.storage.writer import private_path, writing
from support.command import nightlap, nightlap_process
from support.warehouse import publish, store_night, values

COUNT = "SELECT count(*) FROM measurements"
NOBODY = 65534
CLIENT = """
import duckdb, sys
db = duckdb.connect(sys.argv[1], read_only=sys.argv[2] == "True")
for line in sys.stdin:
    print(db.execute(line).fetchall(), flush=True)
db.close()
"""
NOT_ROOT = f"""
import duckdb, os, sys
from nightlap.cli.main import run_command
query = ["sql", "--home", sys.argv[1], "--csv", "{COUNT}"]
run_command(query)
if os.getuid() == 0:
    os.setgid({NOBODY}), os.setuid({NOBODY})
path = sys.argv[1] + "/warehouse.duckdb"
try:
    duckdb.connect(path)
except duckdb.IOException as error:
    print("refused", "Permission denied" in str(error))
print("read", duckdb.connect(path, read_only=True).execute("{COUNT}").fetchall())
print("exit", run_command(query))
"""


@contextmanager
def session(path, read_only=True):
    """Another process's DuckDB client, as a function from a query to its printed rows."""
    command = [sys.executable, "-c", CLIENT, str(path), str(read_only)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as client:

        def ask(query):
            print(query, file=client.stdin, flush=True)
            return client.stdout.readline().strip()

        assert ask("SELECT 1") == "[(1,)]"
        yield ask


def write_view(home, name, text):
    (home.root / "views").mkdir(exist_ok=True)
    (home.root / "views" / name).write_text(text)


@pytest.fixture
def filled(home):
    store_night(home, 0)
    publish(home)
    return home


def test_an_open_session_blocks_no_night_and_keeps_its_own_copy(filled):
    with session(filled.warehouse) as ask:
        for number in range(1, 6):
            store_night(filled, number)
            publish(filled)
        assert ask(COUNT) == "[(1,)]"
    assert values(filled, COUNT) == [6]
    assert len(list(filled.root.glob("database/warehouse-*.duckdb"))) == 3
    assert list_quarantined(filled) == []


def test_a_session_in_the_same_process_blocks_nothing(filled):
    with duckdb.connect(filled.warehouse, read_only=True):
        store_night(filled, 1)
        publish(filled)
        assert values(filled, COUNT) == [2]


def test_a_night_blocks_no_query_even_with_a_view_waiting(filled):
    store_night(filled, 1)
    with writing(filled):
        write_view(filled, "mine.sql", "CREATE VIEW mine AS SELECT 1")
        assert nightlap_process("sql", f"{COUNT} AS m", "--csv").out.split()[1:] == ["1"]


def test_opening_the_warehouse_appends_nothing(filled):
    store_night(filled, 1)
    with writing(filled):
        pass
    assert values(filled, COUNT) == [1]


def test_a_copy_that_cannot_be_migrated_yet_has_no_verdict_and_says_why(filled):
    with writing(filled) as warehouse:
        write_state(warehouse.db, views="those of an earlier release")
    with FileLock(filled.root / "database/writer.lock"):
        found, report = nightlap_process("findings"), nightlap_process("report")
    assert (found.code, "There is no verdict yet" in found.out) == (0, True)
    assert (report.code, "earlier release" in report.err) == (2, True)


def test_a_user_who_is_not_root_can_read_it_and_cannot_write_it():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        home = Home.locate(folder)
        store_night(home, 0)
        publish(home)
        assert home.warehouse.stat().st_mode & 0o777 == 0o444
        done = subprocess.run([sys.executable, "-c", NOT_ROOT, folder], capture_output=True, text=True)
    assert {"refused True", "read [(1,)]", "exit 0"} <= set(done.stdout.splitlines()), done.stderr


def test_a_home_can_be_copied_elsewhere(filled, tmp_path):
    moved = Home.locate(
        shutil.copytree(filled.root, tmp_path / "it's moved", True, copy_function=shutil.copy)
    )
    shutil.rmtree(filled.root)
    assert publish(moved).warnings == []
    assert (values(moved, COUNT), list_quarantined(moved)) == ([1], [])


def test_reading_an_empty_home_gives_empty_views_and_writes_nothing(home):
    with reading(home) as db:
        assert db.execute(COUNT).fetchall() == [(0,)]
    assert not home.root.exists()


def test_users_views_apply_at_once_in_any_order_and_outlive_a_rebuild(filled):
    write_view(filled, "a.sql", "CREATE VIEW outer_one AS SELECT twice(ms) FROM inner_one")
    inner = (
        "CREATE VIEW inner_one AS SELECT median_ms AS ms FROM trends; COMMENT ON VIEW inner_one IS 'mine';"
    )
    write_view(filled, "b.sql", f"CREATE MACRO twice(x) AS 2 * x; {inner}")
    assert values(filled, "FROM outer_one") == [20]
    assert nightlap("rebuild").code == 0
    assert values(filled, "FROM outer_one") == [20]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("CREATE VIEW half AS SELECT 1; CREATE VIEW bad AS SELECT nothing FROM trends", "nothing"),
        ("SELECT 1", "CREATE VIEW name"),
        ("DELETE FROM stored.measurements", "only CREATE"),
        ("CREATE OR REPLACE VIEW measurements AS SELECT 1", "nightlap's own"),
        ("CREATE TEMP VIEW half AS SELECT 1", "TEMP"),
        ("CREATE VIEW (", "syntax"),
    ],
)
def test_a_bad_view_is_named_and_harms_nothing(filled, text, cause):
    write_view(filled, "bad.sql", text)
    write_view(filled, "good.sql", "CREATE VIEW good AS SELECT median_ms FROM measurements")
    result = nightlap("sql", "FROM good", "--json")
    assert result.json == [{"median_ms": 10}]
    assert "bad.sql was left out" in result.err
    assert cause in result.err
    missing = nightlap("sql", "FROM half")
    assert (missing.code, "bad.sql" in missing.err) == (2, True)


def test_a_table_written_into_a_published_copy_is_kept_and_named(filled):
    filled.warehouse.chmod(0o644)
    with session(filled.warehouse, read_only=False) as ask:
        assert values(filled, COUNT) == [1]
        for _ in range(4):
            publish(filled)
        ask("CREATE TABLE notes AS SELECT 'mine'")
    publish(filled)
    [aside] = list_quarantined(filled)
    assert "views/*.sql" in aside.reason
    assert duckdb.connect(aside.path, read_only=True).execute("FROM notes").fetchall() == [("mine",)]


def test_a_database_made_in_the_links_place_is_kept(filled):
    filled.warehouse.unlink()
    with duckdb.connect(filled.warehouse) as db:
        db.execute("CREATE TABLE notes AS SELECT 'mine'")
    assert values(filled, COUNT) == [1]
    assert [aside.path.name for aside in list_quarantined(filled)] == ["warehouse.duckdb"]


def test_a_client_on_the_private_database_is_named(filled):
    inode = private_path(filled).stat().st_ino
    with session(private_path(filled)):
        result = nightlap("exclude", "any")
    assert (result.code, "Close it" in result.err) == (2, True)
    assert private_path(filled).stat().st_ino == inode
