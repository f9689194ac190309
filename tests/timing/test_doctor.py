import subprocess
import sys

from nightlap.engine.diagnosis.noise_sources import noise_sources, settings_noise
from nightlap.engine.measure.host_lock import host_lock
from support.command import nightlap


def test_doctor_tries_each_target_and_installs_nothing(tmp_path, monkeypatch, home):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("UV_OFFLINE", "1")
    result = nightlap("doctor", "--json")
    targets = {each["target"]: each for each in result.json["targets"]}
    assert result.code == 0
    assert {targets[name]["state"] for name in ("onnxruntime", "opencv", "reference")} == {"ready"}
    assert targets["openvino"]["state"] == "installable"
    assert targets["onnxruntime:cuda"]["state"] == "unavailable"
    assert "NVIDIA" in targets["onnxruntime:cuda"]["reason"]
    assert not home.root.exists()


def test_doctor_fails_if_a_target_that_was_asked_for_cant_run(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    result = nightlap("doctor", "--target", "onnxruntime:cuda")
    assert result.code == 1
    assert "unavailable" in result.out
    assert "opencv" not in result.out


def test_doctor_fails_if_the_home_cant_be_made(tmp_path):
    (tmp_path / "file").touch()
    result = nightlap("doctor", "--target", "onnxruntime", "--home", tmp_path / "file" / "home")
    assert result.code == 1
    assert "set NIGHTLAP_HOME" in result.out


def test_a_busy_process_and_another_measurement_are_noise():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy, host_lock():
        try:
            found = {source.name for source in noise_sources()}
        finally:
            busy.kill()
    assert {"busy", "measuring"} <= found


def noise_of(folder, settings):
    for name, value in settings.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{value}\n")
    return [source.name for source in settings_noise(folder, folder)]


def test_the_kernels_settings_that_move_the_clock_are_named(tmp_path):
    governor = "cpu1/cpufreq/scaling_governor"
    noisy = {governor: "powersave", "intel_pstate/no_turbo": 0, "smt/active": 1, "cpu.max": "50000 100000"}
    quiet = {governor: "performance", "intel_pstate/no_turbo": 1, "smt/active": 0, "cpu.max": "max 100000"}
    assert noise_of(tmp_path, noisy) == ["governor", "turbo", "smt", "cpu_quota"]
    assert noise_of(tmp_path, quiet) == []


def test_a_process_that_changes_its_name_is_not_charged_with_its_past(monkeypatch):
    looks = iter([{(369, "kworker-idle"): 50.0}, {(369, "kworker-ext4"): 50.0}])
    monkeypatch.setattr("nightlap.engine.diagnosis.noise_sources._cpu_seconds", lambda: next(looks))
    assert "busy" not in {source.name for source in noise_sources()}
