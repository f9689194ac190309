import time

import numpy as np
import onnx
import psutil
import pytest
from onnx import helper, numpy_helper

from nightlap.cli.render import progress
from nightlap.engine.core.records.metrics import LATENCY, MetricChange
from nightlap.engine.measure.races.wording import change_words, interval_words
from support.command import nightlap
from support.models import dense, save_model, tensor


@pytest.fixture
def models(tmp_path):
    return dense(tmp_path / "old.onnx", layers=2), dense(tmp_path / "new.onnx", layers=3)


def test_real_processes_find_an_added_operator_and_leave_nothing_running(tmp_path):
    ends = [tensor("x", [1, 8, 32, 32])], [tensor("y", [1, 8, 32, 32])]
    old = save_model(tmp_path / "old.onnx", [helper.make_node("Relu", ["x"], ["y"])], *ends)
    nodes = [helper.make_node("Relu", ["x"], ["h"]), helper.make_node("LRN", ["h"], ["y"], "norm", size=5)]
    new = save_model(tmp_path / "new.onnx", nodes, *ends)
    before = set(psutil.Process().children())
    result = nightlap("compare", old, new, "--budget", 120, "--json")
    race = result.json
    assert (result.code, race["verdict"], result.complaints) == (1, "slower", "")
    assert 2 < race["low"] < race["ratio"] < race["high"]
    assert (race["operators"][0]["op_type"], race["operators"][0]["nodes"]) == ("LRN", ["norm"])
    assert all(race["new"][key] > 0 for key in ("load_ms", "first_run_ms", "peak_memory_mb"))
    assert set(psutil.Process().children()) <= before


def test_real_processes_race_two_runtimes_on_two_threads(models):
    targets = ("--target", "opencv", "--target", "onnxruntime")
    race = nightlap("compare", models[0], *targets, "--threads", 2, "--budget", 0.1, "--json").json
    builds = [race[side]["build"] for side in ("old", "new")]
    assert [(build["runtime"], build["threads"]) for build in builds] == [("opencv", 2), ("onnxruntime", 2)]
    assert builds[0]["inputs_sha256"] == builds[1]["inputs_sha256"]
    assert len(race["pair_ratios"]) == 2


def test_only_slower_exits_with_1(by_layers, models):
    old, new = models
    results = [nightlap("compare", *pair) for pair in ((old, new), (new, old), (old, old))]
    assert [(r.code, r.out.split(":")[0]) for r in results] == [(1, "slower"), (0, "faster"), (0, "same")]
    for words in (
        "x slower than old.",
        "95% interval",
        "load time (ms)",
        "first run (ms)",
        "peak memory",
        "MatMul",
    ):
        assert words in results[0].out


def test_an_unclear_race_says_what_to_raise(by_layers, models):
    by_layers.process_noise = 0.2
    result = nightlap("compare", models[0], models[0], "--budget", 3)
    assert result.code == 0
    assert result.out.startswith("inconclusive")
    assert "--budget" in result.out
    assert "MatMul" not in result.out


@pytest.mark.parametrize("spelling", ["0.6", "60%"])
def test_min_change_is_a_share_or_a_percentage(by_layers, models, spelling):
    race = nightlap("compare", *models, "--min-change", spelling, "--json").json
    assert (race["verdict"], race["min_change"]) == ("same", 0.6)


def test_a_target_may_race_itself(by_layers, models):
    targets = ("--target", "onnxruntime") * 2
    assert nightlap("compare", models[0], *targets, "--json").json["verdict"] == "same"


def test_a_suite_with_two_targets_names_both_sides(by_layers, models, tmp_path):
    suite = tmp_path / "suite.toml"
    suite.write_text(
        '[[workload]]\nname = "net"\nmodel = "old.onnx"\n[[target]]\nname = "ort"\nthreads = [1, 2]\n'
    )
    assert nightlap("compare", suite).out.startswith("faster: ort[threads=2] is ")


def test_files_with_one_name_are_told_apart_by_their_folders(by_layers, tmp_path):
    old, new = dense(tmp_path / "main" / "net.onnx", 2), dense(tmp_path / "branch" / "net.onnx", 8)
    first_line = nightlap("compare", old, new).out.splitlines()[0]
    assert first_line.startswith("slower: branch/net is ")
    assert first_line.endswith("x slower than main/net.")


