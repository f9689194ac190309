"""A home that gains one made-up night after another, and the findings that follow."""

from datetime import timedelta

import numpy as np

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.records.run import ExpectedSeries
from nightlap.tests.support.records import measurement, night, run
from nightlap.warehouse.findings.detect import detect
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.storage.writer import writing


class Timeline:
    def __init__(self, home):
        self.home = home
        self.nights = 0
        self.run_ids = []
        self.limits = {}
        """Keys of ExpectedSeries, for every series of the coming nights."""
        self._rng = np.random.default_rng(0)

    def add(self, *measurements, hours=0, **run_fields):
        """One night, whose run expects just these series. With `hours`, a further run of the last night."""
        self.nights += not hours
        moment = night(self.nights - 1) + timedelta(hours=hours)
        expected = [
            ExpectedSeries(workload=m.workload, target=m.target, optional=m.optional, **self.limits)
            for m in measurements
        ]
        record = run(started_at=moment, expected=expected, **{"source": "ci/nightly.toml"} | run_fields)
        write_bundle(self.home, record)
        self.run_ids.append(record.id)
        for m in measurements:
            placed = {"run_id": record.id, "measured_at": moment, "ad_hoc": record.ad_hoc}
            write_bundle(self.home, m.model_copy(update=placed))
        return self

    def hold(self, nights, median_ms=10.0, workloads=("encoder",), noise=0.005, **fields):
        """Nights at one level. A `baseline_race` belongs to the first of them."""
        for _ in range(nights):
            levels = median_ms * np.exp(noise * self._rng.standard_normal(len(workloads)))
            self.add(
                *(measurement(ms, workload=w, **fields) for w, ms in zip(workloads, levels, strict=True))
            )
            fields.pop("baseline_race", None)
        return self

    def check(self, hours_later=3):
        with writing(self.home) as warehouse:
            append(warehouse)
            return detect(warehouse, night(self.nights - 1) + timedelta(hours=hours_later))


def summary(findings):
    """(kind, cause, state) of each, oldest first."""
    return [(f.kind, f.cause, f.state) for f in sorted(findings, key=lambda f: (f.since, f.kind))]
