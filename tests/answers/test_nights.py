"""Answers from night to night: the real pipeline and warehouse, with the timing and the races left out."""

import shlex
import shutil
from datetime import timedelta

import numpy as np
import pytest

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.home import Home
from nightlap.engine.measure import kept_answers, steps
from nightlap.engine.measure.races import baselines
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.suite.loading import parse_suite
from nightlap.warehouse.findings.detect import detect
from nightlap.warehouse.findings.messages import evidence_line, next_step, sentence
from nightlap.warehouse.findings.triage import decide, reopen
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.storage.writer import writing
from support.classifiers import AGAINST_CLASS_3, PRUNED, WEIGHTS, classifier, labelled, logits, nudged, saved
from support.command import nightlap

NEGATED = {"w3": -WEIGHTS["w3"]}
LABELS = {"data": "data.npz", "labels": "label"}


def refusing(status, reason):
    def refuse(*_):
        raise NotMeasured(status, reason)

    return refuse


class Nights:
    """The agent has a home of its own, and only bundles reach the warehouse's."""

    def __init__(self, folder, home):
        self.folder, self.home, self.agent_home = folder, home, Home(folder / "agent")
        self.keys, self.target = {"dims": {"batch": 64}}, {}
        saved(folder / "data.npz", **labelled())

    def measure(self, **weights):
        classifier(self.folder / "net.onnx", **weights)
        tables = {"workload": [{"name": "net", "model": "net.onnx", **self.keys}], "target": [self.target]}
        suite = parse_suite(tables, self.folder, "suite.toml")
        write_bundle(self.home, run := suite.new_run("cpu"))
        pipeline = steps.Pipeline(
            suite, suite.pairs(), self.agent_home, "cpu", run_id=run.id, store=self._send
        )
        with pipeline.attempt(suite.pairs()[0]):
            build = pipeline.fetch(suite.pairs()[0])
            pipeline.save(build, pipeline.benchmark(build, pipeline.validate(build)))
        assert not pipeline.results.faults, pipeline.results.faults[0]
        return pipeline.results.measurements[0]

    def _send(self, measurement):
        write_bundle(self.home, measurement)

    def findings(self):
        with writing(self.home) as warehouse:
            append(warehouse)
            return sorted(detect(warehouse), key=lambda finding: finding.since)

    def states(self):
        return [(finding.kind, finding.state) for finding in self.findings()]

    def accept(self):
        decide(self.home, [self.findings()[-1].id], "accepted", None)

    def kept_models(self):
        return len(list((self.agent_home.root / "baselines" / "models").iterdir()))


@pytest.fixture
def nights(tmp_path, home, monkeypatch):
    monkeypatch.setattr(steps, "STAGES", steps.STAGES[:1])
    monkeypatch.setattr(steps, "race_load", lambda *_: None)
    return Nights(tmp_path, home)


def test_damage_opens_one_finding_that_night_which_recovers_with_answers_like_the_old(nights):
    assert nights.measure().answers.new_build == []
    assert nights.measure(**PRUNED).answers.new_build == ["model"]
    (found,) = nights.findings()
    assert (found.kind, found.state, found.cause, found.first_node) == (
        "answers_changed",
        "open",
        "model",
        "middle",
    )
    assert sentence(found).startswith("net[batch=64] gives other answers on onnxruntime since")
    assert all(words in sentence(found) for words in ("generated examples", '"middle" (MatMul)', '"w2"'))
    assert next_step(found, nights.home) == f"nightlap findings accept {found.id} --home {nights.home.root}"
    assert nights.measure(**PRUNED).answers.new_build == []
    nights.measure(**PRUNED, bias=np.full(5, 1e-4))
    assert [(each.id, each.state, each.new) for each in nights.findings()] == [(found.id, "open", False)]
    nights.measure(**nudged(0.001))
    assert nights.states() == [("answers_changed", "recovered")]


def test_accepting_at_the_warehouse_makes_the_new_answers_normal(nights):
    nights.measure()
    nights.measure(**PRUNED)
    nights.accept()
    nights.measure(**PRUNED, bias=np.full(5, 1e-4))
    assert nights.states() == [("answers_changed", "accepted")]
    nights.measure()
    assert nights.states() == [("answers_changed", "accepted"), ("answers_changed", "open")]
    reopen(nights.home, [nights.findings()[0].id])
    assert {state for _, state in nights.states()} == {"recovered"}


