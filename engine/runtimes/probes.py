"""Running a model in a child process, where a crash or a hang is only a status."""

import atexit
import os
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from ...probe.clock import HEARTBEAT_SECONDS
from ...probe.lending import locate
from ...probe.values import Value
from ..core.errors import NotMeasured
from ..core.records.machine import Device, Placement
from ..core.records.timing import OperatorTime
from ..suite.target import Target, runtime_spec
from . import tensorrt
from .child import Child
from .environment import Environment
from .excerpts import excerpt

T = TypeVar("T")

_IN_SCENARIO = "in one step of the scenario"
START_SECONDS = 120.0
"""Importing a runtime from a cold disk can take longer than a model's own time-out."""


@dataclass(frozen=True)
class Loaded:
    load_ms: float
    placement: Placement | None
    device: Device | None


class Probe:
    """A fresh process. Starting doesn't block, and every method may raise `NotMeasured`."""

    def __init__(
        self, environment: Environment, timeout_seconds: float = 300, cores: Collection[int] | None = None
    ) -> None:
        self.timeout_seconds = timeout_seconds
        self.cpu_ms = 0.0
        """The CPU time of the latest `time` or `load`, over all threads and runs."""
        self.waited_ms = 0.0
        """How long its threads, together, were kept from a core by other work."""
        self.used_device = False
        self.device: Device | None = None
        """What the runtime knew of its device at the latest `load`."""
        self._environment = environment
        self._build_seconds = 0.0
        self._child = Child(environment.python)
        self._runtime = "The probe"
        self._started: set[str] = set()
        if cores:
            self.pin(cores)
        self._starting = environment.runtime
        if self._starting:
            self._send_start(self._starting)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._child.close()

    @property
    def alive(self) -> bool:
        return self._child.alive

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def is_importing(self) -> bool:
        """Whether `start` would have to wait for the environment's runtime."""
        return bool(self._starting) and self._child.is_silent

    def start(self, runtime: str) -> None:
        """Wait until the runtime is imported. From then on the process is idle until it is asked."""
        self._finish_starting(runtime)
        if runtime not in self._started:
            self._send_start(runtime)
            self._await_start(runtime)
        self._runtime = runtime

    def load(
        self,
        model: Path,
        target: Target,
        *,
        optimise: bool = True,
        racing: bool = False,
        profiling: bool = False,
    ) -> Loaded:
        """Load a model in place of any other. `racing` stops threads from spinning between runs."""
        self.begin_loading(model, target, optimise=optimise, racing=racing, profiling=profiling)
        return self.await_loading()

    def begin_loading(
        self,
        model: Path,
        target: Target,
        *,
        optimise: bool = True,
        racing: bool = False,
        profiling: bool = False,
    ) -> None:
        """The first half of `load`, which lets another probe load meanwhile."""
        self.start(target.runtime)
        self.used_device |= target.device != "cpu"
        settings = target.model_dump(include={"device", "threads", "options", "provider_options"})
        settings |= {"optimise": optimise, "racing": racing, "profiling": profiling}
        self._build_seconds = tensorrt.BUILD_SECONDS if target.device == "tensorrt" else 0
        if target.device == "tensorrt":
            settings["provider_options"] |= tensorrt.cache_options(Path(model), target, self._environment)
        self._send("load", runtime=target.runtime, model=model, settings=settings)

    def await_loading(self) -> Loaded:
        reply = self._receive("loading the model", "load")
        self.cpu_ms, self.waited_ms = reply["cpu_ms"], reply["waited_ms"]
        placement = Placement(**reply["placement"]) if reply["placement"] else None
        device = Device(**reply["device"]) if reply["device"] else None
        self.device = device
        return Loaded(reply["load_ms"], placement, device)

    def unload(self) -> None:
        if self.alive and not self._starting:
            self._ask("freeing the model", "unload")

    def run(self, inputs: Path, chunk_rows: int | None = None) -> dict[str, Value]:
        return dict(self._ask("running the model", "run", inputs=inputs, chunk_rows=chunk_rows))

    def feed(self, inputs: Sequence[Path], chunk_rows: int | None = None) -> None:
        """Read the inputs that timing rotates through. Nothing runs yet."""
        self._ask("reading the inputs", "feed", inputs=list(inputs), chunk_rows=chunk_rows)

    def time(self, runs: int, min_seconds: float = 0) -> list[float]:
        """Each run's milliseconds. The rotation goes on from where the last call left it."""
        self.begin_timing(runs, min_seconds)
        return self.await_timing()

    def begin_timing(self, runs: int, min_seconds: float = 0) -> None:
        """The first half of `time`, which lets another probe run meanwhile."""
        self._send("time", runs=runs, min_seconds=min_seconds)

    def await_timing(self) -> list[float]:
        reply = self._receive("running the model", "time")
        self.cpu_ms, self.waited_ms = reply["cpu_ms"], reply["waited_ms"]
        return list(reply["samples_ms"])

    def time_on_device(self, warmup: int, runs: int, min_seconds: float = 0) -> list[float]:
        """Like `time`, with the tensors kept on the device; empty where they can't be."""
        doing = "running with tensors on the device"
        return list(self._ask(doing, "time_on_device", warmup=warmup, runs=runs, min_seconds=min_seconds))

    def call(self, function: Callable[..., T], **arguments: Any) -> T:
        """Run `function(model, **arguments)` in the probe. Its arguments and result travel as JSON."""
        return cast(T, self._ask(_IN_SCENARIO, "call", **_request(function, arguments)))

    def iterate(self, function: Callable[..., Iterator[T]], **arguments: Any) -> Iterator[T]:
        """Like `call`, for a generator. The probe is idle from each yield until the next is asked for."""
        self._ask(_IN_SCENARIO, "iterate", **_request(function, arguments))
        while values := self._ask(_IN_SCENARIO, "advance"):
            yield values[0]

    def operator_times(self, skipped_runs: int) -> list[OperatorTime]:
        """End a load with `profiling`: each node's time per run, slowest first, less the first runs."""
        nodes = self._ask("profiling", "operator_times", skipped_runs=skipped_runs)
        return sorted((OperatorTime(**node) for node in nodes), key=lambda node: -node.time_ms)

    def optimizers(self, model: Path, target: Target) -> dict[str, bool]:
        """The runtime's own names for its graph optimisers, in order, and whether each changes this model."""
        self.start(target.runtime)
        arguments = {"runtime": target.runtime, "model": model, "settings": {"options": target.options}}
        return dict(self._ask("listing its optimisers", "optimizers", **arguments))

    def placement(self) -> Placement | None:
        """Where the nodes ran. Older releases can only tell once `run` has been called."""
        reply = self._ask("reporting where the nodes ran", "placement")
        return Placement(**reply) if reply else None

    def vulkan_adapters(self) -> list[Device]:
        """What WebGPU can choose from on Linux, in the order that it prefers."""
        return [Device(**adapter) for adapter in self._ask("listing Vulkan adapters", "vulkan_adapters")]

    def opencl_device(self) -> Device:
        """The device that OpenCV would use."""
        self.start("opencv")
        return Device(**self._ask("looking for an OpenCL device", "opencl_device"))

    def peak_memory_mb(self) -> float:
        return float(self._ask("reporting its memory", "peak_memory_mb"))

    def pin(self, cores: Collection[int]) -> None:
        """Keep every thread of the process on these cores."""
        with suppress(FileNotFoundError):
            for thread in Path(f"/proc/{self.pid}/task").iterdir():
                with suppress(ProcessLookupError, PermissionError):
                    os.sched_setaffinity(int(thread.name), cores)

    def _send_start(self, runtime: str) -> None:
        spec = runtime_spec(runtime)
        try:
            adapter, borrowed = locate(spec.adapter), {name: locate(name) for name in spec.borrows}
        except ImportError as error:
            self.close()
            raise NotMeasured("unavailable", f"The plug-in for {runtime} is incomplete: {error}.") from error
        module = spec.module or runtime
        self._child.send(
            "start", runtime=runtime, module=module, adapter=[spec.adapter, adapter], borrowed=borrowed
        )

    def _finish_starting(self, needed: str | None = None) -> None:
        if guess := self._starting:
            self._starting = None
            try:
                self._await_start(guess)
            except NotMeasured:
                if guess == needed or not self.alive:
                    raise

    def _await_start(self, runtime: str) -> None:
        try:
            self._child.receive(START_SECONDS)
        except TimeoutError as error:
            raise NotMeasured("timeout", f"Importing {runtime} took over {START_SECONDS:g} s.") from error
        except ChildProcessError as error:
            raise NotMeasured("unavailable", f"The process {error} while importing {runtime}.") from error
        self._started.add(runtime)

    def _ask(self, doing: str, method: str, **arguments: Any) -> Any:
        self._send(method, **arguments)
        return self._receive(doing, method)

    def _send(self, method: str, **arguments: Any) -> None:
        self._finish_starting()
        self._child.send(method, **arguments)

    def _receive(self, doing: str, method: str) -> Any:
        grace = HEARTBEAT_SECONDS if method in ("time", "time_on_device", "call", "advance") else 0
        seconds = max(self.timeout_seconds, self._build_seconds)
        try:
            return self._child.receive(seconds + grace)
        except TimeoutError as error:
            raise NotMeasured(
                "timeout",
                f"{self._runtime} spent over {seconds:g} s {doing}, and was stopped. "
                "If the model needs that long, raise timing.timeout_seconds in the suite.",
            ) from error
        except ChildProcessError as error:
            raise NotMeasured("crashed", f"{self._runtime} {error} while {doing}.") from error


def _request(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    source = excerpt(function)
    # An error that passes through a built-in scenario is the runtime's, and our line would only distract.
    file = "" if function.__module__.startswith("nightlap.engine.") else function.__code__.co_filename
    return {"source": source, "name": function.__name__, "file": file, "arguments": arguments}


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
        if probe.used_device:
            # After a fault CUDA fails every later call, and even an idle context holds an exclusive card.
            probe.close()
        else:
            _keep_shared(environment, probe)


def _keep_shared(environment: Environment, probe: Probe) -> None:
    with suppress(NotMeasured):
        probe.unload()
    with _shared_lock:
        _shared.append((environment, probe))
        while len(_shared) > MAX_SHARED_PROBES:
            _shared.pop(0)[1].close()


@atexit.register
def close_shared_probes() -> None:
    """Give back the memory that idle probes hold."""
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
