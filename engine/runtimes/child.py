"""One probe process: starting it, talking to it, and telling how it ended."""

import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ... import probe
from ...probe.values import load_values
from ..core.errors import NotMeasured
from ..core.home import cache_folder
from ..core.telemetry import TELEMETRY_OFF
from .reasons import one_line

_SCRIPT = Path(probe.__file__).with_name("start.py")
_LAST_WORDS_BYTES = 2000


class Child:
    def __init__(self, python: Path) -> None:
        self._socket, theirs = socket.socketpair()
        self._stream = self._socket.makefile("rb")
        lifeline, held = os.pipe()
        self._lifeline = os.fdopen(held, "wb")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts until `close`)
        self._scratch = tempfile.TemporaryDirectory(prefix="nightlap-probe-", ignore_cleanup_errors=True)
        self._process: subprocess.Popen[bytes] | None = None
        try:
            # It stays in this process group, which is what Prefect signals to cancel a run.
            self._process = subprocess.Popen(
                [python, _SCRIPT, str(theirs.fileno()), str(lifeline)],
                pass_fds=(theirs.fileno(), lifeline),
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=probe_variables(python) | {"TMPDIR": self._scratch.name},
            )
        except OSError as error:
            self.close()
            raise NotMeasured("unavailable", f"Can't start {python}: {error.strerror}.") from error
        finally:
            theirs.close()
            os.close(lifeline)
        self.pid = self._process.pid

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def is_silent(self) -> bool:
        """Whether it has neither answered nor ended since the latest `receive`."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            return not selector.select(timeout=0)

    def send(self, method: str, **arguments: Any) -> None:
        # If the process is dead, `receive` says why.
        with suppress(OSError):
            self._socket.sendall(json.dumps({"method": method, **arguments}, default=str).encode() + b"\n")

    def receive(self, timeout_seconds: float) -> Any:
        """The answer to the oldest request. Raises `TimeoutError` after that long a silence."""
        try:
            self._socket.settimeout(timeout_seconds)
            while "working" in (reply := json.loads(self._stream.readline())):
                pass
            if "values" in reply:
                return load_values(self._stream)
        except TimeoutError:
            self.close()
            raise
        except (OSError, EOFError, ValueError) as error:
            raise ChildProcessError(self._how_it_ended()) from error
        except BaseException:
            # An interrupted exchange would leave its answer to be taken for the next one's.
            self.close()
            raise
        if "status" in reply:
            raise NotMeasured(reply["status"], one_line(reply["reason"]))
        return reply["result"]

    def close(self) -> None:
        """Kill the process. It keeps nothing that needs a clean exit, and a runtime can hang in one."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
        for file in (self._stream, self._socket, self._lifeline, self._log):
            file.close()
        self._scratch.cleanup()

    def _how_it_ended(self) -> str:
        assert self._process is not None
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=5)
        last_words = "" if self._log.closed else self._last_words()
        self.close()
        code = self._process.returncode
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), most likely for lack of memory"
        ending = f"died of {_signal_name(-code)}" if code < 0 else f"exited with status {code}"
        return f"{ending} ({last_words})" if last_words else ending

    def _last_words(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        return one_line(lines[-1]) if lines else ""


def _signal_name(number: int) -> str:
    names = {member.value: member.name for member in signal.Signals}
    return f"{names.get(number, f'signal {number}')}, {(signal.strsignal(number) or 'unknown').lower()}"


def probe_variables(python: Path) -> dict[str, str]:
    # NumPy's BLAS would start a thread for each core, which spin beside the runtime's own.
    variables = {**os.environ, **TELEMETRY_OFF, "OPENBLAS_NUM_THREADS": "1"}
    # CUDA would number the cards fastest first, and NVML, which describes them, by their slots.
    variables.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    # Code that the driver compiles for a newer card is otherwise kept in the home, which a service may lack.
    variables.setdefault("CUDA_CACHE_PATH", str(cache_folder("") / "cuda"))
    if libraries := _nvidia_libraries(python):
        variables["LD_LIBRARY_PATH"] = ":".join(filter(None, [*libraries, os.environ.get("LD_LIBRARY_PATH")]))
    if python != Path(sys.executable):
        # These would put this interpreter's packages ahead of the environment's.
        variables.pop("PYTHONPATH", None)
        variables.pop("PYTHONHOME", None)
    return variables | {"NIGHTLAP_PROBE_BYTECODE": str(_bytecode_folder(python))}


def _nvidia_libraries(python: Path) -> list[str]:
    """The folders of NVIDIA's wheels. onnxruntime never looks there for TensorRT, nor always for CUDA."""
    prefix, site = python.parent.parent, "lib/python3*/site-packages"
    return [str(path) for name in ("nvidia/*/lib", "tensorrt_libs") for path in prefix.glob(f"{site}/{name}")]


def _bytecode_folder(python: Path) -> Path:
    """An environment of the cache holds its own, so that pruning it leaves nothing behind."""
    is_cached = python.is_relative_to(cache_folder("environments"))
    return python.parents[1] / "bytecode" if is_cached else cache_folder("bytecode")
