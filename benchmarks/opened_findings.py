"""How many steps open a finding at the defaults, and how many findings open with no step behind them.

    python benchmarks/opened_findings.py [--history FILE.csv.gz [--agent NAME]...] [--series 200] [--seed 0]

Quiet series of 100 nights are imported into a warehouse and checked, as a user would. With --history,
they are stretches of real series, as in detector.py; else they are made up, with normal noise of 0.5 to 2%.

false findings  those that open in nights 51 to 100, in either direction, per 1,000 nights
steps           of steps of 3, 5, 10 and 25% on night 71, those that are open on their fifth night
staircase       of five steps of 3.5%, ten nights apart, the share that has opened by each step's tenth night
"""

import argparse
import json
from pathlib import Path

import numpy as np
from detector import NIGHTS, STEP_AT, WATCHED_FROM, real_stretches, scaled
from false_findings import replay

STEPS = (1.03, 1.05, 1.1, 1.25)
STAIR, STAIR_NIGHTS = 1.035, 10


def opened_share(quiet, change, nights):
    """Checked once, on the last of these nights."""
    opened, _ = replay({f"s{i}": change(each)[:nights] for i, each in enumerate(quiet)}, nights - 1)
    return round(len({workload for workload, _ in opened}) / len(quiet), 3)


def staircase(series):
    return series * STAIR ** np.maximum((np.arange(NIGHTS) - WATCHED_FROM) // STAIR_NIGHTS + 1, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--history", type=Path)
    parser.add_argument("--agent", action="append", default=[], help="only this machine's series")
    parser.add_argument("--series", type=int, default=200, help="made-up ones")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    random = np.random.default_rng(options.seed)
    if options.history:
        quiet = list(real_stretches(options.history, options.agent))
    else:
        spreads = random.uniform(0.005, 0.02, options.series)
        quiet = [10 * np.exp(random.normal(0, spread, NIGHTS)) for spread in spreads]
    opened, _ = replay({f"s{i}": each for i, each in enumerate(quiet)}, WATCHED_FROM - 1)
    false = sum(night >= WATCHED_FROM for _, night in opened)
    steps = {
        f"{step - 1:.0%}": opened_share(
            quiet, lambda each, step=step: scaled(each, STEP_AT, step), STEP_AT + 5
        )
        for step in STEPS
    }
    figures = {
        "series": len(quiet),
        "false_findings": false,
        "per_1000_nights": round(1000 * false / len(quiet) / (NIGHTS - WATCHED_FROM), 2),
        "steps": steps | {"all": round(np.mean(list(steps.values())), 3)},
        "staircase": [opened_share(quiet, staircase, WATCHED_FROM + n * STAIR_NIGHTS) for n in (1, 2, 3)],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
