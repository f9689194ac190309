"""The processes that nightlap starts for Prefect: the server, and each flow run.

    python -m nightlap.deployments.child PARENT_PID server SOCKET_FD
    python -m nightlap.deployments.child PARENT_PID flow

Each leads a process group of its own, so that Ctrl-C reaches only the parent, which stops them in
order. Each ends, with all that it started, once its parent is gone.
"""

import gc
import os
import runpy
import signal
import socket
import sys
import threading
import time
import warnings
from contextlib import ExitStack, suppress
from importlib import import_module

import psutil

from ..engine.core.errors import UserError
from ..engine.measure.host_lock import host_lock

# How long a process may spend on telling the server that it ends.
GRACE_SECONDS = 15
# Longer than a measurement with its race, at the default settings.
_PATIENCE_SECONDS = 45


class _Impatient(Exception):
    """The host stayed busy."""


def command(*arguments: object) -> list[str]:
    # -P, or a folder named `nightlap` or `prefect` in the working folder would be imported instead.
    return [sys.executable, "-P", "-m", f"{__package__}.child", *map(str, (os.getpid(), *arguments))]


def _follow_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os.killpg(0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _serve(descriptor: int) -> None:
    # Building the API makes millions of lasting objects, which the collector would scan again and again.
    gc.disable()
    import uvicorn

    from .server_app import Application

    config = uvicorn.Config(Application(), log_level="warning", timeout_graceful_shutdown=3)
    gc.freeze()
    gc.enable()
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=descriptor)])


def import_between_measurements(module: str, patience_seconds: float = _PATIENCE_SECONDS) -> None:
    """Importing Prefect takes seconds of the processor, which would spoil another agent's timing.

    The run has no heartbeat and no log yet, so it doesn't wait for long. It reports a bad lock itself.
    """

    def give_up(*_: object) -> None:
        raise _Impatient

    former = signal.signal(signal.SIGALRM, give_up)
    with ExitStack() as stack:
        with suppress(_Impatient, UserError):
            signal.setitimer(signal.ITIMER_REAL, patience_seconds)
            try:
                stack.enter_context(host_lock())
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)
        import_module(module, __package__)


def _run_flow() -> None:
    sys.argv = sys.argv[:1]
    # It imports every flow.
    import_between_measurements(".deploy")
    warnings.filterwarnings("ignore", "'prefect.engine' found in sys.modules")
    try:
        runpy.run_module("prefect.engine", run_name="__main__")
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        # At exit Prefect offers each queued event to the server in turn, for hours if the server is down.
        deadline = threading.Timer(GRACE_SECONDS, os._exit, [1])
        deadline.daemon = True
        deadline.start()


def _main(parent_pid: str, role: str, *arguments: str) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_follow_parent, args=[int(parent_pid)], daemon=True).start()
    if role == "server":
        _serve(int(arguments[0]))
    else:
        _run_flow()


if __name__ == "__main__":
    _main(*sys.argv[1:])
