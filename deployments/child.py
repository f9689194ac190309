"""The processes that nightlap starts for Prefect: the server, each job of its dashboard, and each flow run.

    python -m nightlap.deployments.child PARENT_PID server SOCKET_FD [HOME URL]
    python -m nightlap.deployments.child PARENT_PID dashboard HOME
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
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil

from ..engine.core.deadline import deadline
from ..engine.core.errors import NotMeasured, UserError
from ..engine.core.home import Home
from ..engine.measure.host_lock import PATIENCE_SECONDS, host_lock

# How long a process may spend on telling the server that it ends.
GRACE_SECONDS = 15
# How long a reader of the dashboard waits for a measurement on this host to end.
_READER_PATIENCE_SECONDS = 10


def command(*arguments: object) -> list[str]:
    # -P, or a folder named `nightlap` or `prefect` in the working folder would be imported instead.
    return [sys.executable, "-P", "-m", f"{__package__}.child", *map(str, (os.getpid(), *arguments))]


def absolute_paths() -> dict[str, str]:
    """The environment's paths as a child needs them, since it starts in another folder."""
    paths = {name: os.environ.get(name) for name in ("NIGHTLAP_CACHE", "NIGHTLAP_HOST_LOCK")}
    return {name: str(Path(path).expanduser().absolute()) for name, path in paths.items() if path}


def _follow_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os.killpg(0, signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    os.killpg(0, signal.SIGKILL)


def _serve(descriptor: str, *dashboard: str) -> None:
    # Building the API makes millions of lasting objects, which the collector would scan again and again.
    gc.disable()
    import uvicorn

    from .server_app import Application

    config = uvicorn.Config(
        Application(command("dashboard"), *dashboard), log_level="warning", timeout_graceful_shutdown=3
    )
    gc.freeze()
    gc.enable()
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(descriptor))])


@contextmanager
def _between_measurements(patience_seconds: float) -> Iterator[None]:
    with ExitStack() as stack:
        with suppress(NotMeasured, UserError), deadline(patience_seconds, "The host stayed busy."):
            stack.enter_context(host_lock())
        yield


def import_between_measurements(module: str, patience_seconds: float = PATIENCE_SECONDS) -> None:
    """Importing Prefect takes seconds of the processor, which would spoil another agent's timing.

    The run has no heartbeat and no log yet, so it doesn't wait for long. It reports a bad lock itself.
    """
    with _between_measurements(patience_seconds):
        import_module(module, __package__)


def _run_dashboard_job(home: str) -> None:
    """The request comes on standard input, and standard output holds nothing but the reply."""
    from .dashboard_jobs import run_job

    with _between_measurements(_READER_PATIENCE_SECONDS), redirect_stdout(sys.stderr):
        reply = run_job(Home(Path(home)), sys.stdin.buffer.read().decode().strip())
    sys.stdout.buffer.write(reply.model_dump_json().encode())


def _run_flow() -> None:
    sys.argv = sys.argv[:1]
    # It imports every flow.
    import_between_measurements(".deploy")
    from prefect import flow_engine

    # Asked for a failed run's result, Prefect would raise its message, and log that as a fault of its own.
    flow_engine.run_flow = partial(flow_engine.run_flow, return_type="state")
    warnings.filterwarnings("ignore", "'prefect.engine' found in sys.modules")
    try:
        runpy.run_module("prefect.engine", run_name="__main__")
    finally:
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        # At exit Prefect offers each queued event to the server in turn, for hours if the server is down.
        timer = threading.Timer(GRACE_SECONDS, os._exit, [1])
        timer.daemon = True
        timer.start()


def _main(parent_pid: str, role: str, *arguments: str) -> None:
    os.setsid()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_follow_parent, args=[int(parent_pid)], daemon=True).start()
    if role == "server":
        _serve(*arguments)
    elif role == "dashboard":
        _run_dashboard_job(*arguments)
    else:
        _run_flow()


if __name__ == "__main__":
    _main(*sys.argv[1:])
