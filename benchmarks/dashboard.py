"""How long the dashboard takes to build, how large it is, and how soon a browser can use it.

    python benchmarks/dashboard.py                      # 2,000 made-up series of 365 nights
    python benchmarks/dashboard.py --series 200
    python benchmarks/dashboard.py --history FILE.csv   # anything that `nightlap import` reads

The made-up series fill every column that the page carries, with 3% noise, a new release every 45 nights and
a step in one series of fifty. Their last night is stored in full, with samples and operator times.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.measurement import Measurement
from nightlap.engine.core.records.timing import OperatorTime, ProcessSamples
from nightlap.engine.stats.summary import summarise
from nightlap.warehouse.ingest.append import imports_folder
from nightlap.warehouse.storage.connection import connect, literal

HISTORY = """
    WITH points AS (
        SELECT s, n, (1 + s % 97) * (0.95 + 0.1 * random())
            * if(s % 50 = 0 AND n > {nights} - 20, 1.3, 1) AS ms
        FROM range({series}) AS a(s), range({nights} - 1) AS b(n)
    )
    SELECT
        md5(concat(s, '/', n)) AS measurement_id, md5(n::VARCHAR) AS run_id,
        {now}::TIMESTAMP - to_days(({nights} - 1 - n)::INT) + to_seconds(random() * 600) AS measured_at,
        {now}::TIMESTAMP AS imported_at,
        concat('model', s // 20, '[batch=', (2 ** (s // 4 % 5))::INT, ']') AS workload,
        concat('target', s % 4) AS target, 'cpu' AS agent, 'ok' AS status,
        concat('1.', 20 + n // 45, '.0') AS runtime_version,
        ms AS median_ms, ms * (1 - 0.1 * random()) AS median_low_ms,
        ms * (1 + 0.1 * random()) AS median_high_ms,
        ms * (1.1 + 0.1 * random()) AS p95_ms, 50 + 10 * random() AS load_ms, 80 + random() AS peak_memory_mb
    FROM points
"""


def make_up(home: Home, series: int, nights: int) -> None:
    imports_folder(home.create()).mkdir()
    now = literal(datetime.now(UTC).replace(tzinfo=None))
    with connect() as db:
        query = HISTORY.format(series=series, nights=nights, now=now)
        db.execute(f"COPY ({query}) TO {literal(imports_folder(home) / 'made-up.parquet')}")
    random = np.random.default_rng(0)
    for number in range(series):
        write_bundle(home, last_night(number, random))


def last_night(number: int, random: np.random.Generator) -> Measurement:
    ms = (1 + number % 97) * (1.3 if number % 50 == 0 else 1)
    costs = {"load_ms": 55, "first_run_ms": 2 * ms, "cpu_ms": ms, "peak_memory_mb": 80.5}
    processes = [ProcessSamples(samples_ms=ms * random.lognormal(0, 0.05, 40), **costs) for _ in range(5)]
    return Measurement(
        run_id="0" * 32,
        workload=f"model{number // 20}[batch={2 ** (number // 4 % 5)}]",
        target=f"target{number % 4}",
        agent="cpu",
        status="ok",
        statistics=summarise(processes, top_n=5),
        processes=processes,
        operators=[
            OperatorTime(name=f"n{n}", op_type=f"Op{n % 12}", time_ms=ms * random.random() / 15)
            for n in range(30)
        ],
    )


def nightlap(home: Home, *arguments: object) -> tuple[float, float, float]:
    """Run a command, and return its seconds, its CPU seconds and its peak memory in MB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "nightlap", *map(str, arguments), "--home", str(home.root)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if os.waitstatus_to_exitcode(status) not in ((0, 1) if arguments[0] == "check" else (0,)):
        sys.exit(f"nightlap {arguments[0]} failed")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def browse(report: Path) -> dict[str, float]:
    """Seconds for each step, from the action until its result is on the page."""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        steps = {
            "first screen": (lambda: page.goto(report.as_uri()), "main .verdict"),
            "table of series": (lambda: page.click("nav >> text=Series"), "table.series"),
            "first chart": (lambda: page.click("table.series td a"), ".chart .scatterlayer .trace"),
        }
        seconds = {}
        for name, (act, selector) in steps.items():
            start = time.perf_counter()
            act()
            page.wait_for_selector(selector, state="attached")
            seconds[name] = time.perf_counter() - start
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--series", type=int, default=2000)
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--history", type=Path, help="import this instead of making series up")
    parser.add_argument("--home", type=Path, help="keep the home here, and use it again if it is there")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        home = Home.locate(arguments.home or scratch)
        if not home.warehouse.exists():
            if arguments.history:
                nightlap(home, "import", arguments.history)
            else:
                make_up(home, arguments.series, arguments.nights)
            nightlap(home, "check")
        seconds, cpu_seconds, memory_mb = nightlap(home, "report")
        print(f"{'nightlap report':<16} {seconds:6.2f} s ({cpu_seconds:.1f} s of CPU, {memory_mb:.0f} MB)")
        print(f"{'file':<16} {home.report.stat().st_size / 1e6:6.2f} MB")
        for name, step_seconds in browse(home.report).items():
            print(f"{name:<16} {step_seconds:6.2f} s")


if __name__ == "__main__":
    main()
