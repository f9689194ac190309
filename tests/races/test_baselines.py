import json
import shutil
from dataclasses import replace

import onnx
import pytest

from nightlap.engine.core.errors import NotMeasured, UserError
from nightlap.engine.measure.races import baselines
from nightlap.engine.measure.races.baselines import race_baseline, race_load, settle_baseline
from nightlap.engine.measure.races.compare import Terms
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.settings import Detection
from nightlap.engine.suite.target import Target
from support.models import dense
from support.records import measurement
from support.track import ready

SLOWNESS = {"1.0": 1, "1.1": 1.012, "1.2": 1.03, "2.0": 1.5}


@pytest.fixture
def model(tmp_path):
    return dense(tmp_path / "encoder.onnx", layers=10)


@pytest.fixture
def simulated(track, monkeypatch):
    """A model costs what its nodes number, times its release's slowness, over its threads."""

    def costs(model, version, target):
        return {"MatMul": len(onnx.load(model).graph.node) / 10 * SLOWNESS[version] / target.threads}

    track.costs = costs
    monkeypatch.setattr(baselines, "restore_environment", lambda target, environment: environment)
    return track


def measured(build, home, series_count=1, seconds=10, **fields):
    names = {"workload": build.prepared.workload.name, "target": build.target.name}
    result = measurement(build=build.build, **names, **fields)
    outcome = race_baseline(build, result, home, Detection(race_seconds=seconds), series_count)
    return result.model_copy(update={"baseline_race": outcome})


def night(build, home, **options):
    result = measured(build, home, **options)
    settle_baseline(build, result, home)
    return result.baseline_race


def summary(outcome):
    return outcome.race and outcome.race.verdict, outcome.cause, outcome.moved


def kept_models(home):
    return list(home.root.rglob("model.onnx"))


def test_the_first_build_becomes_the_baseline_and_an_unchanged_one_races_nothing(simulated, model, home):
    assert night(ready(model), home) is None
    assert night(ready(model), home) is None
    assert simulated.probes == []
    assert [path.read_bytes() for path in kept_models(home)] == [model.read_bytes()]


def test_a_slower_release_is_reported_once_and_going_back_is_faster(simulated, model, home):
    night(ready(model), home)
    upgrade = night(ready(model, "2.0"), home)
    assert summary(upgrade) == ("slower", "runtime", True)
    assert (upgrade.baseline.runtime_version, upgrade.race.operators[0].op_type) == ("1.0", "MatMul")
    assert night(ready(model, "2.0"), home) is None
    assert summary(night(ready(model), home)) == ("faster", "runtime", True)
    assert summary(night(ready(model, "2.0"), home)) == ("slower", "runtime", True)


def test_small_slowdowns_add_up_until_they_are_seen(simulated, model, home):
    night(ready(model), home)
    assert summary(night(ready(model, "1.1"), home)) == ("same", "runtime", False)
    assert night(ready(model, "1.1"), home) is None
    outcome = night(ready(model, "1.2"), home)
    assert (outcome.race.verdict, outcome.baseline.runtime_version) == ("slower", "1.0")


def test_an_inconclusive_pair_is_raced_on_three_nights(simulated, model, home):
    simulated.process_noise = 0.2
    night(ready(model), home)
    outcomes = [night(ready(model, "1.1"), home, seconds=3) for _ in range(4)]
    assert [o and summary(o) for o in outcomes] == [("inconclusive", "runtime", False)] * 3 + [None]


def test_the_baseline_outlives_the_user_s_model_file(simulated, model, home):
    night(ready(model), home)
    dense(model, layers=12)
    outcome = night(ready(model), home)
    assert summary(outcome) == ("slower", "model", True)
    assert outcome.race.ratio == pytest.approx(1.2, rel=0.02)
    assert outcome.race.old.build == outcome.baseline
    assert [path.read_bytes() for path in kept_models(home)] == [model.read_bytes()]


def test_a_change_of_threads_has_the_cause_settings(simulated, model, home):
    night(ready(model), home)
    assert summary(night(ready(model, threads=2), home)) == ("faster", "settings", True)