def test_accepting_the_latest_of_several_changes_settles_them_all(nights):
    for weights in ({}, PRUNED, NEGATED, PRUNED | NEGATED, nudged(2)):
        nights.measure(**weights)
    assert nights.states() == [("answers_changed", "open")] * 4
    # The speed baseline holds the first, which the answers have let go.
    assert nights.kept_models() == kept_answers.MOST_KEPT + 1
    nights.accept()
    assert nights.states() == [("answers_changed", "accepted")] * 4


def test_small_changes_add_up(nights):
    nights.keys |= {"answers": {"outputs": {"logits": "tensor"}}}
    for step in range(2):
        nights.measure(w3=WEIGHTS["w3"] * 1.03**step)
    assert nights.states() == []
    nights.measure(w3=WEIGHTS["w3"] * 1.03**2)
    assert nights.states() == [("answers_changed", "open")]


@pytest.mark.parametrize(
    ("answers", "state"), [(False, "accepted"), ({"flipped": 1.0, "rel_l2": 9.0}, "recovered")]
)
def test_a_workload_can_widen_the_limit_or_turn_it_off(nights, answers, state):
    nights.measure()
    nights.measure(**PRUNED)
    nights.keys |= {"answers": answers}
    nights.measure(**PRUNED)
    assert nights.measure(**NEGATED).answers.new_build == ["model"]
    assert nights.states() == [("answers_changed", state)]


def test_with_labels_a_fall_is_a_regression_and_a_gain_raises_nothing_and_becomes_normal(nights, monkeypatch):
    nights.keys |= {"quality": LABELS}
    nights.measure(**AGAINST_CLASS_3)
    best = nights.measure().readings[0].value
    assert nights.states() == []
    fallen = nights.measure(**AGAINST_CLASS_3).readings[0].value
    (found,) = nights.findings()
    assert (found.kind, found.metric, found.before, found.after) == ("regression", "accuracy", best, fallen)
    assert found.ratio == fallen / best
    assert all(words in sentence(found) for words in ("lower accuracy", "class 3 fell most", '"head" (Gemm)'))
    assert "On the same examples" in evidence_line(found)
    (lost,) = nightlap(*shlex.split(next_step(found, nights.home))[1:]).json
    assert set(labelled()["label"][lost["lost_rows"]]) == {3}
    runs = []
    monkeypatch.setattr(Probe, "run", lambda *given, run=Probe.run: runs.append(1) or run(*given))
    assert nights.measure(**AGAINST_CLASS_3).readings[0].value == fallen
    assert len(runs) < 10, "an unchanged night scored the data again"
    nights.measure()
    assert nights.states() == [("regression", "recovered")]


def test_new_data_starts_a_new_baseline_and_says_so(nights):
    nights.keys |= {"quality": LABELS}
    first, data = nights.measure(), labelled()
    saved(nights.folder / "data.npz", x=data["x"], label=np.roll(data["label"], 1))
    second = nights.measure()
    assert second.readings[0].value < first.readings[0].value / 2
    assert any("accuracy starts a new baseline" in warning for warning in second.warnings)
    assert (nights.measure().warnings, nights.states()) == (first.warnings, [])


def test_bad_data_makes_the_series_invalid_before_anything_is_measured(nights):
    nights.keys |= {"quality": LABELS | {"labels": "lable"}}
    failed = nights.measure()
    assert (failed.status, failed.validation) == ("invalid", None)
    assert 'Did you mean "label"' in failed.reason


def test_of_two_things_that_changed_the_one_that_moved_the_answers_is_the_cause(nights):
    nights.target = {"name": "cpu"}
    nights.measure()
    nights.target |= {"runtime": "opencv"}
    assert nights.measure(**PRUNED).answers.new_build == ["model", "runtime"]
    assert [finding.cause for finding in nights.findings()] == ["model"]


