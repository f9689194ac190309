"""Which release a card and its driver get, decided before anything is downloaded."""

import platform
from dataclasses import replace

import pytest
from packaging.requirements import Requirement

from nightlap.engine.diagnosis.readiness import readiness
from nightlap.engine.measure.races.race import race
from nightlap.engine.runtimes import tensorrt
from nightlap.engine.runtimes.child import Child, probe_variables
from nightlap.engine.runtimes.devices import hardware_of
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.environments import resolve
from nightlap.engine.runtimes.environments.releases import runnable_release
from nightlap.engine.runtimes.environments.requirements import can_move, requirements_of
from nightlap.engine.suite.target import parse_target
from support.nvidia import products
from support.probing import ready_build, stops_as, target

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="the kernels are those of x86-64 wheels"
)
LOCKED = host_environment().runtime_version


@pytest.fixture
def installed(monkeypatch):
    """What a target would install, in place of installing it."""
    asked = []
    monkeypatch.setattr(
        resolve, "_installed", lambda wanted, target: asked.extend(wanted) or host_environment()
    )
    return asked


@pytest.mark.parametrize(
    ("capability", "driver_cuda", "release", "why"),
    [
        (75, 13, LOCKED, None),
        (89, 13, LOCKED, None),
        (90, 13, LOCKED, None),
        (120, 13, LOCKED, None),
        (80, 12, "1.26.0", "needs NVIDIA's driver 580 or newer for CUDA 13, and this machine has 550.90.07"),
        (70, 13, "1.26.0", "has no kernels for Stand-in (compute capability 7.0)"),
        (100, 13, "1.28.0", "compute capability 10.0"),
        (103, 13, "1.26.0", "compute capability 10.3"),
        (52, 12, "1.20.2", "compute capability 5.2"),
        (80, 11, "1.18.1", "driver 580"),
    ],
)
def test_an_unpinned_target_takes_the_newest_release_that_can_run_and_says_so(
    card, installed, capability, driver_cuda, release, why
):
    card.set(capability=capability, driver_cuda=driver_cuda)
    warnings = resolve.resolve_environment(parse_target("onnxruntime:cuda")).warnings
    assert str(Requirement(installed[0]).specifier) == f"=={release}"
    assert [why in each and f"runs {release}" in each for each in warnings] == [True] * bool(why)
    assert ("nvidia-cudnn-cu12<9.11" in installed) == (capability < 75)


@pytest.mark.parametrize(
    ("text", "settings", "said"),
    [
        (f"onnxruntime=={LOCKED}:cuda", {"driver_cuda": 12}, 'driver 580.*version = "1.26.0"'),
        ("onnxruntime==1.23.0:cuda", {"capability": 120}, f'no kernels.*version = "{LOCKED}"'),
        ("onnxruntime:cuda", {"capability": 37}, "no kernels.*No other release works here"),
        ("onnxruntime:tensorrt", {"capability": 70}, "No other release works here"),
    ],
)
def test_a_release_that_cant_run_is_unavailable_before_any_download(card, installed, text, settings, said):
    card.set(**settings)
    with stops_as("unavailable", said):
        resolve.resolve_environment(parse_target(text))
    assert installed == []


@pytest.mark.parametrize(
    ("latest", "capability", "release"), [("1.40.0", 100, None), ("1.40.0", 70, "1.26.0")]
)
def test_latest_is_judged_by_the_release_that_it_is_tonight(card, monkeypatch, latest, capability, release):
    card.set(capability=capability)
    monkeypatch.setattr("nightlap.engine.runtimes.environments.releases._release", lambda *_: latest)
    on = parse_target("onnxruntime==latest:cuda")
    assert runnable_release(on, hardware_of(on))[0] == release


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
@pytest.mark.parametrize("version", ["1.19.2", "1.21.0", "1.26.0", "1.27.0", LOCKED])
def test_every_release_brings_its_libraries_and_they_stay_as_first_resolved(version, device):
    on = parse_target(f"onnxruntime=={version}:{device}")
    wanted = requirements_of(on, version)
    major = 13 if version >= "1.27" else 12
    assert "[cuda,cudnn]" in wanted[0] or f"nvidia-cudnn-cu{major}~=9.0" in wanted
    assert any(each.startswith(f"tensorrt-cu{major}-libs~=10.") for each in wanted) == (device == "tensorrt")
    assert not any(can_move(each, on) for each in wanted)