@pytest.mark.parametrize(("layers", "version", "cause"), [(11, "2.0", "runtime"), (20, "1.2", "model")])
def test_a_model_and_a_runtime_that_both_changed_are_raced_apart(
    simulated, model, home, layers, version, cause
):
    night(ready(model), home)
    outcome = night(ready(dense(model, layers), version), home)
    assert summary(outcome) == ("slower", cause, True)
    assert outcome.parts["model"].ratio == pytest.approx(layers / 10, rel=0.02)
    assert outcome.parts["runtime"].ratio == pytest.approx(SLOWNESS[version], rel=0.02)


def test_a_new_model_that_needs_the_new_runtime_is_raced_apart_on_that(simulated, model, home):
    costs = simulated.costs

    def picky(model, version, target):
        if version == "1.0" and len(onnx.load(model).graph.node) > 20:
            raise NotMeasured("unsupported", "The opset is too new.")
        return costs(model, version, target)

    simulated.costs = picky
    night(ready(model), home)
    outcome = night(ready(dense(model, 20), "1.2"), home)
    assert (outcome.cause, outcome.parts["model"].old.build.runtime_version) == ("model", "1.2")


def test_other_inputs_cant_be_raced_and_start_a_new_baseline(simulated, model, home):
    night(ready(model), home)
    outcome = night(ready(model, workload={"dims": {"batch": 7}}), home)
    assert summary(outcome) == (None, "settings", True)
    assert "other inputs" in outcome.note
    assert night(ready(model, "2.0", workload={"dims": {"batch": 7}}), home).race.verdict == "slower"


def test_a_baseline_that_wont_install_is_tried_three_times_and_then_replaced(
    simulated, model, home, monkeypatch
):
    def gone(target, environment):
        raise NotMeasured("unavailable", "https://me:secret@index.example/simple has no onnxruntime 1.0.")

    night(ready(model), home)
    monkeypatch.setattr(baselines, "restore_environment", gone)
    outcomes = [night(ready(model, "2.0"), home) for _ in range(4)]
    assert [outcome and outcome.moved for outcome in outcomes] == [False, False, True, None]
    assert "has no onnxruntime 1.0" in outcomes[0].note
    assert "secret" not in outcomes[0].note


@pytest.mark.parametrize("fields", [{"status": "mismatch"}, {"status": "crashed"}, {"ad_hoc": True}])
def test_failed_and_ad_hoc_measurements_neither_race_nor_become_baselines(simulated, model, home, fields):
    night(ready(model, "1.2"), home, **fields)
    night(ready(model), home)
    assert night(ready(model, "2.0"), home, **fields) is None
    assert night(ready(model, "2.0"), home).baseline.runtime_version == "1.0"


def test_a_kill_before_the_baseline_is_settled_loses_no_race(simulated, model, home):
    night(ready(model), home)
    measured(ready(model, "2.0"), home)
    assert summary(night(ready(model, "2.0"), home)) == ("slower", "runtime", True)


def test_settling_a_measurement_again_counts_no_second_try(simulated, model, home):
    simulated.process_noise = 0.2
    night(ready(model), home)
    result = measured(ready(model, "1.1"), home, seconds=3)
    for _ in range(3):
        settle_baseline(ready(model, "1.1"), result, home)
    assert night(ready(model, "1.1"), home) is not None


def test_a_rename_keeps_the_baseline_after_was_is_removed(simulated, model, home):
    night(ready(model), home)
    night(ready(model, workload={"name": "bert", "was": "encoder"}, name="cpu", was="ort"), home)
    assert night(ready(model, "2.0", workload={"name": "bert"}, name="cpu"), home).race.verdict == "slower"
    assert len(list(home.root.glob("baselines/series/*"))) == 1


def test_series_share_one_copy_of_a_model_until_the_last_has_moved_on(simulated, model, home):
    for agent in ("a", "b"):
        night(ready(model), home, agent=agent)
    assert len(kept_models(home)) == 1
    dense(model, layers=20)
    night(ready(model), home, agent="a")
    assert len(kept_models(home)) == 2
    assert night(ready(model), home, agent="b").race.verdict == "slower"
    assert len(kept_models(home)) == 1


def test_a_workload_s_threshold_and_the_night_s_size_reach_the_race(simulated, model, home):
    night(ready(model), home)
    race = night(ready(model, "1.2", workload={"threshold": 0.1}), home, series_count=200).race
    assert (race.verdict, race.min_change, race.comparisons) == ("same", 0.1, 200)


