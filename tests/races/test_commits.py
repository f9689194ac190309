import re
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

from nightlap import validate
from nightlap.engine.core.plugins import registered
from support.command import nightlap
from support.models import dense, save_model, tensor


def search(source, good, *flags, bad="HEAD"):
    return nightlap("bisect", source, "--good", good, "--bad", bad, *flags)


def blame(result):
    assert result.code == 0, result.err
    return result.json["change"], result.json["last_good"], result.json["first_bad"]


def test_the_commit_that_made_the_model_slower_is_found_past_one_that_is_broken(clone, by_layers):
    Path("suite.toml").write_text('[[workload]]\nname = "net"\nmodel = "net.onnx"\n')
    commits = []
    for number, layers in enumerate([2, 2, 2, 2, None, 2, 4, 4, 4]):
        dense(Path("net.onnx"), layers) if layers else Path("net.onnx").write_bytes(b"oops")
        commits.append(clone.commit(f"Step {number}"))
    assert blame(search("suite.toml", commits[0][:12], "--json")) == ("slower", commits[5], commits[6])
    printed = search("net.onnx", "HEAD~3").out
    factor = re.search(rf"{commits[6][:10]} is ([\d.]+)x slower", printed)[1]
    assert float(factor) == pytest.approx(2, rel=0.02)
    assert "Its message is: Step 6" in printed
    assert clone.git("status", "--porcelain") == ""


def test_a_command_builds_the_model_and_a_commit_that_wont_build_is_skipped(clone, by_layers, tmp_path):
    commits = []
    for layers in (2, 2, 3, 4, 4):
        Path("layers").write_text(str(layers))
        commits.append(clone.commit())
    for layers in (2, 4):
        dense(tmp_path / f"{layers}.onnx", layers)
    build = f'cp "{tmp_path}/$(cat layers).onnx" net.onnx'
    result = search("net.onnx", commits[0], "--build", build, "--json")
    assert (blame(result), result.json["untested"]) == (("slower", commits[1], commits[3]), [commits[2]])
    assert not Path("net.onnx").exists()
    assert "give that as --build" in search("net.onnx", commits[0]).err
    failing = search("net.onnx", commits[0], "--build", f"{sys.executable} -c 'import no_such_exporter'")
    assert failing.code == 1
    assert "--build exited with status 1. ModuleNotFoundError" in failing.err


def test_the_commit_that_lost_accuracy_is_found(clone, tmp_path):
    rows = np.random.default_rng(0).standard_normal((400, 3)).astype(np.float32)
    np.savez(tmp_path / "test.npz", x=rows, label=rows.argmax(axis=1))
    ends, commits = ([tensor("x", ["batch", 3])], [tensor("y", ["batch", 3])]), []
    for first in (1, 1.001, 1.002, -1, -1.001):
        weights = {"w": np.diag([first, 1, 1]).astype(np.float32)}
        save_model(Path("net.onnx"), [helper.make_node("MatMul", ["x", "w"], ["y"])], *ends, weights)
        commits.append(clone.commit())
    flags = ("--by", "accuracy", "--data", tmp_path / "test.npz", "--labels", "label", "--json")
    result = search("net.onnx", commits[0], *flags)
    assert blame(result) == ("worse", commits[2], commits[3])
    assert result.json["metric"]["new"] < 0.7 < result.json["metric"]["old"]
    printed = search("net.onnx", commits[2], *flags[:-1], bad=commits[3]).out
    assert re.search(r"It went from 1 to 0\.\d+, .* 95% interval is -0\.\d+ to -0\.\d+", printed)


def test_a_search_by_load_time_gives_that_ratio_and_not_the_latency_s(clone, by_layers):
    by_layers.load_ms = lambda model, version: 50 * len(onnx.load(model).graph.node) ** 2
    for layers in (1, 2):
        dense(Path("net.onnx"), layers)
        clone.commit()
    printed = search("net.onnx", "HEAD~1", "--by", "load_ms").out
    assert "Ratio 4.00," in printed
    assert printed.splitlines()[0].split() == ["commit", "status", "ratio", "against"]


def test_ends_with_one_build_are_said_to_be_so(clone, by_layers):
    dense(Path("net.onnx"))
    clone.commit()
    clone.commit()
    assert "Both have the same model" in search("net.onnx", "HEAD~1", "--json").json["note"]


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        ("nowhere", "HEAD", 'no commit, branch or tag "nowhere"'),
        ("main~40", "HEAD", 'main has no ancestor "main~40"'),
        ("main", "HEAD", "both the commit"),
        ("1.26.0", "HEAD", "two commits"),
        ("side", "HEAD", "merge-base"),
    ],
)
def test_bad_ends_get_the_cause(clone, good, bad, words):
    dense(Path("net.onnx"))
    clone.commit()
    clone.git("branch", "side", clone.commit("On the side"))
    clone.git("reset", "--quiet", "HEAD~1")
    clone.commit()
    result = search("net.onnx", good, bad=bad)
    assert (result.code, words in result.err) == (2, True)


def test_a_measurement_records_the_commit_of_the_suite_s_repository(clone, tmp_path):
    def recorded(source):
        record = validate(source).measurements[0].record
        return record.commit, record.uncommitted

    Path("suite.toml").write_text('[[workload]]\nname = "net"\nmodel = "net.onnx"\n')
    dense(Path("net.onnx"))
    commit = clone.commit()
    assert recorded("suite.toml") == (commit, False)
    dense(Path("net.onnx"), layers=3)
    assert recorded("net.onnx") == (commit, True)
    assert recorded(dense(tmp_path / "loose.onnx")) == (None, False)


@pytest.mark.slow
def test_a_leak_is_followed_through_commits_that_are_older_than_the_soak(clone, monkeypatch):
    point = EntryPoint("planted", "support.planted:PLANTED", "nightlap.runtimes")
    monkeypatch.setitem(registered("runtime"), "planted", point)
    dense(Path("net.onnx"))
    suite = '[[target]]\nruntime = "planted"\noptions.leak_kb = %d\n'
    suite += '[[workload]]\nname = "net"\nmodel = "net.onnx"\n'
    commits = []
    for kb in (0, 0, 10):
        Path("suite.toml").write_text(suite % kb)
        commits.append(clone.commit())
    Path("suite.toml").write_text(suite % 10 + "soak = true\n")
    result = search("suite.toml", commits[0], "--by", "memory_growth_kb_per_call", "--json")
    assert blame(result) == ("worse", commits[1], commits[2])


def test_every_commit_runs_on_the_good_end_s_input_file(clone, by_layers):
    Path("suite.toml").write_text('[[workload]]\nname = "net"\nmodel = "net.onnx"\ninputs.x.file = "x.npy"\n')
    commits = []
    for number, layers in enumerate([2, 2, 4]):
        np.save("x.npy", np.full((1, 16), number, np.float32))
        dense(Path("net.onnx"), layers)
        commits.append(clone.commit())
    result = search("suite.toml", commits[0], "--build", "true", "--json")
    assert blame(result) == ("slower", commits[1], commits[2])
