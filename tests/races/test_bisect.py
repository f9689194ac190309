import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.records.race import Bisection
from nightlap.engine.diagnosis import bisect as bisecting
from nightlap.engine.diagnosis import spans
from nightlap.engine.stats.bisection import boundary
from nightlap.engine.validation.validate import ValidationResult
from nightlap.tasks.bisecting import summarise
from support.command import nightlap
from support.models import dense, save_model, tensor
from support.track import environment

VERSIONS = [f"1.{minor}" for minor in range(30)]


class Releases:
    """Thirty simulated releases. `slowness` and `status` give each one's by its minor version."""

    def __init__(self, model):
        self.model, self.targets = model, []
        self.slowness, self.status = lambda minor: 1, lambda minor: "ok"

    def resolve(self, target):
        self.targets.append(target)
        version = VERSIONS[-1] if target.version in (None, "latest") else target.version
        if version not in VERSIONS or self.status(VERSIONS.index(version)) == "unavailable":
            raise NotMeasured("unavailable", f"There is no wheel for {version}.")
        return environment(version)

    def validate(self, ready, home, diagnose):
        status = self.status(VERSIONS.index(ready.environment.runtime_version))
        return ValidationResult(status, None if status == "ok" else f"It ended as {status}.")

    def costs(self, model, version, target):
        return {"Conv": 1.0, "LRN": 2 * self.slowness(VERSIONS.index(version)) - 1}

    def command(self, *flags, good="onnxruntime==1.0", bad="onnxruntime==1.29"):
        return nightlap("bisect", self.model, "--good", good, "--bad", bad, *flags)

    def bisect(self, *flags, **ends):
        result = self.command("--json", *flags, **ends)
        assert result.code == 0, result.err
        return result.json


@pytest.fixture
def releases(track, monkeypatch, tmp_path):
    simulated = Releases(dense(tmp_path / "net.onnx"))
    track.costs = simulated.costs
    monkeypatch.setattr(spans, "resolve_environment", simulated.resolve)
    monkeypatch.setattr(bisecting, "validate", simulated.validate)
    monkeypatch.setattr(spans, "releases", lambda target, oldest, newest: VERSIONS)
    return simulated


def blame(found):
    return found["change"], found["last_good"], found["first_bad"]


@given(st.integers(1, 29), st.sets(st.integers(1, 28)))
def test_the_search_ends_at_the_nearest_releases_that_can_be_judged(first_bad, skipped):
    def shows_change(version):
        return None if VERSIONS.index(version) in skipped else VERSIONS.index(version) >= first_bad

    judged = [minor for minor in range(30) if minor not in skipped]
    nearest = max(m for m in judged if m < first_bad), min(m for m in judged if m >= first_bad)
    assert boundary(VERSIONS, shows_change) == tuple(VERSIONS[minor] for minor in nearest)


@pytest.mark.parametrize(("minor", "ratio"), [(1, 5), (17, 1.04), (29, 400)])
def test_a_slowdown_is_found_in_a_few_steps_and_confirmed_with_its_operator(releases, minor, ratio):
    releases.slowness = lambda m: ratio if m >= minor else 1
    found = releases.bisect()
    assert blame(found) == ("slower", f"1.{minor - 1}", f"1.{minor}")
    assert found["race"]["ratio"] == pytest.approx(ratio, rel=0.02)
    assert found["race"]["operators"][0]["op_type"] == "LRN"
    assert (found["confirmed"], found["mended_in"], found["releases"]) == (True, None, 30)
    assert len(found["steps"]) <= 7


def test_a_small_early_drift_doesnt_take_the_blame_for_a_large_step(releases):
    releases.slowness = lambda m: (1.3 if m >= 3 else 1) * (4 if m >= 20 else 1)
    found = releases.bisect()
    assert blame(found) == ("slower", "1.19", "1.20")
    assert "Other releases changed it too" in found["note"]


