from types import SimpleNamespace

import pynvml
import pytest

from nightlap.engine.measure.device_meter import DeviceMeter, _counted_milliwatts, _Sensors
from nightlap.engine.runtimes.devices import hardware_of, require_device
from nightlap.probe.device_errors import device_refusal
from support.command import nightlap
from support.models import dense
from support.probing import stops_as, target


@pytest.fixture
def two_cards(monkeypatch):
    """NVML with two cards, each with three processes. Like a virtual one, the second hides its clocks."""

    def clock(card, kind):
        if card == 1:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return {pynvml.NVML_CLOCK_SM: 1400, pynvml.NVML_CLOCK_MEM: 5000}[kind]

    answers = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetCount": lambda: 2,
        "nvmlDeviceGetHandleByIndex": lambda index: index,
        "nvmlDeviceGetUUID": lambda card: ("GPU-aa11", "GPU-bb22")[card],
        "nvmlDeviceGetName": lambda card: ("first", "second")[card],
        "nvmlSystemGetDriverVersion": lambda: "580.1",
        "nvmlDeviceGetClockInfo": clock,
        "nvmlDeviceGetMemoryInfo": lambda card: SimpleNamespace(total=2**34, used=2**30),
        "nvmlDeviceGetComputeRunningProcesses": lambda card: [SimpleNamespace(pid=0, usedGpuMemory=None)] * 3,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, name, answer)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def cuda(device_id=0):
    return target(device="cuda", provider_options={"device_id": device_id})


def metered(on):
    meter = DeviceMeter(on)
    with meter.following(pid=1):
        meter.start()
        meter.stop(calls=1, seconds=1)
    return meter


def test_with_no_gpu_a_cuda_target_is_unavailable_before_anything_is_fetched(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "cache"))
    result = nightlap("bench", dense(tmp_path / "m.onnx"), "--target", "onnxruntime:cuda", "--json")
    (row,) = result.json["measurements"]
    assert (result.code, row["status"], row["median_ms"]) == (1, "unavailable", None)
    assert "NVIDIA" in row["reason"]
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_an_optional_target_may_be_unavailable(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (suite := tmp_path / "suite.toml").write_text(
        '[[workload]]\nname = "d"\ngenerate = "dense"\n'
        '[[target]]\nname = "t"\ndevice = "cuda"\noptional = true\n'
    )
    result = nightlap("bench", suite)
    assert result.code == 0
    assert "unavailable: d on t" in result.out


def test_webgpu_with_no_vulkan_driver_is_unavailable(tmp_path, monkeypatch):
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "none.json"))
    with stops_as("unavailable", "Vulkan driver"):
        require_device(target(device="webgpu"))


def test_opencl_with_no_platform_is_unavailable(monkeypatch):
    monkeypatch.setenv("OPENCV_OPENCL_RUNTIME", "disabled")
    with stops_as("unavailable", "no OpenCL device"):
        require_device(target("opencv", device="opencl"))


@pytest.mark.usefixtures("two_cards")
class TestWithTwoCards:
    def test_the_card_is_recorded_and_the_probe_is_not_another_process(self):
        assert metered(cuda()).device.model_dump() == {
            "name": "first",
            "driver": "580.1",
            "software": False,
            "clock_mhz": 1400,
            "memory_clock_mhz": 5000,
            "memory_total_mb": 16384,
            "memory_used_mb": 1024,
            "other_processes": 2,
        }

    def test_what_a_card_wont_tell_is_left_empty(self):
        card = require_device(cuda(1))
        assert (card.name, card.clock_mhz) == ("second", None)

    @pytest.mark.parametrize("visible", ["1", "1,0", "GPU-bb", "1,7,0"])
    def test_device_ids_count_the_visible_cards(self, monkeypatch, visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        assert require_device(cuda()).name == "second"

    @pytest.mark.parametrize("visible", ["", "-1", "GPU-"])
    def test_hidden_cards_are_unavailable(self, monkeypatch, visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        with stops_as("unavailable", "CUDA_VISIBLE_DEVICES"):
            require_device(cuda())

    def test_a_card_that_may_not_be_opened_is_passed_over(self, monkeypatch):
        def handle(index):
            if index not in allowed:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NO_PERMISSION)
            return index

        monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByIndex", handle)
        allowed = {1}
        assert require_device(cuda()).name == "second"
        allowed = set()
        with stops_as("unavailable", "Insufficient Permissions"):
            require_device(cuda())

    def test_a_device_id_must_be_a_card(self):
        with stops_as("unavailable", "the highest here is 1"):
            require_device(cuda(2))
        with stops_as("invalid", "whole number"):
            require_device(cuda("first"))


@pytest.mark.parametrize(
    ("bits", "throttled"),
    [(0x1, []), (0x2, []), (0x4, ["power"]), (0x20, ["heat"]), (0x48, ["heat", "hardware"])],
)
def test_throttling_is_told_from_idling_and_from_clocks_that_were_set(card, bits, throttled):
    card.set(throttle=bits, celsius=83)
    readings = {each.metric.name: each.value for each in metered(cuda()).readings()}
    shares = {f"throttled_{cause}_share": cause in throttled for cause in ("power", "heat", "hardware")}
    assert readings == {"device_power_w": 100, "device_temperature_c": 83, **shares}


def test_energy_comes_from_whole_steps_of_a_counter_that_moves_seldom():
    window = [
        _Sensors(ms / 1e3, None, None, None, 5000 + (ms + 30) // 100 * 25_000) for ms in range(0, 260, 10)
    ]
    assert _counted_milliwatts(window) == pytest.approx(250_000)
    assert _counted_milliwatts(window[:12]) is None


def test_a_driver_older_than_pynvml_still_describes_its_card(card, nvml_libraries):
    card.use(nvml_libraries[1])
    device = metered(cuda()).device
    assert (device.name, device.other_processes) == ("Stand-in", None)


@pytest.mark.parametrize("visible", [None, "0", "GPU-00", "MIG-11"])
def test_under_mig_the_instance_is_on_record_and_not_its_card(card, monkeypatch, visible):
    card.set(mig=1)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    meter = metered(cuda())
    assert (meter.device.name, meter.device.memory_total_mb) == ("Stand-in MIG 1g.1gb", 1024)
    assert hardware_of(cuda()).capability == (8, 6)
    assert "device_power_w" not in [each.metric.name for each in meter.readings()]


def test_a_card_in_mig_mode_with_no_instance_is_unavailable(card):
    card.set(mig=0)
    with stops_as("unavailable", "MIG mode and has no instance"):
        require_device(cuda())


@pytest.mark.parametrize(("loading", "status"), [(True, "unavailable"), (False, "crashed")])
def test_an_unknown_error_is_a_missing_card_only_until_the_model_has_loaded(loading, status):
    said = "CUDA failure 999: unknown error ; GPU=0 ; hostname=h ; expr=cudaStreamSynchronize(stream);"
    assert device_refusal(said, loading).status == status
