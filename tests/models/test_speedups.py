import pytest

from nightlap.engine.stats.speedups import speedups
from support.records import measurement


def form(name, median_ms, hidden=32, workload="rnn", **fields):
    params = {"form": name, "hidden": hidden}
    return measurement(
        median_ms, workload=f"{workload}[form={name},hidden={hidden}]", params=params, **fields
    )


def test_each_form_is_set_against_the_native_one_of_its_size():
    forms = [
        form("int8", 2),
        form("native", 8),
        form("scan", 16),
        form("native", 90, 64),
        form("int8", 30, 64),
    ]
    assert [speedups(forms)[m.id] for m in forms] == [4, 1, 0.5, 1, 3]


@pytest.mark.parametrize(
    "difference",
    [
        {"target": "ort[threads=2]"},
        {"run_id": "1" * 32},
        {"agent": "gpu"},
        {"workload": "other"},
        {"status": "mismatch"},
    ],
)
def test_there_is_no_speedup_without_a_like_native_measurement(difference):
    scan = form("scan", 4)
    assert scan.id not in speedups([form("native", 8, **difference), scan, measurement()])
