"""How long a night's `nightlap check` takes on a large warehouse, and how long one series' trend takes.

    python benchmarks/warehouse.py                  # a million measurements, then a tenth of that
    python benchmarks/warehouse.py --nights 50

The first night and the timed one are real bundles. The nights between are copies of the first, made in SQL
with fresh ids, noise and samples, since writing and reading a million bundles would take most of an hour.
Each has an empty file under its bundle's name, so listing the home costs what it would.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import duckdb

from nightlap import __version__
from nightlap.engine.core.bundles import SUFFIX, write_bundle
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.base import utc_now
from nightlap.engine.core.records.build import Build
from nightlap.engine.core.records.machine import Machine
from nightlap.engine.core.records.measurement import Measurement
from nightlap.engine.core.records.run import ExpectedSeries, Run
from nightlap.engine.core.records.timing import OperatorTime, ProcessSamples
from nightlap.engine.stats.summary import summarise
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.storage.writer import writing

NOISE = 0.02
BUILD = Build(
    model_sha256="a" * 64,
    model_source="model.onnx",
    model_bytes=1000,
    inputs_sha256="b" * 64,
    runtime="onnxruntime",
    runtime_version="1.32.0",
    packages={"onnxruntime": "1.32.0", "numpy": "2.4.6"},
    python_version="3.11.7",
    device="cpu",
    threads=1,
)
MACHINE = Machine(host="bench", processor="x86-64", cores=2, memory_mb=8000, system="Linux", kernel="6.1")
SCALED = ("median_ms", "median_low_ms", "median_high_ms", "mean_ms", "min_ms", "max_ms", "p95_ms", "p99_ms")
COPY_NIGHT = f"""
    INSERT INTO stored.measurements
    SELECT * EXCLUDE (level, night) REPLACE (
        md5(measurement_id || night) AS measurement_id,
        md5(run_id || night) AS run_id,
        measured_at + to_days(night) AS measured_at,
        {", ".join(f"{column} * level AS {column}" for column in SCALED)},
        [struct_update(p, samples_ms := [round(t * (0.98 + 0.04 * random()), 6) FOR t IN p.samples_ms])
            FOR p IN process_samples] AS process_samples
    )
    FROM (
        SELECT *, $night::INTEGER AS night, 1 + {NOISE} * (random() + random() + random() - 1.5) * 2 AS level
        FROM first_night
    )
"""


def write_night(home, series, started_at, rng):
    expected = [ExpectedSeries(workload=f"model-{n // 4}", target=f"target-{n % 4}") for n in range(series)]
    run = Run(
        started_at=started_at, agent="cpu", suite="suite", expected=expected, nightlap_version=__version__
    )
    write_bundle(home, run)
    for position, one in enumerate(expected):
        level_ms = 1 + position % 50
        processes = [process(level_ms, rng) for _ in range(5)]
        measured = Measurement(
            **one.model_dump(include={"workload", "target"}),
            run_id=run.id,
            measured_at=started_at,
            agent="cpu",
            status="ok",
            build=BUILD,
            machine=MACHINE,
            statistics=summarise(processes, top_n=5),
            processes=processes,
            operators=[
                OperatorTime(name=f"node{n}", op_type="Gemm", time_ms=level_ms / 10) for n in range(10)
            ],
        )
        write_bundle(home, measured)
    return run


def process(level_ms, rng):
    samples_ms = [round(level_ms * rng.gauss(1, NOISE), 6) for _ in range(20)]
    return ProcessSamples(
        samples_ms=samples_ms, load_ms=50, first_run_ms=9, cpu_ms=level_ms, peak_memory_mb=80
    )


def fill(home, series, nights, rng):
    run = write_night(home, series, utc_now() - timedelta(days=nights), rng)
    with writing(home) as warehouse:
        append(warehouse)
        db = warehouse.db
        db.execute("CREATE TEMP TABLE first_night AS FROM stored.measurements")
        for night in range(1, nights):
            db.execute(COPY_NIGHT, {"night": night})
            query = "SELECT md5(measurement_id || $night), md5(run_id || $night) FROM first_night"
            ids = db.execute(query, {"night": night}).fetchall()
            later = {"id": ids[0][1], "started_at": run.started_at + timedelta(days=night)}
            folder = write_bundle(home, run.model_copy(update=later)).parent
            (empty := folder / ".empty").touch()
            for measurement_id, _ in ids:
                os.link(empty, folder / f"{measurement_id}{SUFFIX}")
        append(warehouse)


def timed_check(home):
    command = [sys.executable, "-m", "nightlap", "check", "--json", "--home", home.root]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, _, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - started
    return json.loads(output), seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def timed_trend(home, workload):
    """With a connection of its own, so that nothing is in DuckDB's cache."""
    with duckdb.connect(home.warehouse, read_only=True) as db:
        started = time.perf_counter()
        query = f"FROM trends WHERE workload = '{workload}' AND target = 'target-0' AND agent = 'cpu'"
        rows = db.execute(query).fetchall()
        return len(rows), (time.perf_counter() - started) * 1000


def measure(folder, series, nights):
    home, rng = Home.locate(folder), random.Random(0)
    # A child's peak memory starts from its parent's, so filling must not raise this process's.
    subprocess.run(
        [sys.executable, __file__, "--fill", folder, f"--series={series}", f"--nights={nights}"], check=True
    )
    write_night(home, series, utc_now(), rng)
    checked, seconds, cpu_seconds, peak_mb = timed_check(home)
    trends = [timed_trend(home, f"model-{rng.randrange(series // 4)}") for _ in range(9)]
    if checked["ingested"] != series or checked["gate"]["broken"] or trends[0][0] != nights + 1:
        sys.exit(f"The night wasn't appended and checked: {checked['ingested']} new rows; {checked['gate']}")
    size_mb = home.warehouse.stat().st_size / 1e6
    print(
        f"{series * nights:>9,} measurements in {series:,} series, {size_mb:.0f} MB: "
        f"append and check {seconds:.1f} s ({cpu_seconds:.1f} CPU s, {peak_mb:.0f} MB at peak); "
        f"one trend {statistics.median(ms for _, ms in trends):.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--nights", type=int, nargs="+", default=[500, 50])
    parser.add_argument("--fill", type=Path, help="only fill this home with history")
    arguments = parser.parse_args()
    if arguments.fill:
        fill(Home.locate(arguments.fill), arguments.series, arguments.nights[0], random.Random(1))
        return
    for nights in arguments.nights:
        with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
            measure(folder, arguments.series, nights)


if __name__ == "__main__":
    main()
