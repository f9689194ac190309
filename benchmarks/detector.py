"""False alarms and recall of `find_changes`, beside Apache Otava and asv at their defaults.

    python benchmarks/detector.py [--history FILE.csv.gz] [--series 180] [--seed 0] [DETECTOR...]

Each series has 100 nights and no change of its own. A detector is asked each night, and sees only the past.

false alarms  slowdowns first reported in nights 51 to 100, per 1,000 nights
found in N    of steps of 3, 5, 10 and 25% on night 71, those reported within N nights
masked        of 10% steps on night 71, a month after a doubling, those reported within 5 nights
drift         the median wait for a rise of 0.3% a night

The series are made up; with --history, also stretches of real series (in the columns that `import` reads)
whose 15-night median stays within 2%.
"""

import argparse
import csv
import gzip
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from noise import quiet_series

NIGHTS, WATCHED_FROM, STEP_AT = 100, 50, 70
PEERS = {"otava": "apache-otava==0.8.0", "asv": "asv==0.6.6"}


def load_detector(name):
    """A function from a series to the nights on which it became slower."""
    if name == "otava":
        from otava.analysis import compute_change_points

        def detect(values):
            changes, _ = compute_change_points(values, window_len=50, max_pvalue=0.001, min_magnitude=0.0)
            return [change.index for change in changes if change.stats.mean_2 > change.stats.mean_1]

        return detect
    if name == "asv":
        from asv import step_detect

        def detect(values):
            *_, found = step_detect.detect_regressions(step_detect.detect_steps(values), threshold=0.05)
            return [regression[1] for regression in found or ()]

        return detect
    from nightlap import find_changes

    return lambda values: [change.index for change in find_changes(values) if change.ratio > 1]


def real_stretches(path, agents=()):
    by_series = {}
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        for row in csv.DictReader(file):
            if not agents or row["agent"] in agents:
                key = row["agent"], row["target"], row["workload"]
                by_series.setdefault(key, []).append(row["median_ms"])
    for texts in by_series.values():
        for stretch in np.array(texts[: len(texts) - len(texts) % NIGHTS], float).reshape(-1, NIGHTS):
            levels = [np.median(stretch[start : start + 15]) for start in range(NIGHTS - 14)]
            if max(levels) < 1.02 * min(levels):
                yield stretch


def count_alarms(detect, series):
    """A report within five nights of an earlier one is the same report."""
    known = set(detect(series[:WATCHED_FROM].tolist()))
    already = len(known)
    for length in range(WATCHED_FROM + 1, NIGHTS + 1):
        for night in detect(series[:length].tolist()):
            if known.isdisjoint(range(night - 5, night + 6)):
                known.add(night)
    return len(known) - already


def wait(detect, series, start, longest):
    """Nights until a change at `start` is reported, no more than two nights before its place."""
    for nights in range(1, longest + 1):
        if max(detect(series[: start + nights].tolist()), default=-1) >= start - 2:
            return nights
    return np.inf


def scaled(series, start, factor):
    return np.concatenate([series[:start], series[start:] * factor])


def figures(detect, quiet):
    steps = [scaled(series, STEP_AT, factor) for series in quiet for factor in (1.03, 1.05, 1.1, 1.25)]
    waits = np.array([wait(detect, series, STEP_AT, 5) for series in steps])
    masked = [wait(detect, scaled(scaled(series, 40, 2), STEP_AT, 1.1), STEP_AT, 5) <= 5 for series in quiet]
    rise = np.cumprod(np.full(NIGHTS - WATCHED_FROM, 1.003))
    drift = [
        wait(detect, scaled(series, WATCHED_FROM, rise), WATCHED_FROM, len(rise)) for series in quiet[:60]
    ]
    alarms = (
        1000 * statistics.fmean(count_alarms(detect, series) for series in quiet) / (NIGHTS - WATCHED_FROM)
    )
    return (
        f"false alarms {alarms:5.2f}, found in 3 {np.mean(waits <= 3):.2f}, in 5 {np.mean(waits <= 5):.2f}, "
        f"masked {np.mean(masked):.2f}, drift {statistics.median(drift):g} nights"
    )


def in_own_environment(name, options):
    from nightlap.engine.runtimes.environments.resolve import resolve_environment
    from nightlap.engine.suite.target import Target

    python = resolve_environment(Target(name=name, packages=[PEERS[name]])).python
    flags = [f"--{key}={value}" for key in ("history", "series", "seed") if (value := getattr(options, key))]
    subprocess.run([python, __file__, name, "--here", *flags], check=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("detectors", nargs="*", default=["nightlap", *PEERS], metavar="DETECTOR")
    parser.add_argument("--history", type=Path)
    parser.add_argument("--series", type=int, default=180, help="in each set")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--here", action="store_true", help="import the peers from this interpreter")
    options = parser.parse_args()
    if unknown := set(options.detectors) - {"nightlap", *PEERS}:
        parser.error(f"no detector {unknown.pop()}")
    random = np.random.default_rng(options.seed)
    sets = {"made up": [quiet_series(random, index, NIGHTS) for index in range(options.series)]}
    if options.history:
        sets["real"] = list(random.permutation(list(real_stretches(options.history)))[: options.series])
    for name in options.detectors:
        if name in PEERS and not options.here:
            in_own_environment(name, options)
            continue
        for title, quiet in sets.items():
            print(f"{name:9}{len(quiet)} {title:8}: {figures(load_detector(name), quiet)}", flush=True)


if __name__ == "__main__":
    sys.exit(main())