def test_markdown_keeps_names_from_becoming_markup(by_layers, models, tmp_path):
    by_layers.costs = lambda model, version, target: {"A|B": 1 if model.stem == "old" else 2}
    new = models[1].rename(tmp_path / "@all `<b>.onnx")
    lines = nightlap("compare", models[0], new, "--markdown").out.splitlines()
    assert lines[0].startswith("**slower**: `` @all `<b> `` is ")
    assert "| --- | ---: | ---: | --- | --- | --- |" in lines
    assert "<!-- nightlap compare -->" in lines
    assert lines[-1].startswith(r"| `A\|B` | ")


def test_a_wrong_output_is_not_raced_and_the_json_keeps_its_keys(by_layers, tmp_path, models):
    ends = [tensor("x", [4])], [tensor("y", [4])]
    folder = save_model(
        tmp_path / "relu" / "model.onnx", [helper.make_node("Relu", ["x"], ["y"])], *ends
    ).parent
    (folder / "test_data_set_0").mkdir()
    for name, values in {"input": [1, 2, 3, 4], "output": [1, 2, 3, 5]}.items():
        array = numpy_helper.from_array(np.array(values, np.float32))
        onnx.save_tensor(array, folder / "test_data_set_0" / f"{name}_0.pb")
    result = nightlap("compare", folder, folder, "--json")
    assert (result.code, result.json["verdict"], result.json["ratio"]) == (1, None, None)
    assert "mismatch" in result.json["reason"]
    assert (result.json["new"]["median_ms"], list(result.json["metrics"])) == (None, ["load_ms"])

    raced = nightlap("compare", *models, "--json").json
    assert (set(raced), set(raced["new"])) == (set(result.json), set(result.json["new"]))


@pytest.mark.parametrize(
    ("workload", "words"),
    [
        ('generate = "rnn"\nparams = { hidden = 4, layers = 1, batch = [1, 8] }', "the same inputs"),
        ('model = "old.onnx"\ndims.batch = [1, 8]', "the same inputs"),
        (
            'model = "old.onnx"\n[[workload]]\nname = "b"\nmodel = "new.onnx"\ninputs.x.fill = 0',
            "same inputs",
        ),
        ('model = "old.onnx"\ncallers = [1, 4]', "the same callers"),
    ],
)
def test_sides_whose_names_promise_what_a_race_cant_vary_are_refused(models, tmp_path, workload, words):
    (tmp_path / "suite.toml").write_text(f'[[workload]]\nname = "a"\n{workload}\n')
    result = nightlap("compare", tmp_path / "suite.toml")
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_two_forms_of_a_generated_model_share_their_inputs(track, tmp_path):
    params = 'params = { hidden = 4, layers = 1, form = ["native", "scan"] }'
    (tmp_path / "suite.toml").write_text(f'[[workload]]\nname = "a"\ngenerate = "rnn"\n{params}\n')
    assert nightlap("compare", tmp_path / "suite.toml", "--json").json["verdict"] == "same"


def test_the_new_side_is_held_to_its_own_expected_outputs(by_layers, models, tmp_path):
    np.save(tmp_path / "y.npy", np.full((1, 16), 5, np.float32))
    (tmp_path / "new.toml").write_text(
        '[[workload]]\nname = "n"\nmodel = "new.onnx"\noutputs.y.file = "y.npy"'
    )
    result = nightlap("compare", models[0], tmp_path / "new.toml", "--json")
    assert (result.code, result.json["verdict"], result.json["new"]["status"]) == (1, None, "mismatch")


def test_models_that_take_other_inputs_are_refused(models, tmp_path):
    result = nightlap("compare", models[0], dense(tmp_path / "wide.onnx", width=32))
    assert result.code == 2
    assert "can't take the other model's" in result.err
    assert "--base" not in result.err


def test_a_suite_of_two_unrelated_models_is_told_how_to_name_the_other_side(tmp_path):
    dense(tmp_path / "narrow.onnx")
    dense(tmp_path / "wide.onnx", width=32)
    path = tmp_path / "two.toml"
    path.write_text("".join(f'[[workload]]\nname = "{n}"\nmodel = "{n}.onnx"\n' for n in ("narrow", "wide")))
    result = nightlap("compare", path)
    assert result.code == 2
    assert "wide was to race narrow" in result.err
    assert "give --base REF, or --target twice" in result.err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "needs two sides"),
        (("--target", "opencv") * 3, "given 3 times"),
        (("missing.onnx",), "missing.onnx"),
        (("--min-change", "2"), "such as 0.05 or 5%"),
        (("--min-change", "nan"), "such as 0.05 or 5%"),
        (("--budget", "0"), "seconds above 0"),
        (("--json", "--markdown"), "Give one of them"),
    ],
)
def test_a_mistake_gets_its_cause_and_exit_status_2(models, flags, words):
    result = nightlap("compare", models[0], *flags)
    assert (result.code, result.out) == (2, "")
    assert words in result.err


