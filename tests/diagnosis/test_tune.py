"""Models are really made, validated and judged. Only slow tests time them: the rest plant their speeds."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import tomllib
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx import helper

import nightlap
from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.records.answers import AnswerComparison, Answers, OutputChange, QualityChange
from nightlap.engine.diagnosis.search import OutOfTime, Search
from nightlap.engine.diagnosis.tune import choices, climb, spinning
from nightlap.engine.diagnosis.tune.climb import is_within_limit
from nightlap.engine.diagnosis.tune.goals import Goal, Outcome
from nightlap.engine.diagnosis.tune.variants import Form, Variants
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.stats.ratios import Estimate
from nightlap.engine.suite.loading import load_suite
from support import command
from support.classifiers import WEIGHTS, build, classifier, labelled, saved
from support.models import dense, save_model, tensor
from support.translator import translator_decoder, translator_encoder
from support.webgpu import webgpu

__all__ = ["webgpu"]

SETTINGS = ["model", "runtime"]
PRECISION = ["runtime", "threads", "options", "shapes"]
NO_ARENA = {"enable_cpu_mem_arena": False}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(choices, "usable_cores", lambda: 2)


@pytest.fixture
def plant(monkeypatch):
    """Races give the ratio of `cost(ready)`; the last one that of `last_cost`, if there is one."""

    def planted(cost, last_cost=None):
        def race(goal, search, old, new, doing, seconds, last=False):
            search.step(doing)
            figure = last_cost if last and last_cost else cost
            ratio = figure(new) / figure(old)
            return Outcome({}, Estimate(ratio, ratio / 1.005, ratio * 1.005))

        monkeypatch.setattr(Goal, "race", race)

    return planted


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def float_products(ready):
    return 1 + sum(op in ("MatMul", "Gemm") for op in operators(ready.prepared.model.path))


def threads_then_arena(ready):
    """The arena only matters on two threads, and two threads only help with the basic level."""
    target = ready.target
    basic = target.options.get("graph_optimization_level") == "basic"
    cost = {(1, False): 1, (1, True): 0.9, (2, False): 1.1, (2, True): 0.6}[target.threads, basic]
    return cost * (0.8 if target.threads == 2 and basic and "enable_cpu_mem_arena" in target.options else 1)


@pytest.mark.slow
def test_it_climbs_until_no_change_helps_and_then_keeps_its_own_result(plant):
    plant(threads_then_arena)
    model = dense(Path("net.onnx"))
    found = command.nightlap("tune", model, "--keep", "model", "--keep", "runtime", "--to", "out", "--json")
    best = found.json["best"]
    assert (found.code, found.json["confirmed"], best["threads"]) == (0, True, 2)
    assert best["options"] == {"graph_optimization_level": "basic", **NO_ARENA}
    assert best["low"] < best["ratio"] == pytest.approx(0.48)
    assert Path(best["model"]).samefile(model)
    assert best["answers"]["verdict"] == "same"
    tried = {key for row in found.json["candidates"] for key in row["options"]}
    assert {"session.intra_op.allow_spinning", "session.set_denormal_as_zero"} <= tried
    (target,) = load_suite(Path("out/suite.toml")).targets
    assert (target.threads, target.options) == (2, best["options"])
    scope = {}
    exec(found.json["python"], scope)
    assert scope["run"]({"x": np.ones((1, 16), "f")})[0].shape == (1, 16)

    again = command.nightlap("tune", "out/suite.toml", "--keep", "model", "--keep", "runtime")
    assert "Keep what you have" in again.out
    assert load_suite(Path("tuned-net/suite.toml")).targets == (target,)


def test_a_lucky_leader_loses_the_last_race(plant):
    plant(lambda ready: 1 / ready.target.threads, last_cost=lambda ready: 1 - ready.target.threads / 25)
    found = nightlap.tune(dense(Path("net.onnx")), keep=[*SETTINGS, "options"])
    assert found.best is None
    assert found.candidates[0].ratio == pytest.approx(0.92 / 0.96)
    assert "doesn't show a gain of 5%" in found.notes[0]


@pytest.mark.slow
def test_a_leader_that_dies_in_the_last_race_gives_way_to_the_one_before(plant):
    def last_cost(ready):
        if ready.target.options:
            raise NotMeasured("crashed", "It died of SIGSEGV.")
        return 1 / ready.target.threads

    plant(lambda r: (0.8 if r.target.options == NO_ARENA else 1) / r.target.threads, last_cost)
    found = nightlap.tune(dense(Path("net.onnx")), keep=SETTINGS)
    assert (found.best.threads, found.best.options, found.confirmed) == (2, {}, True)
    assert [row.options for row in found.candidates if row.status == "crashed"] == [NO_ARENA]


def test_a_candidate_that_hangs_is_a_row_and_leaves_the_budget_to_the_others(plant, monkeypatch):
    validate = Search.validate

    def hanging(search, ready, doing):
        if ready.target.threads == 2:
            # The clock is wound on to the nearest deadline.
            signal.raise_signal(signal.SIGALRM)
        return validate(search, ready, doing)

    monkeypatch.setattr(Search, "validate", hanging)
    plant(lambda ready: 0.5 if ready.target.options == NO_ARENA else 1)
    found = nightlap.tune(dense(Path("net.onnx")), keep=SETTINGS, budget=10_000)
    assert (found.candidates[0].status, "--budget" in found.candidates[0].reason) == ("timeout", True)
    assert (found.best.options, found.stopped) == (NO_ARENA, None)


def test_a_wrong_variant_is_never_timed_and_the_export_is_not_blamed(plant, monkeypatch):
    def checked(ready, found):
        is_variant = ready.prepared.model.path.name != "net.onnx"
        return replace(found, status="mismatch", reason="Check the export.") if is_variant else found

    monkeypatch.setattr(climb, "validate_scenarios", checked)
    plant(lambda ready: 1 if ready.prepared.model.path.name == "net.onnx" else 0.1)
    found = nightlap.tune(dense(Path("net.onnx")), keep=[*PRECISION, "precision"])
    (row,) = found.candidates
    assert (found.best, row.status, row.ratio) == (None, "mismatch", None)
    assert "not your export" in row.reason


def test_for_throughput_more_is_better_and_the_suites_get_their_callers(plant):
    plant(lambda ready: ready.target.threads)
    found = nightlap.tune(dense(Path("net.onnx")), goal="throughput", keep=[*SETTINGS, "options"], to="out")
    assert (found.best.threads, found.best.ratio, found.metric.name) == (2, 2, "calls_per_second")
    for name in ("start", "suite"):
        assert load_suite(Path(f"out/{name}.toml")).workloads[0].scenarios["callers"] >= 1


@pytest.mark.parametrize(
    ("stop", "stopped", "code"), [(KeyboardInterrupt, "interrupt", 130), (OutOfTime, "budget", 0)]
)
def test_a_crash_is_a_row_and_a_stop_gives_the_best_so_far(plant, stop, stopped, code):
    def cost(ready):
        if "graph_optimization_level" in ready.target.options:
            raise NotMeasured("crashed", "It died of SIGSEGV.")
        if ready.target.options == NO_ARENA:
            raise stop
        return 1 / ready.target.threads

    plant(cost)
    found = nightlap.tune(dense(Path("net.onnx")), keep=SETTINGS, to="out")
    assert [row.status for row in found.candidates] == ["ok", "ok", "crashed", "crashed"]
    assert (found.best.threads, found.stopped, found.exit_status) == (2, stopped, code)
    assert found.confirmed == (stopped == "budget")
    assert "SIGSEGV" in Path("out/report.md").read_text()


def test_with_no_time_it_claims_nothing():
    found = command.nightlap("tune", dense(Path("net.onnx")), "--budget", 0.001)
    assert (found.code, "Keep" in found.out, "before any candidate" in found.out) == (1, False, True)


def test_int8_is_calibrated_on_the_data_and_judged_by_its_labels(plant):
    plant(lambda ready: 0.5 if "QuantizeLinear" in operators(ready.prepared.model.path) else 1)
    model, data = classifier(Path("<net>.onnx")), saved("test.npz", **labelled())
    before = model.read_bytes()
    found = nightlap.tune(model, data=data, labels="label", margin=0.03, keep=PRECISION, to="out")
    assert [row.variant for row in found.candidates] == ["dynamic int8", "static int8", "simplified"]
    assert all(row.status == "ok" and Path(row.model).is_file() for row in found.candidates)
    assert (found.best.variant, Path(found.best.model)) == ("static int8", Path("out/model.onnx").absolute())
    assert (found.best.quality.examples, found.best.quality.margin) == (2000, 0.03)
    assert model.read_bytes() == before
    assert "256 of the 2,000 examples that judged the winner also calibrated it" in found.notes[0]
    assert len(ElementTree.parse("out/plot.svg").findall(".//{*}circle")) == 3
    again = nightlap.tune("out/suite.toml", keep=PRECISION)
    assert again.best is None
    assert "quantised already" in again.notes[0]


def with_outlier(path):
    """One huge feature reaches `middle`, which ignores it. In eight bits it drowns the others."""
    nodes = [
        helper.make_node("MatMul", ["x", "w1"], ["a"]),
        helper.make_node("Add", ["a", "outlier"], ["b"]),
        helper.make_node("Relu", ["b"], ["c"]),
        helper.make_node("Gemm", ["c", "w2"], ["d"], "middle"),
        helper.make_node("Tanh", ["d"], ["e"]),
        helper.make_node("MatMul", ["e", "w3"], ["y"]),
    ]
    first = np.arange(16) == 0
    weights = {**WEIGHTS, "w2": WEIGHTS["w2"] * ~first[:, None], "outlier": 1000 * first.astype("f")}
    del weights["bias"]
    return save_model(path, nodes, [tensor("x", ["batch", 8])], [tensor("y", ["batch", 5])], weights)


@pytest.mark.slow
def test_the_most_sensitive_node_is_left_in_float_and_generated_inputs_calibrate_nothing(plant):
    plant(float_products)
    found = nightlap.tune(with_outlier(Path("net.onnx")), keep=PRECISION)
    whole, mended, _ = found.candidates
    assert (whole.status, whole.eligible, whole.answers.verdict) == ("ok", False, "changed")
    assert mended == found.best
    assert (mended.float_nodes, mended.answers.verdict) == (["middle"], "same")
    assert operators(mended.model).count("MatMulInteger") == 2
    assert "judged on generated inputs" in found.notes[0]
    assert "Static int8 wasn't tried" in found.notes[1]


@pytest.mark.slow
def test_a_long_search_for_sensitive_nodes_leaves_time_for_the_settings(plant, monkeypatch):
    def endless(*_):
        signal.raise_signal(signal.SIGALRM)
        yield "middle"

    monkeypatch.setattr(climb, "most_sensitive", endless)
    plant(lambda ready: float_products(ready) / ready.target.threads)
    found = nightlap.tune(with_outlier(Path("net.onnx")), keep=["runtime", "options", "shapes"], to="out")
    assert (found.best.variant, found.best.threads, found.stopped) == ("original", 2, None)
    assert any("half of the time" in note for note in found.notes)


@pytest.mark.slow
def test_a_form_that_missed_the_limit_is_not_eligible_on_another_runtime(plant, monkeypatch):
    monkeypatch.setattr(choices, "registered", lambda kind: ["opencv"])
    plant(lambda ready: 1)
    found = nightlap.tune(with_outlier(Path("net.onnx")), keep=PRECISION[1:])
    lossy = [row for row in found.candidates if row.variant == "dynamic int8"]
    assert [(row.runtime, row.status, row.eligible) for row in lossy] == [
        (runtime, "ok", False) for runtime in ("onnxruntime", "opencv")
    ]


@pytest.mark.slow
def test_a_decoder_is_tuned_and_written_with_its_encoder_and_its_settings(plant):
    plant(lambda ready: 0.5 if ready.prepared.model.path.stem == "simplified" else 1)
    Path("t5").mkdir()
    translator_decoder(Path("t5/decoder_model.onnx"), cached=False)
    translator_decoder(Path("t5/decoder_with_past_model.onnx"), cached=True)
    translator_encoder(encoder := Path("t5/encoder_model.onnx"))
    onnx.save(onnx.load(encoder), encoder, save_as_external_data=True, location="table", size_threshold=0)
    Path("t5/config.json").write_text('{"decoder_start_token_id": 3}')
    Path("s.toml").write_text('[[workload]]\nname = "a"\nmodel = "t5"\ndecode = { prompt = 5, tokens = 3 }\n')

    found = nightlap.tune("s.toml", keep=[*PRECISION, "precision"], to="out")

    assert (found.best.variant, Path(found.best.model).name) == ("simplified", "decoder_with_past_model.onnx")
    assert Path("out/config.json").is_file()
    shutil.rmtree("t5")
    (checked,) = nightlap.validate("out/suite.toml").measurements
    assert (checked.status, checked.validation.scenarios) == ("ok", ["decode"])


@pytest.mark.slow
def test_a_small_gain_is_not_worth_a_loss_of_precision(plant):
    plant(lambda ready: (0.96 if float_products(ready) == 1 else 1) / ready.target.threads)
    found = nightlap.tune(dense(Path("net.onnx")), keep=["runtime", "options", "shapes"])
    assert (found.candidates[0].eligible, found.best.variant, found.best.threads) == (True, "original", 2)


@pytest.mark.parametrize("dims", [{}, {"batch": 4}])
def test_shapes_are_fixed_only_to_sizes_that_were_given(plant, dims):
    plant(lambda ready: 2 if ready.prepared.dims else 1)
    keep = ["runtime", "threads", "options", "precision"]
    found = nightlap.tune(dense(Path("net.onnx")), dims=dims, keep=keep, to="out")
    fixed = found.candidates[-1]
    assert (fixed.ratio, fixed.fixed_dims, fixed.eligible) == (0.5, dims or {"batch": 1}, bool(dims))
    assert found.best == (fixed if dims else None)
    (checked,) = nightlap.validate("out/suite.toml").measurements
    assert (checked.status, checked.inputs[0].shape) == ("ok", [dims.get("batch", 1), 16])


def test_an_input_that_the_data_lacks_rules_out_calibration(tmp_path):
    nodes = [helper.make_node("Add", ["x", "noise"], ["a"]), helper.make_node("MatMul", ["a", "w1"], ["y"])]
    inputs = [tensor(name, ["batch", 8]) for name in ("x", "noise")]
    model = save_model(
        tmp_path / "net.onnx", nodes, inputs, [tensor("y", ["batch", 16])], {"w1": WEIGHTS["w1"]}
    )
    quality = {"data": saved(tmp_path / "test.npz", x=labelled(40)["x"])}
    for recipe, calibrates in (({"low": 0, "high": 1}, False), ({"fill": 0}, True)):
        start = build(model, inputs={"noise": recipe}, quality=quality).prepared
        assert ("static int8" in Variants(start, tmp_path, tmp_path).offered(on_cpu=True)[0]) == calibrates


def test_calibration_reaches_the_end_of_sorted_data_and_fills_a_fixed_batch(tmp_path):
    x = np.linspace(0, 100, 3003, dtype="f")[:, None].repeat(8, 1)
    start = build(
        classifier(tmp_path / "net.onnx", batch=5), quality={"data": saved(tmp_path / "x.npz", x=x)}
    )
    made = Variants(start.prepared, tmp_path, tmp_path).prepared(Form("static int8"))
    (scale,) = (each for each in onnx.load(made.model.path).graph.initializer if each.name == "x_scale")
    assert 85 < 255 * onnx.numpy_helper.to_array(scale) <= 100


def test_a_small_data_set_is_not_all_spent_on_calibration(tmp_path):
    quality = {"data": saved(tmp_path / "x.npz", x=labelled(128)["x"])}
    variants = Variants(
        build(classifier(tmp_path / "net.onnx"), quality=quality).prepared, tmp_path, tmp_path
    )
    assert sum(batch.rows for batch in variants.sample(256)) == 64


def test_static_int8_of_an_old_opset_is_a_valid_model(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w1"], ["y"])]
    ends = [tensor("x", ["batch", 8])], [tensor("y", ["batch", 16])]
    model = save_model(tmp_path / "net.onnx", nodes, *ends, {"w1": WEIGHTS["w1"]}, opset=11, ir_version=6)
    start = build(model, quality={"data": saved(tmp_path / "x.npz", x=labelled(40)["x"])})
    made = Variants(start.prepared, tmp_path, tmp_path).prepared(Form("static int8"))
    assert "DequantizeLinear" in operators(made.model.path)
    onnx.checker.check_model(made.model.path, full_check=True)


@pytest.mark.parametrize(
    ("low", "lost", "rel_l2", "passes"),
    [(-0.009, 9, 0.01, True), (-0.04, 1, 0.01, False), (-0.04, 0, 0.01, True), (-0.04, None, 1e-6, True)],
)
def test_with_labels_a_loss_must_be_ruled_out(low, lost, rel_l2, passes):
    figures = {"old": 0.9, "new": 0.9, "low": low, "high": 0.02, "margin": 0.01, "lost": lost, "gained": 0}
    quality = QualityChange(metric="f1", better="higher", examples=100, verdict="inconclusive", **figures)
    answers = Answers(verdict="same", examples=100, changed=0, rel_l2=rel_l2)
    assert is_within_limit(AnswerComparison(answers=answers, quality=quality)) == passes


def test_no_score_clears_nan():
    figures = {"old": 0.9, "new": 0.9, "low": 0, "high": 0, "margin": 0.01, "lost": 0, "gained": 0}
    quality = QualityChange(metric="f1", better="higher", examples=100, verdict="same", **figures)
    for count in (0, 1):
        unscored = OutputChange(name="hidden", kind="tensor", changed=1, not_finite=count)
        answers = Answers(verdict="changed", examples=100, changed=1, outputs=[unscored])
        assert is_within_limit(AnswerComparison(answers=answers, quality=quality)) == (count == 0)


def test_the_other_side_has_its_turn_only_once_the_spinning_has_stopped(tmp_path):
    ready = build(dense(tmp_path / "net.onnx", width=256), dims={"batch": 64})
    with Probe(ready.environment) as probe:
        probe.load(ready.prepared.model.path, ready.target.model_copy(update={"threads": 2}))
        probe.feed(ready.prepared.timed_inputs)
        assert spinning._turn_ms(probe) > 0
        assert not spinning.is_running(probe.pid)
    assert spinning.is_running(os.getpid())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"goal": "latncy"}, 'Did you mean "latency"'),
        ({"keep": ["thread"]}, 'Did you mean "threads"'),
        ({"margin": 0.01}, "needs labels"),
        ({"cosine": 2}, "--cosine"),
        ({"data": "x.npz", "labels": "y", "flipped": 0.1}, "Set --margin"),
        ({"to": "."}, "already holds files"),
        ({"to": "net.onnx/inside"}, "a file is in the way"),
        ({"targets": ["onnxruntime", "opencv"]}, "Pick one with --target"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(flags, message):
    model = dense(Path("net.onnx"))
    with pytest.raises(nightlap.UserError, match=message):
        nightlap.tune(model, **flags)
    assert list(Path().glob("tuned*")) == []


def test_a_start_that_is_wrong_is_not_tuned():
    dense(Path("net.onnx"))
    np.save("y.npy", np.full((1, 16), 7, "f"))
    Path("s.toml").write_text('[[workload]]\nname = "a"\nmodel = "net.onnx"\noutputs.y.file = "y.npy"\n')
    found = command.nightlap("tune", "s.toml")
    assert (found.code, "nightlap explain" in found.err) == (1, True)


@pytest.mark.slow
def test_a_generated_model_keeps_its_recipes_and_scenarios_as_a_file(plant):
    plant(lambda ready: 1 if ready.prepared.workload.generate else 0.5)
    Path("s.toml").write_text(
        '[[workload]]\nname = "a"\ngenerate = "rnn"\nparams = { cell = "lstm", hidden = 8 }\ncallers = 2\n'
    )
    found = nightlap.tune("s.toml", keep=[*PRECISION, "precision"], to="out")
    assert tomllib.loads(found.suite)["workload"][0]["model"] == "model.onnx"
    assert load_suite(Path("out/start.toml")).workloads[0].name == found.workload
    old, new = nightlap.validate("out/start.toml").records + nightlap.validate("out/suite.toml").records
    assert (new.status, new.inputs) == ("ok", old.inputs)


def wasteful(path):
    """Without constant folding, each call multiplies two large weights."""
    weights = {"w": np.random.default_rng(0).standard_normal((400, 400), "f") / 20}
    nodes = [helper.make_node("MatMul", ["w", "w"], ["ww"]), helper.make_node("MatMul", ["x", "ww"], ["y"])]
    save_model(path, nodes, [tensor("x", [1, 400])], [tensor("y", [1, 400])], weights)
    Path("s.toml").write_text(
        f'[[workload]]\nname = "a"\nmodel = "{path}"\n'
        '[[target]]\noptions = { graph_optimization_level = "disable" }\n'
    )


@pytest.mark.slow
@pytest.mark.parametrize("goal", ["latency", "throughput"])
def test_a_real_gain_is_found_and_compare_bears_it_out(goal):
    wasteful(Path("net.onnx"))
    found = nightlap.tune("s.toml", goal=goal, keep=[*PRECISION, "precision"], to="out")
    assert (found.best.variant, found.confirmed) == ("simplified", True)
    assert found.metrics[found.metric.name].verdict == "better"
    assert nightlap.compare("out/start.toml", "out/suite.toml", budget=2).verdict == "faster"


@pytest.mark.slow
def test_on_a_device_float16_is_tried(webgpu, plant):
    plant(lambda ready: 0.5 if "Cast" in operators(ready.prepared.model.path) else 1)
    found = nightlap.tune(classifier(Path("net.onnx")), targets="onnxruntime:webgpu", keep=PRECISION)
    assert [row.variant for row in found.candidates] == ["float16", "simplified"]
    onnx.checker.check_model(found.candidates[0].model, full_check=True)


@pytest.mark.slow
def test_ctrl_c_prints_and_writes_the_best_so_far():
    wasteful(Path("net.onnx"))
    arguments = [sys.executable, "-m", "nightlap", "tune", "s.toml", "--keep", "runtime", "--to", "out"]
    with subprocess.Popen(
        [*arguments, "--json"],
        stdout=subprocess.PIPE,
        process_group=0,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not Path("out/variants/simplified.onnx").exists():
            time.sleep(0.02)
        os.killpg(process.pid, signal.SIGINT)
        printed = json.loads(process.stdout.read())
    assert (process.returncode, printed["stopped"], printed["confirmed"]) == (130, "interrupt", False)
    assert load_suite(Path("out/suite.toml"))
