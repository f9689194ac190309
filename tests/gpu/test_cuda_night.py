"""A whole night of `nightly/gpu`, with a real server and a real agent, over the stand-ins."""

import pytest

from support.command import nightlap
from support.nvidia import cuda_suite, products
from support.server import final_state, prefect_api, rows, start, start_run, wait_for

__all__ = ["prefect_api", "start"]
pytestmark = [pytest.mark.index, pytest.mark.slow]


def test_a_gpu_agent_survives_a_fault_and_races_a_new_model_on_an_exclusive_card(
    cuda, prefect_api, start, tmp_path
):
    cuda.set(exclusive=1, fault_depth=13)
    faulty, sound = products(tmp_path / "faulty.onnx"), products(tmp_path / "sound.onnx", 256)
    nightlap("deploy", cuda_suite(tmp_path, [faulty, sound], target="[detection]\nrace_seconds = 3"))
    start("gpu", "agent", "--pool", "gpu", "--root", tmp_path).wait_to_say("waiting for runs")

    first = final_state(prefect_api, start_run(prefect_api, "nightly/gpu"))
    products(faulty, 13)
    products(sound, 256, layers=16)
    second = final_state(prefect_api, start_run(prefect_api, "nightly/gpu"))
    home = start("warehouse", "agent", "--pool", "warehouse").home
    wait_for(lambda: len(rows("FROM measurements", home)) == 4, "both nights in the warehouse")

    assert (first.name, second.name) == ("Completed", "Failed")
    assert rows("SELECT workload, status, device_name FROM measurements ORDER BY measured_at", home) == [
        ("faulty", "ok", "Stand-in"),
        ("sound", "ok", "Stand-in"),
        ("faulty", "crashed", None),
        ("sound", "ok", "Stand-in"),
    ]
    assert rows("SELECT workload, agent, verdict FROM races", home) == [("sound", "gpu", "slower")]
    query = "SELECT value FROM metrics WHERE metric = 'peak_device_memory_mb' AND workload = 'sound'"
    before, after = rows(f"{query} ORDER BY measured_at", home)
    assert before < after
    found = rows("SELECT workload, kind, cause FROM findings WHERE state = 'open'", home)
    assert ("sound", "regression", "model") in found
    assert [kind for workload, kind, _ in found if workload == "faulty"] == ["broken"]