def test_a_runtime_that_cannot_be_restored_is_said_and_the_model_is_still_compared(nights, monkeypatch):
    nights.target = {"name": "cpu"}
    nights.measure()
    nights.target |= {"runtime": "opencv"}
    monkeypatch.setattr(baselines, "restore_environment", refusing("unavailable", "The index is down."))
    assert "The index is down." in nights.measure().warnings[-1]
    assert nights.states() == []
    nights.measure(**PRUNED)
    assert nights.states() == [("answers_changed", "open")]


def test_a_lost_copy_of_the_accepted_model_is_no_all_clear(nights):
    nights.measure()
    shutil.rmtree(nights.agent_home.root / "baselines" / "models")
    nights.measure(**nudged(0.001))
    (found,) = nights.findings()
    assert (found.state, "missing or damaged" in found.detail) == ("open", True)


def test_an_agent_that_lost_its_home_lets_no_new_model_pass_uncompared(nights):
    for weights in ({}, nudged(0.001)):
        nights.measure(**weights)
    shutil.rmtree(nights.agent_home.root)
    nights.measure(**nudged(0.001))
    assert nights.states() == []
    shutil.rmtree(nights.agent_home.root)
    nights.measure(**PRUNED)
    (found,) = nights.findings()
    assert (found.state, found.cause, "lost the accepted build" in found.detail) == ("open", "model", True)
    nights.accept()
    nights.measure(**PRUNED, bias=np.full(5, 1e-4))
    assert nights.states() == [("answers_changed", "accepted")]


def test_a_comparison_that_died_is_tried_again(nights, monkeypatch):
    nights.measure()
    with monkeypatch.context() as patch:
        patch.setattr(kept_answers, "compare_answers", refusing("crashed", "It was killed."))
        nights.measure(**nudged(0.001))
    assert nights.states() == [("answers_changed", "open")]
    nights.measure(**nudged(0.001))
    assert nights.states() == [("answers_changed", "recovered")]


def test_a_runtime_that_is_gone_recovers_nothing_that_another_runtime_caused(nights, monkeypatch):
    # Any difference in rounding is then a change.
    nights.keys |= {"answers": {"rel_l2": 0.0}}
    nights.target = {"name": "cpu"}
    nights.measure()
    nights.target |= {"runtime": "opencv"}
    nights.measure()
    assert [(finding.state, finding.cause) for finding in nights.findings()] == [("open", "runtime")]
    monkeypatch.setattr(baselines, "restore_environment", refusing("unavailable", "The index is down."))
    nights.target |= {"threads": 2}
    nights.measure()
    assert nights.states() == [("answers_changed", "open")]


def test_a_runtime_that_is_gone_for_good_gives_way_to_tonights(nights, monkeypatch):
    nights.target = {"name": "cpu"}
    nights.measure()
    nights.target |= {"runtime": "opencv"}
    with monkeypatch.context() as patch:
        patch.setattr(baselines, "restore_environment", refusing("unavailable", "It was yanked."))
        for _ in range(baselines.MOST_TRIES):
            last = nights.measure()
    assert (last.answers.stands_with, nights.states()) == (last.build.id, [])
    assert nights.measure().answers == last.answers


def test_answers_between_two_kept_builds_keep_both_so_that_changes_still_add_up(nights, monkeypatch):
    nights.keys |= {"answers": {"outputs": {"logits": "tensor"}}}
    for scale in (1, 1.08, 1.04):
        nights.measure(w3=WEIGHTS["w3"] * scale)
    assert nights.states() == [("answers_changed", "recovered")]
    monkeypatch.setattr(kept_answers, "KEPT_AFTER_LEAVING", timedelta(0))
    nights.measure(w3=WEIGHTS["w3"] * 1.1)
    assert nights.states()[1:] == [("answers_changed", "open")]


def test_accepting_two_changes_at_once_leaves_neither_open_as_another_kind(nights):
    nights.keys |= {"quality": LABELS}
    # Both get nearly everything wrong, in other ways, and the labels can't say which is worse.
    for shift in (0, 1, 2):
        nights.measure(w3=np.roll(WEIGHTS["w3"], shift, axis=1))
    assert nights.states() == [("regression", "open")] * 2
    decide(nights.home, [finding.id for finding in nights.findings()], "accepted", None)
    assert set(nights.states()) == {("regression", "accepted"), ("answers_changed", "accepted")}