def test_releases_that_wont_install_or_load_are_skipped_and_named(releases):
    releases.slowness = lambda m: 3 if m >= 15 else 1
    releases.status = lambda m: {0: "unsupported", 14: "unavailable", 15: "crashed"}.get(m, "ok")
    found = releases.bisect()
    assert (blame(found), found["untested"]) == (("slower", "1.13", "1.16"), ["1.14", "1.15"])
    assert "may have come with 1.14, 1.15" in releases.command().out


def test_a_flow_run_names_the_skipped_releases_and_the_fix_too(releases):
    releases.status = lambda m: "unavailable" if m == 5 else "mismatch" if 6 <= m < 12 else "ok"
    summary = summarise(Bisection.model_validate(releases.bisect()))
    assert summary.startswith("1.6 gives a wrong output, and 1.4 doesn't.")
    assert "may have come with 1.5" in summary
    assert "fixed in 1.12" in summary


@pytest.mark.parametrize("afterwards", [1, 0.6])
def test_a_slowdown_that_came_and_went_is_found_with_its_fix(releases, afterwards):
    releases.slowness = lambda m: 1 if m < 22 else 80 if m == 22 else afterwards
    found = releases.bisect()
    assert (blame(found), found["mended_in"]) == (("slower", "1.21", "1.22"), "1.23")


def test_a_wrong_output_that_came_and_went_is_found_with_its_fix(releases):
    releases.status = lambda m: "mismatch" if 6 <= m < 12 else "ok"
    found = releases.bisect()
    assert (blame(found), found["mended_in"]) == (("wrong_output", "1.5", "1.6"), "1.12")
    assert "1.6 gives a wrong output, and 1.5 doesn't." in releases.command().out


@pytest.mark.parametrize(("status", "change"), [("mismatch", "wrong_output"), ("crashed", "broken")])
def test_a_failure_is_found_with_no_race(releases, track, status, change):
    releases.status = lambda m: status if m >= 9 else "ok"
    found = releases.bisect()
    assert (blame(found), found["reason"]) == ((change, "1.8", "1.9"), f"It ended as {status}.")
    assert track.probes == []


def test_a_failure_that_doesnt_come_back_is_not_blamed_on_a_release(releases):
    flakes = iter(["crashed"] * 2)  # It is asked at the install, and at the first validation.
    releases.status = lambda m: next(flakes, "ok") if m == 29 else "ok"
    found = releases.bisect()
    assert (found["confirmed"], found["first_bad"]) == (False, None)
    assert "doesn't show on every run" in found["note"]


def test_a_speed_up_is_found_in_either_direction(releases):
    releases.slowness = lambda m: 0.55 if m >= 27 else 1
    assert blame(releases.bisect()) == ("faster", "1.26", "1.27")
    assert blame(releases.bisect(good="latest", bad="1.0")) == ("slower", "1.27", "1.26")


def test_releases_that_differ_by_noise_are_not_blamed_unless_min_change_asks(releases):
    releases.slowness = lambda m: 1.08 if m % 7 == 3 else 1
    assert blame(releases.bisect()) == (None, None, None)
    assert blame(releases.bisect("--min-change", "5%")) == ("slower", "1.2", "1.3")


def test_a_slowdown_spread_over_many_releases_is_not_pinned_on_one(releases):
    releases.slowness = lambda m: 1.004**m
    found = releases.bisect()
    assert (found["confirmed"], found["first_bad"], found["race"]["verdict"]) == (False, None, "same")
    assert "spread over several releases" in found["note"]


def test_ends_that_differ_by_drift_dont_hide_a_fault_that_came_and_went(releases):
    releases.slowness = lambda m: 1.004**m
    releases.status = lambda m: "mismatch" if 6 <= m < 12 else "ok"
    assert blame(releases.bisect()) == ("wrong_output", "1.5", "1.6")


def test_every_release_gets_the_threads_and_options_of_the_suite_s_target(releases, tmp_path):
    releases.slowness = lambda m: 3 if m >= 15 else 1
    releases.model = tmp_path / "suite.toml"
    releases.model.write_text(
        '[[workload]]\nname = "net"\nmodel = "net.onnx"\n'
        '[[target]]\nname = "cv"\nruntime = "opencv"\n'
        '[[target]]\nname = "ort"\nversion = ["1.3", "1.4"]\nthreads = 2\n'
        "options.enable_mem_pattern = false\n"
    )
    assert releases.bisect()["first_bad"] == "1.15"
    assert {(t.threads, *t.options) for t in releases.targets} == {(2, "enable_mem_pattern")}


