"""Long-lived probes for untimed work, which spare it a start for each model."""

import atexit
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .bench.environments.environment import Environment
from .errors import NotMeasured
from .probes import Probe

MAX_SHARED_PROBES = 4
_shared: list[tuple[Environment, Probe]] = []
_shared_lock = threading.Lock()


@contextmanager
def shared_probe(environment: Environment, timeout_seconds: float = 300) -> Iterator[Probe]:
    """Lend a long-lived probe for untimed work. It has one borrower at a time, and is replaced if it dies."""
    probe = _take_shared(environment) or Probe(environment)
    probe.timeout_seconds = timeout_seconds
    try:
        yield probe
    finally:
        with suppress(NotMeasured):
            probe.unload()
        with _shared_lock:
            _shared.append((environment, probe))
            while len(_shared) > MAX_SHARED_PROBES:
                _shared.pop(0)[1].close()


@atexit.register
def close_shared_probes() -> None:
    """Give back the memory, the device's too, that idle probes hold."""
    with _shared_lock:
        while _shared:
            _shared.pop()[1].close()


def _take_shared(environment: Environment) -> Probe | None:
    with _shared_lock:
        for index, (its_environment, probe) in enumerate(_shared):
            if its_environment == environment:
                del _shared[index]
                if probe.alive:
                    return probe
                probe.close()
                break
    return None