def test_a_probe_finds_the_libraries_of_nvidias_wheels_first(tmp_path, monkeypatch):
    folders = [
        tmp_path / "lib/python3.11/site-packages" / name for name in ("nvidia/cu13/lib", "tensorrt_libs")
    ]
    for folder in folders:
        folder.mkdir(parents=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", "/usr/local/cuda/lib64")
    found = probe_variables(tmp_path / "bin/python")["LD_LIBRARY_PATH"]
    assert found.split(":") == [*map(str, folders), "/usr/local/cuda/lib64"]


def test_opencl_gets_opencv_4():
    version, warning = runnable_release(parse_target("opencv:opencl"), None)
    assert version.startswith("4.")
    assert "ignores OpenCL" in warning
    with stops_as("unavailable", f'ignores OpenCL. Set  version = "{version}"'):
        runnable_release(parse_target("opencv==5.0.0.93:opencl"), None)


def test_a_tensorrt_engine_is_shared_only_by_the_same_weights_and_options(tmp_path):
    def options(**given):
        return tensorrt.cache_options(
            model, target(device="tensorrt", provider_options=given), host_environment()
        )

    (model := tmp_path / "m.onnx").write_bytes(b"graph")
    first, again, half = options(), options(), options(trt_fp16_enable=True)
    (tmp_path / "m.onnx.data").write_bytes(b"weights")
    assert first == again
    assert len({each["trt_engine_cache_path"] for each in (first, half, options())}) == 3
    assert first["trt_timing_cache_path"] == half["trt_timing_cache_path"]
    assert set(options(trt_engine_cache_enable=False)) == {"trt_timing_cache_enable", "trt_timing_cache_path"}


def test_doctor_calls_nothing_installable_that_this_card_cant_run(card):
    card.set(capability=70)
    cuda, engine = (readiness(parse_target(f"onnxruntime:{on}"), False) for on in ("cuda", "tensorrt"))
    assert (cuda.state, engine.state) == ("installable", "unavailable")
    assert "runs 1.26.0" in cuda.reason


def test_a_race_builds_both_engines_before_its_clock_starts(tmp_path, monkeypatch):
    """The CPU stands in for TensorRT. An engine counts as built at the first run that names its folder."""
    send, receive, loaded, waited, built = Child.send, Child.receive, {}, {}, {}

    def send_to_cpu(child, method, **arguments):
        if method == "load":
            loaded[child] = arguments["settings"]
            arguments["settings"] = loaded[child] | {"device": "cpu", "provider_options": {}}
        if method == "time":
            built.setdefault(loaded[child]["provider_options"]["trt_engine_cache_path"], child)
        send(child, method, **arguments)

    def timed_receive(child, seconds):
        waited[child] = seconds
        return receive(child, seconds)

    monkeypatch.setattr(Child, "send", send_to_cpu)
    monkeypatch.setattr(Child, "receive", timed_receive)
    sides = [ready_build(products(tmp_path / f"{layers}.onnx", layers=layers)) for layers in (2, 3)]
    sides = [replace(side, target=target(device="tensorrt")) for side in sides]
    race(*sides, min_change=0.5, limit_seconds=0.01, precise=False)
    assert [loaded[child]["racing"] for child in built.values()] == [False, False]
    assert all(waited[child] >= tensorrt.BUILD_SECONDS for child in built.values())