def test_a_model_overwritten_while_it_was_measured_is_not_kept_as_that_build(simulated, model, home):
    build = ready(model)
    dense(model, layers=20)
    night(build, home)
    assert kept_models(home) == []
    assert night(ready(model), home) is None


def test_a_damaged_copy_of_the_model_is_named_and_never_raced(simulated, model, home):
    night(ready(model), home)
    dense(kept_models(home)[0], layers=3)
    outcome = night(ready(dense(model, 20)), home)
    assert summary(outcome) == (None, "model", True)
    assert "missing or damaged" in outcome.note


def test_a_damaged_baseline_starts_again_and_a_newer_one_is_refused_untouched(simulated, model, home, caplog):
    night(ready(model), home)
    (file,) = home.root.glob("baselines/series/*")
    file.write_text("{")
    assert night(ready(model, "2.0"), home) is None
    assert "starts again" in caplog.text
    assert file.stat().st_mode & 0o077 == 0

    newer = json.dumps(json.loads(file.read_text()) | {"format_version": 99})
    file.write_text(newer)
    with pytest.raises(UserError, match="newer nightlap"):
        night(ready(model), home)
    assert file.read_text() == newer


@pytest.mark.slow
def test_real_processes_race_a_kept_model_with_external_weights_after_the_cache_is_cleared(
    tmp_path, home, monkeypatch
):
    def build(layers):
        shutil.rmtree(tmp_path / "user", ignore_errors=True)
        path = dense(tmp_path / "user" / "net.onnx", layers, width=128, batch=64)
        onnx.save(onnx.load(path), path, save_as_external_data=True, location="weights.bin")
        return replace(ready(path), environment=host_environment())

    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "cache"))
    night(build(2), home)
    shutil.rmtree(tmp_path / "cache")
    outcome = night(build(40), home, seconds=120)
    assert summary(outcome) == ("slower", "model", True)
    assert outcome.race.ratio > 4


@pytest.mark.index
@pytest.mark.slow
def test_the_baseline_s_release_is_installed_again_after_the_cache_is_cleared(
    model, tmp_path, home, monkeypatch
):
    def build(version):
        target = Target(name="ort", version=version)
        return replace(ready(model), target=target, environment=resolve_environment(target))

    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "cache"))
    night(build("1.20.1"), home)
    shutil.rmtree(tmp_path / "cache")
    outcome = night(build(None), home, seconds=0.1)
    assert (outcome.cause, outcome.race.old.build) == ("runtime", outcome.baseline)
    assert outcome.baseline.runtime_version == "1.20.1"


def test_a_slower_load_moves_the_baseline_and_is_blamed_on_what_caused_it(simulated, model, home):
    simulated.load_ms = lambda model, version: 1000 if version == "1.1" else 10
    night(ready(model), home)
    outcome = night(ready(dense(model, 5), "1.1"), home)
    assert summary(outcome) == ("faster", "runtime", True)
    assert outcome.race.metrics["load_ms"].verdict == "worse"
    back = night(ready(model), home)
    assert (summary(back), back.race.metrics["load_ms"].verdict) == (("same", "runtime", True), "better")


def test_a_race_names_the_last_commit_that_had_the_baseline_s_build(simulated, model, home):
    for commit in ("a" * 40, "b" * 40):
        night(ready(model), home, commit=commit)
    assert night(ready(dense(model, 20)), home, commit="c" * 40).baseline_commit == "b" * 40
    assert night(ready(dense(model, 10)), home, commit="d" * 40).baseline_commit == "c" * 40


def test_a_build_with_a_wrong_output_has_its_load_time_raced_and_is_never_an_improvement(
    simulated, model, home
):
    def wrong(version):
        build = ready(model, version)
        return race_load(build, measurement(build=build.build, status="mismatch"), Terms(home), 1)

    simulated.load_ms = lambda model, version: {"1.0": 100, "1.1": 10_000, "1.2": 10}[version]
    assert wrong("1.1") is None
    night(ready(model), home)
    outcome = wrong("1.1")
    assert (summary(outcome), outcome.load.ratio) == ((None, "runtime", False), pytest.approx(100))
    assert (wrong("1.0"), wrong("1.2")) == (None, None)
