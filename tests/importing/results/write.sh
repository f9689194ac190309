#!/bin/sh
# Has pytest-benchmark, Google Benchmark and asv write the files beside this script. Run it with the three
# and virtualenv installed:  pip install pytest-benchmark google-benchmark asv virtualenv
set -eu
results=$(cd "$(dirname "$0")" && pwd)
cd "$(mktemp -d)" && mkdir sums && cd sums && mkdir benchmarks && touch benchmarks/__init__.py

cat > test_sums.py <<'END'
import pytest

def test_sort(benchmark):
    benchmark(sorted, range(100))

@pytest.mark.parametrize("size", [10, 1000])
def test_sum(benchmark, size):
    benchmark(sum, range(size))
END

cat > benchmarks/sums.py <<'END'
class Sums:
    params = ([10, 1000], ["list", "tuple"])
    param_names = ["size", "kind"]
    repeat, number, rounds, warmup_time = 3, 10, 1, 0
    def setup(self, size, kind):
        if (size, kind) == (10, "tuple"):
            raise NotImplementedError
        self.items = {"list": list, "tuple": tuple}[kind](range(size))
    def time_sum(self, size, kind):
        sum(self.items)

def peakmem_list():
    list(range(100000))

def track_accuracy():
    return 0.91
track_accuracy.unit = "share"

def time_broken():
    raise RuntimeError
END

cat > sums.py <<'END'
import google_benchmark as benchmark

@benchmark.register
@benchmark.option.arg(10)
@benchmark.option.arg(1000)
@benchmark.option.unit(benchmark.kMicrosecond)
def sum_range(state):
    while state:
        sum(range(state.range(0)))
    state.items_processed = state.iterations * state.range(0)
    state.counters["allocations"] = 3

@benchmark.register
def broken(state):
    state.skip_with_error("no such device")

benchmark.main()
END

cat > asv.conf.json <<'END'
{"version": 1, "project": "sums", "repo": ".", "branches": ["main"], "environment_type": "virtualenv",
 "build_command": [], "install_command": [], "uninstall_command": []}
END

git init -q -b main && git add . && git -c user.name=nightlap -c user.email=nightlap@example.com commit -qm Sums
commit=$(git rev-parse HEAD)
pytest -q --benchmark-max-time 0.001 --benchmark-save sums test_sums.py
python sums.py --benchmark_min_time=0.005s --benchmark_repetitions=3 --benchmark_context=commit="$commit" \
    --benchmark_out="$results/google.json"
python sums.py --benchmark_min_time=0.005s --benchmark_repetitions=3 --benchmark_out_format=csv \
    --benchmark_out="$results/google.csv"
export HOME="$PWD"
asv machine --yes --machine ci
asv run --machine ci 'HEAD^!' || true # One benchmark fails on purpose.
rm -rf "$results/asv" && cp -r results "$results/asv" && cp .benchmarks/*/*.json "$results/pytest.json"
