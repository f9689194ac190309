"""Each operator's time, from a pass of its own, since a profiler slows the runs that it watches."""

from ..core.records.timing import OperatorTime
from ..models.prepared import ReadyBuild
from ..runtimes.probes import Probe

PROFILE_SECONDS = 0.05
FEWEST_RUNS, MOST_RUNS = 3, 25
SLOW_RUN_MS = 200
"""From here on, one run outweighs the timer's noise, and its trace can be large."""


def profile(ready: ReadyBuild, probe: Probe | None = None) -> list[OperatorTime]:
    """Slowest first; empty where the runtime can't time its nodes. `probe` saves starting another."""
    workload = ready.prepared.workload
    if probe is None:
        with Probe(ready.environment, workload.timing.timeout_seconds) as fresh:
            return profile(ready, fresh)
    probe.load(ready.prepared.model.path, ready.target, profiling=True)
    probe.feed(ready.prepared.timed_inputs, workload.chunk_rows)
    run_ms = probe.time(1)[0]
    if run_ms >= SLOW_RUN_MS:
        probe.time(1)
        return probe.operator_times(skipped_runs=1)
    # onnxruntime plans its memory during the second run.
    run_ms = probe.time(1)[0]
    probe.time(min(MOST_RUNS, max(FEWEST_RUNS, int(PROFILE_SECONDS * 1e3 / run_ms))))
    return probe.operator_times(skipped_runs=2)
