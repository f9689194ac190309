"""How long `publish` waits for a host that is measuring."""

from contextlib import ExitStack, nullcontext
from types import SimpleNamespace
from unittest import mock

import pytest

from nightlap.engine.core.errors import NotMeasured
from nightlap.tasks import publishing

BUSY = NotMeasured("timeout", "The host stayed busy.")


@pytest.mark.parametrize(
    ("is_hourly", "behind_it", "patience_seconds", "tries"),
    [(True, [], 1800, 3), (True, ["a run"], 1800, 1), (True, [], -1, 1), (False, [], 1800, 1)],
)
def test_only_an_hourly_run_that_holds_up_nothing_sits_out_a_long_measurement(
    monkeypatch, is_hourly, behind_it, patience_seconds, tries
):
    lock = mock.Mock(side_effect=[BUSY, BUSY, nullcontext()])
    run = SimpleNamespace(auto_scheduled=is_hourly, deployment_id="publish")
    monkeypatch.setattr(publishing, "host_lock", lock)
    monkeypatch.setattr(publishing, "this_run", lambda: run)
    monkeypatch.setattr(publishing, "get_client", lambda **_: nullcontext())
    monkeypatch.setattr(publishing, "due_runs", lambda *_: behind_it)
    monkeypatch.setattr(publishing, "_HOURLY_PATIENCE_SECONDS", patience_seconds)

    publishing._take_turn(ExitStack(), print)

    assert lock.call_count == tries
