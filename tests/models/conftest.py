import time
from types import SimpleNamespace

import pytest

from nightlap.engine.models.sources import transfer
from support.file_server import file_server


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty cache; returns its folder of models."""
    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "models"


@pytest.fixture
def server(cache, monkeypatch):
    monkeypatch.setattr(transfer, "RETRY_WAITS_SECONDS", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with file_server() as running:
        yield running


@pytest.fixture
def waits(monkeypatch):
    """The seconds that downloads wait between their tries, without the waiting."""
    asked = []
    monkeypatch.setattr(transfer, "time", SimpleNamespace(monotonic=time.monotonic, sleep=asked.append))
    return asked