def test_a_new_model_that_fails_its_stored_outputs_is_told_from_the_last_that_passed(nights):
    x = labelled(64)["x"]
    np.save(nights.folder / "x.npy", x)
    np.save(nights.folder / "y.npy", logits(x).astype(np.float32))
    nights.keys = {"inputs": {"x": {"file": "x.npy"}}, "outputs": {"logits": {"file": "y.npy"}}}
    assert nights.measure().status == "ok"
    assert nights.measure(**PRUNED).status == "mismatch"
    (found,) = nights.findings()
    assert 'The change begins at "middle" (MatMul)' in sentence(found)
    assert "head" not in sentence(found)
    harmless = nights.measure(**nudged(0.003))
    assert harmless.status == "mismatch"
    assert all(words in harmless.reason for words in ("Same answers", "store its outputs"))


def test_a_home_that_keeps_no_answers_yet_starts_from_its_baseline(nights):
    nights.measure()
    shutil.rmtree(nights.agent_home.root / "baselines" / "answers")
    nights.measure(**PRUNED)
    assert nights.states() == [("answers_changed", "open")]


def test_answers_follow_a_rename_and_old_ones_are_let_go(nights, monkeypatch):
    nights.measure(**NEGATED)
    nights.measure()
    nights.keys |= {"name": "renamed", "was": "net"}
    monkeypatch.setattr(kept_answers, "KEPT_AFTER_LEAVING", timedelta(0))
    check = nights.measure(**PRUNED).answers
    assert [each.answers.first_node for each in check.comparisons] == ["middle"]


@pytest.mark.slow
def test_a_night_fails_the_gate_and_shows_the_change_everywhere(prefect_api, webhook, tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTLAP_ALERT_URLS", webhook.url)
    monkeypatch.chdir(tmp_path)
    saved(tmp_path / "data.npz", **labelled())
    (tmp_path / "suite.toml").write_text(
        '[[workload]]\nname = "plain"\nmodel = "net.onnx"\n'
        '[[workload]]\nname = "labelled"\nmodel = "net.onnx"\n'
        'quality = { data = "data.npz", labels = "label" }\n'
        "[timing]\nruns = 20\nmin_seconds = 0\nprocesses = 1\n"
        "[detection]\nmin_change = 0.9\nrace_seconds = 1\n"
    )
    classifier(tmp_path / "net.onnx")
    nightlap("run", "suite.toml")
    classifier(tmp_path / "net.onnx", **PRUNED)
    night = nightlap("run", "suite.toml")
    assert (night.code, night.out.count("new build (model)")) == (1, 2)
    alert = " ".join(message["message"] for message in webhook.messages)
    assert all(words in alert for words in ("gives other answers", "lower accuracy", "middle")), alert
    checked = nightlap("check", "--json").json
    found = {f["metric"]: f for f in checked["findings"] if f["evidence"] == "answers"}
    assert {name: f["kind"] for name, f in found.items()} == {
        "answers": "answers_changed",
        "accuracy": "regression",
    }
    assert {r["name"]: r["outcome"] for r in checked["gate"]["results"]}["same_answers"] == "failed"
    rows = nightlap(
        "sql", "SELECT verdict, first_node, quality_verdict FROM answers ORDER BY workload", "--json"
    ).json
    assert [list(row.values()) for row in rows] == [
        ["changed", "middle", "worse"],
        ["changed", "middle", None],
    ]
    values = nightlap(
        "sql", "SELECT value FROM metrics WHERE metric = 'accuracy' ORDER BY measured_at", "--json"
    ).json
    assert [row["value"] for row in values] == [found["accuracy"]["before"], found["accuracy"]["after"]]
    nightlap("findings", "accept", found["answers"]["id"], found["accuracy"]["id"])
    results = nightlap("check", "--json").json["gate"]["results"]
    assert {r["name"]: r["outcome"] for r in results}["same_answers"] == "passed"


def test_changed_answers_name_the_commits_since_the_run_before(nights, monkeypatch):
    for letter, weights in (("a", {}), ("b", {}), ("c", PRUNED)):
        monkeypatch.setattr(steps, "current_commit", lambda root, commit=letter * 40: (commit, False))
        nights.measure(**weights)
    assert "in commits bbbbbbb..ccccccc" in sentence(nights.findings()[0])
