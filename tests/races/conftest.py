import pytest

from support.track import Track


@pytest.fixture
def track(monkeypatch):
    return Track.install(monkeypatch)
