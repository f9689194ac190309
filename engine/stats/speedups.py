"""How much faster each form of a generated model is than its native form."""

from collections.abc import Iterable

from ..core.records.base import fingerprint
from ..core.records.measurement import Measurement


def speedups(measurements: Iterable[Measurement]) -> dict[str, float]:
    """By measurement id, the native form's median over this form's: above 1 is faster.

    Forms are compared only within one run, workload and target, with every other param equal.
    """
    timed = [(m, m.statistics.median_ms) for m in measurements if m.statistics and "form" in m.params]
    native_ms = {_family(m): median_ms for m, median_ms in timed if m.params["form"] == "native"}
    return {m.id: native_ms[_family(m)] / ms for m, ms in timed if ms > 0 and _family(m) in native_ms}


def _family(measurement: Measurement) -> str:
    others = {key: value for key, value in measurement.params.items() if key != "form"}
    name = measurement.workload.partition("[")[0]
    return fingerprint([measurement.run_id, measurement.agent, measurement.target, name, others])
