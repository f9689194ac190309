import signal
import threading
from contextlib import suppress

import pytest

from nightlap.engine.core.deadline import deadline
from nightlap.engine.core.errors import NotMeasured


def hang():
    threading.Event().wait(900)


def retry_for_ever():
    while True:
        with suppress(Exception):
            hang()


def swallow_it_once():
    with suppress(BaseException):
        hang()
    hang()


def disguise_it():
    try:
        hang()
    except BaseException:
        raise OSError("connection lost") from None


@pytest.mark.parametrize("work", [hang, retry_for_ever, swallow_it_once, disguise_it])
def test_a_deadline_stops_the_work_whatever_a_library_does_with_it(work):
    before = signal.getsignal(signal.SIGALRM)

    with pytest.raises(NotMeasured, match="too slow") as stopped, deadline(0.2, "too slow"):
        work()

    assert stopped.value.status == "timeout"
    assert (signal.getsignal(signal.SIGALRM), signal.getitimer(signal.ITIMER_REAL)) == (before, (0, 0))


def test_the_sooner_of_two_deadlines_gives_the_reason():
    with pytest.raises(NotMeasured, match="outer"), deadline(0.05, "outer"), deadline(800, "inner"):
        hang()
    with pytest.raises(NotMeasured, match="inner"), deadline(800, "outer"), deadline(0.05, "inner"):
        hang()


def test_an_outer_deadline_outlives_an_inner_one():
    def work():
        with suppress(NotMeasured), deadline(0.01, "inner"):
            hang()
        hang()

    with pytest.raises(NotMeasured, match="outer"), deadline(0.3, "outer"):
        work()


def test_an_error_in_good_time_is_left_as_it_is():
    with pytest.raises(KeyError), deadline(800, "too slow"):
        raise KeyError
