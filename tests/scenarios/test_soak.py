from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

from nightlap.engine.core.records.machine import Device
from nightlap.engine.measure.scenarios import soak
from nightlap.engine.stats.growth import growth
from nightlap.engine.suite.workload import Workload
from support.probing import normals, target

CALLS = np.arange(0, 5001, 125)
DENSE = 'generate = "dense"\nparams = { rows = 4 }\n'
GROWTH = "memory_growth_kb_per_call"


def about_memory(found):
    return [warning for warning in found["warnings"] if "emory" in warning]


@pytest.mark.parametrize(
    ("memory_kb", "kb_per_call"),
    [
        (2 * CALLS, 2),
        (2 * CALLS // 1024 * 1024, 2),
        (np.minimum(CALLS, 2000) * 50 + 2 * CALLS, 2),
        (np.minimum(CALLS, 2000) * 50, 0),
        (np.minimum(CALLS, 3900) * 50, 0),
        ((CALLS > 4700) * 8192, 0),
        (np.random.default_rng(0).integers(3, size=len(CALLS)) * 4, 0),
    ],
    ids=["steady", "in steps", "after an arena", "arena", "slow arena", "one late step", "noise"],
)
def test_only_growth_that_goes_on_is_a_leak(memory_kb, kb_per_call):
    found = growth(CALLS, memory_kb)
    assert found.kb_per_call == pytest.approx(kb_per_call, abs=0.1)
    assert found.low <= found.kb_per_call <= found.high
    assert found.steady == bool(kb_per_call)


@pytest.mark.parametrize(
    ("memory_kb", "warned"),
    [(2 * CALLS // 2048 * 2048, True), ((CALLS > 4700) * 8192, False), (CALLS // 1024 * 4, False)],
    ids=["a leak in a card's steps", "one late step", "a few pages"],
)
def test_a_leak_that_shows_in_few_steps_is_not_called_level(memory_kb, warned):
    scenario = soak.Soak(SimpleNamespace(prepared=SimpleNamespace(workload=None)), soak.Length())
    scenario._reading(soak.MEMORY_GROWTH, "Memory", CALLS, memory_kb)
    assert ["Raise soak.calls" in each for each in scenario.warnings] == [True] * warned


def test_a_leak_of_2_kb_is_sized_and_a_sound_runtime_raises_nothing(bench):
    leaking, sound = (bench(DENSE + "soak = { calls = 2000 }", f"leak_kb = {kb}") for kb in (2, 0))
    assert leaking["metrics"][GROWTH] == pytest.approx(2, rel=0.2)
    assert "That is a leak" in about_memory(leaking)[0]
    assert abs(sound["metrics"][GROWTH]) < 0.1
    assert about_memory(sound) == []


def test_it_stops_short_of_the_machines_memory_and_still_sizes_the_leak(bench, monkeypatch):
    monkeypatch.setattr(soak, "free_memory_kb", lambda: 100 * 1024)
    found = bench(DENSE + "soak = { calls = 1000 }", "leak_kb = 500")
    assert found["metrics"][GROWTH] == pytest.approx(500, rel=0.2)
    assert about_memory(found)[0].startswith("The soak stopped after 5")


def test_each_call_gets_new_values_and_constants_stay():
    sets = [{"x": normals(64, seed=seed), "size": np.array([2, 3])} for seed in range(2)]
    random = np.random.default_rng(0)
    blends = [soak._blended(*sets, random) for _ in range(20)]
    assert len({blend["x"].tobytes() for blend in blends}) == 20
    assert all(blend["size"].tolist() == [2, 3] for blend in blends)


def test_a_card_is_charged_only_with_what_it_gained_in_this_processes_turns(monkeypatch):
    used_mb = [1000]

    def iterate(function, calls, **_):
        for made in range(0, calls + 1, 128):
            used_mb[0] += bool(made)
            yield made, 0

    @contextmanager
    def card(*_):
        yield SimpleNamespace(
            describe=lambda: Device(name="a", memory_used_mb=used_mb[0], memory_total_mb=9e4)
        )

    monkeypatch.setattr(soak, "nvidia_card", card)
    ready = SimpleNamespace(
        prepared=SimpleNamespace(workload=Workload(name="w")), target=target(device="cuda")
    )
    readings = []
    for turn in soak.Soak(ready, soak.Length(calls=5120)).measure(
        SimpleNamespace(iterate=iterate, device=None)
    ):
        readings += turn
        used_mb[0] += 5
    assert {each.metric.name: each.value for each in readings} == {GROWTH: 0, f"device_{GROWTH}": 8}


def test_an_ordinary_measurement_warns_of_the_growth_that_it_sees(bench):
    timing = "[timing]\nruns = 500\nmin_seconds = 0\nprocesses = 1\nprofile = false\n"
    leaking, sound = (bench(DENSE, f"leak_kb = {kb}", timing=timing) for kb in (20, 0))
    assert "soak = true" in about_memory(leaking)[0]
    assert about_memory(sound) == []
