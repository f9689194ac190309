import re
import subprocess
import sys
import tomllib
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper

import nightlap
from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.core.records.explanation import Explanation, Remedy
from nightlap.engine.diagnosis.cutting import Cutting
from nightlap.engine.diagnosis.faults import Slowdown
from nightlap.engine.diagnosis.inquiry import Inquiry
from nightlap.engine.diagnosis.messages import blame_sentence, outcome_sentence
from nightlap.engine.diagnosis.reduction import buried_weights
from nightlap.engine.diagnosis.snippets import python_lines, suite_lines
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.stats.bisection import minimise
from nightlap.engine.suite.target import Target
from support import command
from support.buried import buried, buried_gelu
from support.models import dense, save_model, tensor
from support.probing import ready_build

APPROXIMATING = """
[[workload]]
name = "net"
model = "net.onnx"
tolerance = { rtol = 0, atol = 2e-5 }
[[target]]
name = "fast"
options = { "optimization.enable_gelu_approximation" = true }
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def with_gelu():
    buried_gelu()
    write_suite(APPROXIMATING)


def script_status(folder):
    return subprocess.run([sys.executable, "-I", f"{folder}/reproduce.py"], capture_output=True).returncode


def write_suite(text):
    """A target that names its interpreter is tried on no other release, so nothing is installed."""
    Path("suite.toml").write_text(text.replace("[[target]]\n", f'[[target]]\npython = "{sys.executable}"\n'))


@given(st.sets(st.integers(0, 99), min_size=1, max_size=4))
def test_minimising_keeps_just_the_items_that_are_needed(needed):
    assert minimise(range(100), lambda kept: needed <= set(kept)) == sorted(needed)


def test_of_two_items_that_would_each_do_the_later_one_stays():
    assert minimise(range(20), lambda kept: 3 in kept or 11 in kept) == [11]


def test_a_sound_model_has_no_problem_and_no_reproducer():
    found = command.nightlap("explain", dense(Path("net.onnx")), "--to", "out", "--json")
    assert (found.code, found.json["problem"], found.json["remedies"]) == (0, "none", [])
    assert found.json["reproducer"] is None
    assert not Path("out").exists()


def test_an_optimiser_is_blamed_and_its_remedy_holds_in_a_suite_and_in_python(monkeypatch):
    monkeypatch.setattr("nightlap.engine.diagnosis.inquiry._REMEDY_RACE_SECONDS", 0.1)
    with_gelu()
    found = nightlap.explain("suite.toml", to="out")
    assert (found.problem, found.optimizers) == ("wrong_output", ["GeluApproximation"])
    (remedy,) = found.remedies
    assert (remedy.status, remedy.against) == ("ok", "fast")
    assert remedy.low <= remedy.ratio <= remedy.high
    assert "No other release was tried" in found.notes[0]

    Path("fixed.toml").write_text(APPROXIMATING.rpartition("options")[0] + remedy.suite)
    assert nightlap.validate("fixed.toml").exit_status == 0

    assert found.reproducer.nodes <= 6
    assert "Conv" not in found.reproducer.op_types
    assert script_status("out") == 1
    script = Path("out/reproduce.py")
    script.write_text(script.read_text().replace("approximation', '1'", "approximation', '0'"))
    assert script_status("out") == 0
    assert "`GeluApproximation` causes it" in Path("out/report.md").read_text()


def test_an_optimiser_that_fails_before_it_is_logged_is_blamed(monkeypatch):
    listed, run = Probe.optimizers, Probe.run
    loaded, load = {}, Probe.load

    def logging_up_to_it(probe, model, target):
        names = listed(probe, model, target).items()
        return dict(takewhile(lambda each: model.stem != "net" or each[0] != "GeluFusionL2", names))

    def noting(probe, model, target, optimise=True, **keys):
        loaded[probe] = optimise and "GeluFusionL2" not in target.options.get("disabled_optimizers", ())
        return load(probe, model, target, optimise=optimise, **keys)

    def failing(probe, *arguments):
        if loaded[probe] and probe._runtime == "onnxruntime":
            raise NotMeasured("crashed", "It died.")
        return run(probe, *arguments)

    for name, planted in {"optimizers": logging_up_to_it, "load": noting, "run": failing}.items():
        monkeypatch.setattr(Probe, name, planted)
    found = nightlap.explain(dense(Path("net.onnx")), progress=stop_at_cutting)
    assert (found.problem, found.optimizers) == ("broken", ["GeluFusionL2"])


def test_a_node_that_a_runtime_refuses_is_cut_out_with_random_weights():
    secret = np.linspace(1, 2, 16, dtype=np.float32).reshape(4, 4, 1, 1)
    node = helper.make_node("DeformConv", ["a", "secret", "offsets"], ["b"], "culprit", kernel_shape=[1, 1])
    node.doc_string = "/home/me/private.py(12): forward"
    buried([node], {"secret": secret, "offsets": np.zeros((1, 2, 12, 12), np.float32)}, opset=19)
    write_suite(
        '[[workload]]\nname = "net"\nmodel = "net.onnx"\n[[target]]\nname = "cv"\nruntime = "opencv"\n'
    )
    found = nightlap.explain("suite.toml", to="out")
    assert (found.problem, found.node, found.op_type) == ("broken", "culprit", "DeformConv")
    assert (found.reproducer.nodes, found.reproducer.real_weights) == (1, [])
    assert secret.tobytes() not in Path("out/model.onnx").read_bytes()
    assert b"private.py" not in Path("out/model.onnx").read_bytes()
    assert nightlap.validate("out").measurements[0].reference == "stored"
    assert nightlap.validate("out").exit_status == 0


def test_expected_outputs_that_no_runtime_gives_are_blamed_on_no_runtime():
    dense(Path("net.onnx"))
    np.save("y.npy", np.full((1, 16), 5, np.float32))
    write_suite(
        '[[workload]]\nname = "a"\nmodel = "net.onnx"\noutputs.y.file = "y.npy"\n[[target]]\nname = "ort"\n'
    )
    result = command.nightlap("explain", "suite.toml")
    assert "Nothing that was tried helps." in result.out
    assert "No runtime gets the model right" in result.out
    assert "optimiser" not in result.out


@pytest.mark.parametrize("stop", ["budget", "interrupt"])
def test_a_search_that_is_stopped_gives_the_best_so_far(stop, monkeypatch):
    def progress(doing):
        if doing.startswith("cutting"):
            if stop == "interrupt":
                raise KeyboardInterrupt
            monkeypatch.setattr("nightlap.engine.diagnosis.search.monotonic", lambda: float("inf"))

    with_gelu()
    monkeypatch.setattr("nightlap.engine.diagnosis.inquiry._REMEDY_RACE_SECONDS", 0.1)
    found = nightlap.explain("suite.toml", progress=progress)
    assert (found.stopped, found.optimizers, len(found.remedies)) == (stop, ["GeluApproximation"], 1)
    assert found.reproducer is None


def test_a_search_that_is_stopped_while_cutting_keeps_its_smallest_cut(monkeypatch):
    sizes = []

    def progress(doing):
        sizes.extend(map(int, re.findall(r"trying (\d+) nodes", doing)))
        if sizes and sizes[-1] <= 5:
            raise KeyboardInterrupt

    with_gelu()
    monkeypatch.setattr("nightlap.engine.diagnosis.inquiry._REMEDY_RACE_SECONDS", 0.1)
    found = nightlap.explain("suite.toml", to="out", progress=progress)
    assert found.reproducer.nodes == len(onnx.load("out/model.onnx").graph.node) <= sizes[0]
    assert found.reproducer.real_weights == [
        t.name for t in onnx.load("out/model.onnx").graph.initializer if t.dims
    ]
    assert "Erf" in Path("out/report.md").read_text()


def test_weights_that_cannot_be_replaced_are_named():
    body = helper.make_graph([], "body", [], [], [onnx.numpy_helper.from_array(np.ones(64, "f"), "w")])
    nodes = [
        helper.make_node("LinearRegressor", ["x"], ["a"], "line", coefficients=[0.5] * 16),
        helper.make_node("If", ["c"], ["b"], "choice", then_branch=body, else_branch=body),
        helper.make_node("LeakyRelu", ["a"], ["y"], "plain", alpha=0.1),
    ]
    model = helper.make_model(helper.make_graph(nodes, "g", [], []))
    assert buried_weights(model) == ["those inside line", "those inside choice"]


@pytest.mark.parametrize(
    ("option_ratio", "start", "end"),
    [(1.01, "Set options = { fusion = false }: right", "Or take 5.0."), (3, "Take 5.0: right", "x).")],
)
def test_an_option_is_the_best_remedy_unless_a_release_is_clearly_faster(option_ratio, start, end):
    def raced(ratio, **keys):
        return Remedy(status="ok", ratio=ratio, low=ratio * 0.99, high=ratio * 1.01, **keys)

    remedies = [raced(option_ratio, options={"fusion": False}), raced(1, version="5.0")]
    found = Explanation(
        workload="a", target="b", problem="wrong_output", options=["fusion"], remedies=remedies
    )
    assert outcome_sentence(found).startswith(start)
    assert outcome_sentence(found).endswith(end)
    assert blame_sentence(found) == "It depends on the option fusion."


def test_a_folder_of_other_files_is_never_written_to():
    Path("mine").mkdir()
    with pytest.raises(nightlap.UserError, match="already holds other files"):
        nightlap.explain(dense(Path("mine/model.onnx")), to="mine")


def test_the_default_folder_drops_the_brackets_and_replaces_no_other_sizes_reproducer(monkeypatch):
    monkeypatch.setattr("nightlap.engine.diagnosis.explain.explain", lambda *given: given[4].mkdir())
    dense(Path("net.onnx"))
    write_suite(
        '[[workload]]\nname = "net"\nmodel = "net.onnx"\ndims.batch = [1, 8]\n[[target]]\nname = "ort"\n'
    )
    for batch in (1, 8):
        nightlap.explain("suite.toml", only=f"net[batch={batch}]")
    assert sorted(map(str, Path().glob("reproducer*"))) == ["reproducer-net", "reproducer-net-2"]


def test_an_unknown_finding_is_named():
    with pytest.raises(nightlap.UserError, match="findings --all"):
        nightlap.explain("abcdef0123")


def test_a_target_survives_being_written_as_toml_and_as_python():
    options = {"graph_optimization_level": "basic", "session.x": 'a"\nb', "disabled_optimizers": ["It's"]}
    assert tomllib.loads(suite_lines({"options": options})) == {"options": options}
    dense(Path("model.onnx"))
    code = python_lines(Target(name="t", options=options))
    check = "import numpy\nassert run({'x': numpy.ones((1, 16), 'f')})[0].shape == (1, 16)"
    subprocess.run([sys.executable, "-c", f"{code}\n{check}"], check=True)


@pytest.mark.slow
@pytest.mark.index
def test_a_real_fault_of_a_release_is_explained_from_its_finding(prefect_api):
    pool = {"kernel_shape": [3, 3], "strides": [2, 2], "count_include_pad": 0}
    nodes = [
        helper.make_node("Pad", ["a", "pads"], ["padded"]),
        helper.make_node("AveragePool", ["padded"], ["b"], **pool),
    ]
    buried(nodes, {"pads": [0, 0, 1, 1, 0, 0, 1, 1]}, opset=19)
    target = '[[target]]\nname = "ort"\nversion = "1.20.1"\n'
    Path("suite.toml").write_text(f'[[workload]]\nname = "net"\nmodel = "net.onnx"\n{target}')
    (finding,) = nightlap.run("suite.toml").findings
    found = nightlap.explain(finding.id, to="out", budget=900)
    assert (found.problem, found.optimizers) == ("wrong_output", ["Pad_Fusion"])
    assert [remedy.version for remedy in found.remedies] == [None, "1.21.0", "1.19.2"]
    assert found.reproducer.op_types == ["Pad", "AveragePool"]
    assert (found.reproducer.fails_on, found.reproducer.passes_on) == (["1.20.1"], ["1.21.0", "1.19.2"])
    statuses = nightlap.validate("out", targets=["onnxruntime==1.20.1", "onnxruntime"]).measurements
    assert [each.status for each in statuses] == ["mismatch", "ok"]


@pytest.mark.slow
@pytest.mark.index
def test_the_optimiser_that_came_last_is_blamed_though_it_is_listed_first():
    nodes = [
        helper.make_node("Transpose", ["x"], ["same"], perm=[0, 1]),
        helper.make_node("MatMul", ["same", "w"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["y"]),
    ]
    weights = {"w": np.ones((5, 3), "f"), "bias": np.ones(3, "f")}
    save_model(
        Path("net.onnx"), nodes, [tensor("x", [2, 5])], [tensor("y", [2, 3])], weights, opset=17, ir_version=9
    )
    found = nightlap.explain("net.onnx", targets="onnxruntime==1.26.0", progress=stop_at_cutting)
    assert (found.problem, found.optimizers) == ("broken", ["GemmTransposeFusion"])


def stop_at_cutting(doing):
    if doing.startswith("cutting"):
        raise KeyboardInterrupt


@pytest.mark.parametrize("stays_slow", [True, False])
def test_an_option_under_which_the_reproducer_stays_slow_is_neither_blamed_nor_a_remedy(
    monkeypatch, tmp_path, stays_slow
):
    bad, options = ready_build(dense(Path("net.onnx"))), {"disabled_optimizers": ["NchwcTransformer"]}
    option, release = Remedy(options=options, status="ok"), Remedy(version="1.26.0", status="ok")
    found = Explanation(
        workload="net",
        target="ort",
        problem="slower",
        optimizers=["NchwcTransformer"],
        remedies=[option, release],
    )
    with_option = replace(bad, target=bad.target.model_copy(update={"options": options}))
    inquiry = Inquiry(None, bad, bad, 0.03, found, lambda found: None, [with_option])
    monkeypatch.setattr(Slowdown, "shows", lambda fault, *_: stays_slow or fault.bad is not with_option)

    Cutting(inquiry, tmp_path, tmp_path)._check_the_blame(Slowdown(None, bad, bad, 2, 1), bad.prepared)

    assert inquiry.found.remedies == ([release] if stays_slow else [option, release])
    assert (inquiry.found.optimizers == [], len(inquiry.found.notes)) == (stays_slow, stays_slow)


@pytest.mark.slow
def test_a_slowdown_from_a_setting_is_traced_to_it():
    ones = {"big": np.ones((300, 300), np.float32)}
    folded = [("MatMul", "big big", "p"), ("MatMul", "p big", "q"), ("ReduceMean", "q", "r")]
    nodes = [helper.make_node(op, read.split(), [made]) for op, read, made in folded]
    buried([*nodes, helper.make_node("Div", ["a", "r"], ["b"])], ones)
    write_suite(
        '[[workload]]\nname = "net"\nmodel = "net.onnx"\n[[target]]\nname = "usual"\n'
        '[[target]]\nname = "raw"\n'
        'options = { graph_optimization_level = "disable", enable_mem_reuse = true }\n'
    )
    found = nightlap.explain("suite.toml", targets="raw", good="usual", to="out")
    assert (found.problem, found.optimizers) == ("slower", [])
    assert found.remedies[0].options == {"enable_mem_reuse": True}
    assert found.remedies[0].high < 1
    assert found.options == ["graph_optimization_level"]
    assert set(found.reproducer.op_types) == {"MatMul"}
