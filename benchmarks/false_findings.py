"""Count the findings that a warehouse of quiet series opens, and time a real step among them.

    python benchmarks/false_findings.py [--series 2000] [--history 70] [--nights 30] [--seed 0]

The series have the noises of noise.py and never change. Ten more have 1% noise and become 12% slower a
third of the way in. Each night is imported and checked as a user's would be.
"""

import argparse
import contextlib
import csv
import io
import json
import tempfile
import time
from datetime import timedelta
from pathlib import Path
from unittest import mock

import numpy as np
from noise import quiet_series

from nightlap.cli.main import run_command
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.base import utc_now
from nightlap.warehouse.findings import review
from nightlap.warehouse.findings.detect import detect
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.storage.writer import writing

STEPPED_SERIES = 10
STEP = 1.12


def make_series(args, step_night):
    rng, nights = np.random.default_rng(args.seed), args.history + args.nights
    series = {f"quiet{i}": quiet_series(rng, i, nights) for i in range(args.series)}
    step = np.where(np.arange(nights) >= step_night, STEP, 1)
    return series | {f"stepped{i}": quiet_series(rng, 0, nights) * step for i in range(STEPPED_SERIES)}


def import_nights(home, series, dates, nights):
    path = home.root.parent / "nights.csv"
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["measured_at", "workload", "target", "agent", "median_ms"])
        writer.writerows(
            [dates[n], name, "ort", "cpu", values[n]] for name, values in series.items() for n in nights
        )
    with contextlib.redirect_stdout(io.StringIO()):
        if status := run_command(["import", str(path), "--home", str(home.root)]):
            raise SystemExit(status)


def replay(series, history):
    """For each finding that opened, its workload and the night; and the slowest check's CPU seconds.

    The first `history` nights are imported at once, and the others one by one.
    """
    # The nights are all imported today, and a finding that seems old at its import would not be counted.
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(review, "OLD_AT_IMPORT", timedelta.max):
        return replay_in(Home(Path(folder) / "home"), series, history)


def replay_in(home, series, history):
    total = len(next(iter(series.values())))
    dates = [(utc_now() - timedelta(days=total - night)).date() for night in range(total)]
    import_nights(home, series, dates, range(history))
    opened, slowest = {}, 0.0
    for night in range(history, total):
        import_nights(home, series, dates, [night])
        with writing(home) as warehouse:
            append(warehouse)
            started = time.process_time()
            findings = detect(warehouse, utc_now())
            slowest = max(slowest, time.process_time() - started)
        for finding in findings:
            if finding.state == "open":
                opened.setdefault(finding.id, (finding.workload, night))
    return list(opened.values()), slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag, default in {"--series": 2000, "--history": 70, "--nights": 30, "--seed": 0}.items():
        parser.add_argument(flag, type=int, default=default)
    args = parser.parse_args()
    step_night = args.history + args.nights // 3
    opened, slowest = replay(make_series(args, step_night), args.history)
    figures = {
        "false_findings": sum(workload.startswith("quiet") for workload, _ in opened),
        "steps": STEPPED_SERIES,
        "steps_opened_on_night": [
            night - step_night + 1 for workload, night in opened if workload.startswith("stepped")
        ],
        "slowest_detection_cpu_seconds": round(slowest, 2),
    }
    print(json.dumps(vars(args) | figures))


if __name__ == "__main__":
    main()
