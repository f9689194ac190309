import subprocess
import sys

import pytest

from nightlap.engine.measure.host_lock import host_lock

SCRIPT = """
from nightlap.deployments.child import import_between_measurements
import_between_measurements("watched", patience_seconds=0.2)
"""


@pytest.fixture
def importing(tmp_path):
    """What a module sees of the host's lock while a flow's process imports it."""
    (tmp_path / "watched.py").write_text(
        "from nightlap.engine.measure.host_lock import host_is_busy\nprint(host_is_busy())\n"
    )
    command = [sys.executable, "-c", SCRIPT]
    return lambda: subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout


def test_no_measurement_can_begin_while_a_flow_imports(importing, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTLAP_HOST_LOCK", str(tmp_path / "own.lock"))

    assert importing() == "True\n"


def test_a_long_measurement_doesnt_keep_a_flow_from_starting(importing):
    with host_lock():
        assert importing() == "True\n"
