import pytest

from support.timeline import Timeline


@pytest.fixture
def timeline(home):
    return Timeline(home)