def test_a_good_end_that_is_wrong_is_refused(releases):
    releases.status = lambda m: "mismatch"
    result = releases.command()
    assert result.code == 1
    assert "1.0, the good end, already gives a wrong output" in result.err


@pytest.mark.parametrize(
    ("good", "bad", "code", "words"),
    [
        ("onnxruntime==1.0", "opencv==4.9.0.80", 2, "one runtime on one device"),
        ("1.29", "latest", 2, "both onnxruntime 1.29"),
        ("1.0", "1.99", 1, "no wheel for 1.99"),
        ("1.0", "1.x", 2, "nor a release"),
    ],
)
def test_bad_ends_get_the_cause(releases, good, bad, code, words):
    result = releases.command(good=good, bad=bad)
    assert (result.code, result.out) == (code, "")
    assert words in result.err


@pytest.mark.index
@pytest.mark.slow
def test_a_real_release_that_folds_padding_wrongly_is_found(tmp_path):
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node("AveragePool", ["padded"], ["y"], kernel_shape=[2, 2]),
    ]
    ends = [tensor("x", [1, 1, 4, 4])], [tensor("y", [1, 1, 4, 4])]
    pads = {"pads": np.array([0, 0, 0, 0, 0, 0, 1, 1])}
    model = save_model(tmp_path / "pool.onnx", nodes, *ends, pads, opset=19, ir_version=9)
    found = nightlap("bisect", model, "--good", "1.19.2", "--bad", "1.20.1", "--json").json
    assert blame(found) == ("wrong_output", "1.19.2", "1.20.0")
    assert found["divergence"]["optimisation"]


def test_a_slow_load_is_pointed_out_and_then_followed(releases, track):
    track.load_ms = lambda model, version: 1000 if VERSIONS.index(version) >= 21 else 10
    assert "load time is 100x slower: follow that with --by load_ms" in releases.bisect()["note"]
    found = releases.bisect("--by", "load_ms")
    assert (blame(found), found["by"]) == (("worse", "1.20", "1.21"), "load_ms")
    printed = releases.command("--by", "load_ms", bad="latest").out
    assert "1.21 is worse than 1.20: load time is 100x slower." in printed
    assert "latest is 1.29." in printed


def test_a_slow_load_that_came_and_went_is_found_with_its_fix(releases, track):
    track.load_ms = lambda model, version: 1000 if version == "1.4" else 10
    found = releases.bisect("--by", "load_ms")
    assert (blame(found), found["mended_in"]) == (("worse", "1.3", "1.4"), "1.5")


def test_load_time_is_followed_through_releases_that_are_also_wrong(releases, track):
    releases.status = lambda m: "mismatch" if m >= 10 else "ok"
    assert blame(releases.bisect("--by", "load_ms")) == ("wrong_output", "1.9", "1.10")
    track.load_ms = lambda model, version: 1000 if VERSIONS.index(version) >= 21 else 10
    found = releases.bisect("--by", "load_ms")
    assert (blame(found), found["race"]) == (("worse", "1.20", "1.21"), None)
    assert found["note"].endswith("gives a wrong output.")


def test_an_unknown_metric_gets_the_nearest_one(releases):
    result = releases.command("--by", "load")
    assert result.code == 2
    assert 'Did you mean "load_ms"?' in result.err


def test_a_search_that_finds_nothing_doesnt_clear_the_releases_that_it_couldnt_judge(releases):
    assert "and no release between them is wrong" in releases.bisect()["note"]
    releases.status = lambda m: {4: "crashed", 9: "unavailable"}.get(m, "ok")
    assert "Between them, 1.4, 1.9 couldn't be judged, and no other is wrong" in releases.bisect()["note"]
    releases.status = lambda m: "ok" if m in (0, 29) else "crashed"
    assert releases.bisect()["note"].endswith("1.28 couldn't be judged.")
