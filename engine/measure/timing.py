"""Timing a build in several fresh processes, one after another."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import median_low
from time import monotonic

import psutil

from ..core.errors import NotMeasured
from ..core.records.machine import THROTTLED, THROTTLED_SHARE, Device, Machine
from ..core.records.metrics import Reading
from ..core.records.timing import OperatorTime, ProcessSamples, Statistics
from ..models.prepared import ReadyBuild
from ..runtimes.probes import Probe, close_shared_probes
from ..stats.summary import summarise, thinned
from .device_meter import DeviceMeter
from .host_lock import host_lock
from .machine import LoadMeter, describe_machine
from .profiling import profile

STARTED_TOGETHER = 5
"""Processes import their runtime side by side, then sleep until their turn. Each holds about 50 MB."""
KEPT_SAMPLES = 1000
"""For each process, unless `runs` asks for more. A second of a 5 us model would be 200,000."""
LARGE_MODEL_BYTES = 100 * 2**20


@dataclass(frozen=True)
class Timed:
    statistics: Statistics
    processes: list[ProcessSamples]
    operators: list[OperatorTime]
    machine: Machine
    device: Device | None
    readings: list[Reading]
    warnings: list[str]


def time_build(ready: ReadyBuild, listener: Callable[[str], None] = lambda doing: None) -> Timed:
    """Time and profile a build that has been validated. Raises `NotMeasured` if a timed process fails."""
    if ready.target.device != "cpu" or ready.prepared.model.size_bytes > LARGE_MODEL_BYTES:
        close_shared_probes()
    timing = ready.prepared.workload.timing
    shares = share_runs(timing.runs, timing.processes)
    with host_lock(), closing(_fresh_probes(ready, len(shares))) as probes:
        session = _TimingSession(ready, timing.min_seconds / len(shares), DeviceMeter(ready.target))
        began = monotonic()
        for position, runs in enumerate(shares, 1):
            listener(_standing(session.processes, len(shares), monotonic() - began))
            with next(probes) as probe:
                session.sample(probe, runs)
                if position == len(shares):
                    session.inspect(probe)
    return session.result(kept=max(KEPT_SAMPLES, *shares))


def _standing(done: list[ProcessSamples], count: int, spent_seconds: float) -> str:
    doing = f"timing, process {len(done) + 1} of {count}"
    if not done:
        return doing
    left_seconds = spent_seconds / len(done) * (count - len(done))
    return f"{doing}: {sum(each.runs or 0 for each in done):,} runs done, about {left_seconds:.0f} s left"


def share_runs(runs: int, processes: int) -> list[int]:
    """The fewest runs for each process. None is started for no runs."""
    return [len(range(index, runs, processes)) for index in range(min(runs, processes))]


def _fresh_probes(ready: ReadyBuild, count: int) -> Generator[Probe, None, None]:
    timeout_seconds = ready.prepared.workload.timing.timeout_seconds
    for first in range(0, count, STARTED_TOGETHER):
        with ExitStack() as stack:
            size = min(STARTED_TOGETHER, count - first)
            batch = [stack.enter_context(Probe(ready.environment, timeout_seconds)) for _ in range(size)]
            for probe in batch:
                probe.start(ready.target.runtime)
            yield from batch


@dataclass
class _TimingSession:
    """What the processes of one measurement have found so far."""

    ready: ReadyBuild
    seconds_each: float
    device_meter: DeviceMeter
    machine: Machine = field(default_factory=describe_machine)
    meter: LoadMeter = field(default_factory=LoadMeter)
    processes: list[ProcessSamples] = field(default_factory=list)
    operators: list[OperatorTime] = field(default_factory=list)
    device: Device | None = None
    grown_kb: list[float] = field(default_factory=list)
    """What each process gained during its timed runs."""
    left_out: dict[str, str] = field(default_factory=dict)

    def sample(self, probe: Probe, runs: int) -> None:
        prepared, target = self.ready.prepared, self.ready.target
        workload = prepared.workload
        with self.device_meter.following(probe.pid):
            loaded = probe.load(prepared.model.path, target)
            probe.feed(prepared.timed_inputs, workload.chunk_rows)
            first_run_ms, *warmup_ms = probe.time(1 + workload.timing.warmup)
            # Read now, since the list of a quick model's samples would soon outweigh the model.
            peak_memory_mb = probe.peak_memory_mb()
            warm_kb = _private_kb(probe)
            self.meter.start()
            self.device_meter.start()
            samples_ms = probe.time(runs, self.seconds_each)
            self.meter.stop(own_cpu_seconds=probe.cpu_ms / 1e3)
            self.device_meter.stop(len(samples_ms), sum(samples_ms) / 1e3)
        self.grown_kb.append(_private_kb(probe) - warm_kb)
        self.device = self.device_meter.device or loaded.device
        self.processes.append(
            ProcessSamples(
                samples_ms=samples_ms,
                runs=len(samples_ms),
                warmup_ms=warmup_ms,
                load_ms=loaded.load_ms,
                first_run_ms=first_run_ms,
                cpu_ms=probe.cpu_ms / len(samples_ms),
                peak_memory_mb=peak_memory_mb,
                device_samples_ms=self._time_on_device(probe, runs),
            )
        )

    def inspect(self, probe: Probe) -> None:
        """Use the last process, now that its samples are in, for what would have disturbed them."""
        prepared, on_cpu = self.ready.prepared, self.ready.target.device == "cpu"
        if not on_cpu:
            # CUDA can only be told to time its kernels as it starts.
            probe.close()
        if prepared.workload.timing.profile and self.ready.target.device != "webgpu":
            with self._optional("operator times"):
                self.operators = profile(self.ready, probe if on_cpu else None)

    def result(self, kept: int) -> Timed:
        workload = self.ready.prepared.workload
        statistics = summarise(self.processes, workload.timing.top_n, self.ready.prepared.rows)
        machine = self.machine.model_copy(update={"other_cpu_share": self.meter.share})
        warnings = timing_warnings(self.ready, statistics, machine, self.device)
        readings = self.device_meter.readings()
        warnings += [
            f"The GPU was {each.metric.title}, so these times may be high. `nvidia-smi -q` shows more."
            for each in readings
            if each.metric in THROTTLED.values() and each.value >= THROTTLED_SHARE
        ]
        if "soak" not in workload.scenarios and workload.timing.warmup >= SETTLING_RUNS:
            warnings += growth_warnings(self.grown_kb, [len(each.samples_ms) for each in self.processes])
        warnings += [f"There are no {what}. {why}" for what, why in self.left_out.items()]
        processes = [_thinned(process, kept) for process in self.processes]
        return Timed(statistics, processes, self.operators, machine, self.device, readings, warnings)

    def _time_on_device(self, probe: Probe, runs: int) -> list[float]:
        what = "times with the tensors kept on the device"
        if self.ready.target.device != "cpu" and what not in self.left_out:
            with self._optional(what, needs=probe):
                return probe.time_on_device(
                    self.ready.prepared.workload.timing.warmup, runs, self.seconds_each
                )
        return []

    @contextmanager
    def _optional(self, what: str, needs: Probe | None = None) -> Iterator[None]:
        """A failure here costs only this figure, unless it kills a process that is still needed."""
        try:
            yield
        except NotMeasured as error:
            if needs and not needs.alive:
                raise
            self.left_out[what] = error.reason


SETTLING_RUNS = 2
"""onnxruntime plans its memory during the second run."""
LEAST_GROWTH_KB, LEAST_GROWTH_KB_PER_RUN = 256, 1
"""Well above what the heap moves by itself, and the 0.1 kB that each sample takes."""


def _private_kb(probe: Probe) -> float:
    with suppress(psutil.Error):
        memory = psutil.Process(probe.pid).memory_info()
        return float(memory.rss - memory.shared) / 1024
    return 0


def growth_warnings(grown_kb: Sequence[float], runs: Sequence[int]) -> list[str]:
    """For growth in most processes. A smaller leak may hide in the free heap, and takes a soak to find."""
    per_run_kb = median_low(kb / count for kb, count in zip(grown_kb, runs, strict=True))
    if median_low(grown_kb) < LEAST_GROWTH_KB or per_run_kb < LEAST_GROWTH_KB_PER_RUN:
        return []
    return [
        f"Memory grew by about {float(f'{per_run_kb:.2g}'):,.0f} kB a run after warm-up. That is a leak, "
        "or a cache that is still filling:  soak = true  in the suite tells which."
    ]


def _thinned(process: ProcessSamples, kept: int) -> ProcessSamples:
    fields = ("samples_ms", "device_samples_ms")
    return process.model_copy(update={name: thinned(getattr(process, name), kept) for name in fields})


BUSY_SHARE = 0.25
NOISY_SPREAD = 0.2
"""Identical processes on a shared virtual machine commonly differ by up to 15%."""


def timing_warnings(
    ready: ReadyBuild, statistics: Statistics, machine: Machine, device: Device | None
) -> list[str]:
    found = []
    wanted = ready.target.threads
    if wanted > machine.cores:
        found.append(f"{wanted} threads shared {machine.cores} cores, so they waited for each other.")
    # Rounded down to quarters, so that a table of many measurements says each once.
    if (share := machine.other_cpu_share or 0) > BUSY_SHARE:
        quarters = min(3, int(share * 4))
        found.append(f"Other work took over {quarters / 4:.0%} of the processor. `nightlap doctor` names it.")
    elif (statistics.noise or 0) > NOISY_SPREAD:
        found.append(
            f"The processes' medians differ by over {NOISY_SPREAD:.0%}. `nightlap doctor` looks for the "
            "cause; `nightlap compare` cancels such noise."
        )
    if device and device.software:
        found.append(f"{device.name} is a software adapter: the CPU did the work, so these aren't GPU times.")
    if device and device.other_processes:
        found.append(f"Other processes ({device.other_processes}) were using {device.name}.")
    return found