def test_a_slow_load_is_named_in_the_first_line_and_fails_only_strict(by_layers, models, tmp_path):
    twin = dense(tmp_path / "twin.onnx", layers=2)
    by_layers.load_ms = lambda model, version: 1000 if model.stem == "twin" else 10
    result = nightlap("compare", models[0], twin)
    assert (result.code, result.out.splitlines()[0]) == (
        0,
        "same: twin is within 2% of old. But load time is 100x slower.",
    )
    strict = nightlap("compare", models[0], twin, "--strict", "--json")
    load = strict.json["metrics"]["load_ms"]
    assert (strict.code, load["verdict"], strict.json["doubts"]) == (1, "worse", ["load time is worse"])
    assert load["ratio"] == pytest.approx(100)
    assert nightlap("compare", models[0], twin, "--strict").out.startswith(
        "failed: twin is within 2% of old."
    )
    assert nightlap("compare", models[0], twin, "--strict", "--markdown").out.startswith("**failed**: ")


def test_strict_passes_only_what_is_shown_to_be_fine(by_layers, models):
    old, new = models
    assert nightlap("compare", old, old, "--strict").code == 0
    undecided = nightlap("compare", old, old, "--strict", "--budget", 0.01)
    assert undecided.code == 1
    assert "latency isn't shown to be within 2%" in undecided.out
    other_answers = nightlap("compare", new, old, "--strict", "--json")
    assert (other_answers.code, other_answers.json["verdict"]) == (1, "faster")
    assert other_answers.json["answers"]["verdict"] == "changed"


def test_strict_fails_a_metric_that_seems_worse_when_time_runs_out(by_layers, models, tmp_path):
    by_layers.load_ms = lambda model, version: 150 if model.stem == "twin" else 100
    flags = (models[0], dense(tmp_path / "twin.onnx", layers=2), "--min-change", "50%", "--budget", 0.01)
    assert (
        nightlap("compare", *flags).out.splitlines()[0].endswith("load time is 1.50x slower (inconclusive).")
    )
    strict = nightlap("compare", *flags, "--strict", "--json")
    assert (strict.code, strict.json["doubts"]) == (1, ["load time may be worse"])


def test_a_busy_machine_is_warned_of(by_layers, models):
    by_layers.wait = lambda turn_ms: turn_ms
    assert "Warning: The machine was busy" in nightlap("compare", *models).out


def test_every_ratio_has_one_form_and_no_interval_is_absurd():
    words = [change_words(ratio) for ratio in (0.503, 0.419, 1.031, 1234.5)]
    assert words == ["1.99x faster", "2.39x faster", "1.031x slower", "1,234x slower"]

    def interval(low, high):
        return interval_words(
            MetricChange(metric=LATENCY, verdict="inconclusive", old=1, new=1, low=low, high=high)
        )

    assert [interval(0.98, 1.5), interval(2.22e-7, 154_997), interval(3, 9e5)] == [
        "0.980 to 1.50",
        "too wide to tell",
        "over 3.00",
    ]


def test_off_a_terminal_a_long_step_still_gets_a_line_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    said = ""
    with progress.progress(total=3) as listener:
        listener.begin("net", "ort")
        listener.step("timing")
        for _ in range(3000):
            if "1 of 3, net on ort: timing" in (said := said + capsys.readouterr().err):
                break
            time.sleep(0.01)
    assert "1 of 3, net on ort: timing" in said


def test_once_all_is_measured_the_line_of_progress_counts_no_further(capsys):
    with progress.progress(total=2) as listener:
        for workload in ("a", "b"):
            listener.begin(workload, "ort")
            listener.end()
        listener.publish()
        listener.step("waiting for a writer")
    assert capsys.readouterr().err == "nightlap: storing and checking the results: waiting for a writer\n"
