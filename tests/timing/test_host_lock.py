import subprocess
import sys
import threading

import pytest

from nightlap.engine.core.errors import UserError
from nightlap.engine.measure.host_lock import host_is_busy, host_lock, lock_path

HOLD = """
from nightlap.engine.measure.host_lock import host_lock
with host_lock():
    print("held", flush=True)
    input()
"""


def test_the_holder_may_take_the_lock_again():
    with host_lock():
        with host_lock():
            pass
        assert host_is_busy()
    assert not host_is_busy()


def test_another_process_waits_says_so_and_goes_on_when_the_holder_is_killed():
    waiting, inside = threading.Event(), threading.Event()

    def take():
        with host_lock(lambda _: waiting.set()):
            inside.set()

    with subprocess.Popen(
        [sys.executable, "-c", HOLD], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == b"held\n"
        (thread := threading.Thread(target=take, daemon=True)).start()
        assert waiting.wait(60)
        assert not inside.wait(0.1)
        holder.kill()
    assert inside.wait(60)
    thread.join()


def test_every_user_can_open_the_lock_whatever_its_makers_umask(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTLAP_HOST_LOCK", str(tmp_path / "lock"))
    subprocess.run([sys.executable, "-c", HOLD], input=b"\n", capture_output=True, check=True, umask=0o077)
    assert (tmp_path / "lock").stat().st_mode & 0o777 == 0o444


def test_the_default_lock_doesnt_follow_the_home_the_cache_or_tmpdir(tmp_path, monkeypatch):
    monkeypatch.delenv("NIGHTLAP_HOST_LOCK")
    before = lock_path()
    for name in ("NIGHTLAP_HOME", "NIGHTLAP_CACHE", "TMPDIR", "HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    assert lock_path() == before


def test_a_lock_that_cant_be_opened_names_the_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTLAP_HOST_LOCK", str(tmp_path / "missing" / "lock"))
    with pytest.raises(UserError, match="NIGHTLAP_HOST_LOCK"), host_lock():
        pass
