"""The script that the engine starts. It loads this folder as `nightlap.probe`, with no nightlap installed."""

import fcntl
import importlib
import importlib.util
import os
import signal
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType


def die_with_parent(lifeline: int) -> None:
    """Have the kernel kill this process when the parent's end of the pipe closes.

    A watching thread can't run while a hung runtime holds the interpreter's lock, and PR_SET_PDEATHSIG
    fires as soon as the parent's starting thread ends.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    try:
        os.read(lifeline, 1)
    except BlockingIOError:
        return
    sys.exit("The parent ended before the probe had started.")


def keep_bytecode(modules: list[str], spare_folder: str) -> None:
    """Turn to `spare_folder` if a module has no bytecode and can't store it.

    So it is in a read-only install, or under PYTHONDONTWRITEBYTECODE. Compiling NumPy anew would triple each
    start.
    """
    for name in modules:
        spec = importlib.util.find_spec(name)
        if spec and spec.cached and isinstance(spec.loader, SourceFileLoader):
            spec.loader.get_code(name)  # Stores it, if that can be done.
            if not Path(spec.cached).exists():
                sys.pycache_prefix, sys.dont_write_bytecode = spare_folder, False


def main() -> None:
    channel, lifeline = map(int, sys.argv[1:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    die_with_parent(lifeline)
    folder = Path(__file__).resolve().parent
    # Left on the path, this folder's openvino.py would hide the real package.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    # In place of the package's own __init__.py, which is the Python interface and needs the dependencies.
    sys.modules["nightlap"] = package = ModuleType("nightlap")
    package.__path__ = [str(folder.parent)]
    server = "nightlap.probe.server"
    if spare_folder := os.environ.get("NIGHTLAP_PROBE_BYTECODE"):
        keep_bytecode(["json", "numpy", server], spare_folder)
    importlib.import_module(server).serve(channel)


if __name__ == "__main__":
    main()
