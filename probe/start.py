"""The script that the engine starts. It loads this folder as a package, with no nightlap installed."""

import importlib
import importlib.util
import os
import signal
import sys
from pathlib import Path


def die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process when the parent's end of the pipe closes.

    A watching thread can't run while a hung runtime holds the interpreter's lock, and PR_SET_PDEATHSIG
    fires as soon as the parent's starting thread ends.
    """
    import fcntl

    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    if hasattr(fcntl, "F_SETSIG"):
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    try:
        os.read(lifeline, 1)
    except BlockingIOError:
        return
    sys.exit("The parent ended before the probe had started.")


def main() -> None:
    channel, lifeline = map(int, sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent(lifeline)
    folder = Path(__file__).resolve().parent
    # Left on the path, this folder's openvino.py would hide the real package.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location("nightlap_probe", folder / "__init__.py")
    assert spec is not None
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{spec.name}.server").serve(channel)


if __name__ == "__main__":
    main()
