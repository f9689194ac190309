"""The peak memory and the time of `nightlap import` on a million rows, which must fit in 1 GB.

    python benchmarks/importing.py
    python benchmarks/importing.py --rows 50000 --forms csv

Each form is imported into an empty home by a process of its own, whose peak resident size is read when it
ends. `csv`, `jsonl` and `parquet` hold 1,000 series with a row a night. `metrics` has a line for each of two
metrics, sorted by metric, so that every measurement waits for its second line.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT_MB = 1000
SERIES = """
    TIMESTAMP '2020-01-01 02:00' + to_days(n // 1000) + to_seconds(n % 1000) AS measured_at,
    'encoder[batch=' || n % 1000 || ']' AS workload, 'onnxruntime' AS target, 'ci' AS agent,
    md5((n // 1000)::VARCHAR) AS commit, 'fp32' AS precision
"""
WIDE = f"""
    SELECT {SERIES}, round(10 + random(), 4) AS median_ms, round(12 + random(), 4) AS p95_ms
    FROM range({{rows}}) AS numbers(n)
"""
LONG = f"""
    SELECT {SERIES}, metric, round(10 + random(), 4) AS value, unit
    FROM range({{rows}} // 2) AS numbers(n),
        (VALUES ('median_ms', 'us'), ('speed', 'tokens/s')) AS m(metric, unit)
    ORDER BY metric, n
"""
FORMS = {
    "csv": (WIDE, "csv"),
    "jsonl": (WIDE, "json"),
    "parquet": (WIDE, "parquet"),
    "metrics": (LONG, "csv"),
}
# A child's peak starts from its parent's size, so this process never holds the rows.
WRITE = "import duckdb, sys; duckdb.execute('SET enable_progress_bar = false; ' + sys.argv[1])"


def measure(form, rows, folder):
    query, file_format = FORMS[form]
    path = folder / "history"
    copy = f"COPY ({query.format(rows=rows)}) TO '{path}' (FORMAT {file_format})"
    subprocess.run([sys.executable, "-c", WRITE, copy], check=True)
    began = time.monotonic()
    child = subprocess.Popen([sys.executable, "-m", "nightlap", "import", path, "--home", folder / "home"])
    _, status, usage = os.wait4(child.pid, 0)
    peak_mb = usage.ru_maxrss * 1024 / 1e6
    size_mb, seconds = path.stat().st_size / 1e6, time.monotonic() - began
    print(f"{form}: {rows:,} rows ({size_mb:.0f} MB) took {peak_mb:.0f} MB and {seconds:.0f} s", flush=True)
    return status == 0 and peak_mb < LIMIT_MB


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    options = parser.parse_args()
    met = []
    for form in options.forms:
        with tempfile.TemporaryDirectory() as folder:
            met.append(measure(form, options.rows, Path(folder)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
