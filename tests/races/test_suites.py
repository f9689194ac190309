import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

from nightlap.engine.measure.races import suites
from nightlap.engine.measure.races.compare import Entrant
from nightlap.engine.models.snapshots import Snapshot, repository_of
from nightlap.engine.suite.sources import Overrides
from support.classifiers import PRUNED, classifier, labelled, saved
from support.command import nightlap
from support.models import dense, save_model, tensor
from support.track import environment


def suite(*names, more="", folder="models"):
    tables = [f'[[workload]]\nname = "{name}"\nmodel = "{folder}/{name}.onnx"\n' for name in names]
    return "".join(tables) + more


def states(result):
    return [(each["workload"], each["verdict"] or each["state"]) for each in result.json["comparisons"]]


def with_weights_apart(path, layers, scale=1):
    model = onnx.load(dense(path, layers))
    for weight in model.graph.initializer:
        weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight) * scale, weight.name))
    path.with_name("weights.bin").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin", size_threshold=0)


@pytest.fixture
def project(clone, by_layers):
    for name in "abc":
        dense(Path(f"models/{name}.onnx"), layers=2)
    Path("suite.toml").write_text(suite("a", "b", "c"))
    clone.commit()
    return clone


def gate(*flags, source="suite.toml"):
    return nightlap("compare", source, "--base", "main", *flags)


def test_only_the_changed_series_is_raced_and_the_work_tree_is_left_alone(project, by_layers):
    dense(Path("models/b.onnx"), layers=4)
    dense(Path("models/d.onnx"))
    Path("suite.toml").write_text(suite("a", "b", "d"))
    before = (
        project.git("status", "--porcelain"),
        project.git("worktree", "list"),
        project.git("ls-files", "-s"),
    )
    result = gate("--json")
    assert states(result) == [("b", "slower"), ("d", "added"), ("c", "removed"), ("a", "same")]
    assert (result.code, result.json["verdict"], result.json["base"]) == (
        1,
        "slower",
        project.git("rev-parse", "main"),
    )
    assert result.json["ratio"] == pytest.approx(2, rel=0.05)
    assert result.json["unchanged"] == [{"workload": "a", "target": "onnxruntime"}]
    assert result.json["old"]["build"]["model_source"].endswith(":models/b.onnx")
    assert before == (
        project.git("status", "--porcelain"),
        project.git("worktree", "list"),
        project.git("ls-files", "-s"),
    )


def test_an_unchanged_suite_passes_with_no_process_even_if_its_files_moved(project, by_layers):
    assert gate("--strict").out.startswith("passed: 3 series against ")
    Path("models").rename("nets")
    Path("suite.toml").write_text(suite("a", "b", "c", folder="nets"))
    result = gate("--strict", "--json")
    assert (result.code, len(result.json["unchanged"]), by_layers.probes) == (0, 3, [])


def test_the_markdown_is_one_table_with_the_worst_first_and_a_marker(project):
    dense(Path("models/a.onnx"), layers=1)
    dense(Path("models/c.onnx"), layers=4)
    lines = gate("--markdown").out.splitlines()
    rows = [line.split(" | ")[:3] for line in lines if line.startswith("|")][2:]
    assert rows == [["| `c`", "`onnxruntime`", "slower"], ["| `a`", "`onnxruntime`", "faster"]]
    assert lines[0].startswith("**failed**: 3 series")
    assert {"<!-- nightlap compare -->", "The intervals hold at 95% for the 2 races together."} <= set(lines)


def test_changed_weights_beside_an_unchanged_graph_are_seen(clone, by_layers):
    Path("bench").mkdir()
    Path("bench/suite.toml").write_text(suite("a", folder="../models"))
    with_weights_apart(Path("models/a.onnx"), 2)
    clone.commit()
    with_weights_apart(Path("models/a.onnx"), 2, scale=2)
    assert clone.git("diff", "--name-only") == "models/weights.bin"
    result = gate("--strict", "--json", source="bench/suite.toml")
    assert (result.code, result.json["verdict"], result.json["answers"]["verdict"]) == (1, "same", "changed")


def test_a_link_is_followed_as_it_was_at_the_base(project):
    Path("current.onnx").symlink_to("models/a.onnx")
    Path("suite.toml").write_text('[[workload]]\nname = "net"\nmodel = "current.onnx"\n')
    project.commit()
    dense(Path("models/a.onnx"), layers=4)
    assert states(gate("--json")) == [("net", "slower")]
    assert states(gate("--json", source="current.onnx")) == [("current", "slower")]


def test_a_model_that_git_doesnt_have_is_never_called_unchanged(project):
    project.git("rm", "--quiet", "--cached", "models/a.onnx")
    Path(".gitignore").write_text("a.onnx\n")
    project.commit()
    result = gate()
    assert (result.code, gate("--strict").code) == (0, 1)
    assert result.out.startswith("not cleared")
    assert "isn't tracked by git" in result.out


@pytest.mark.parametrize(("ignored", "model"), [("*.bin", "net/model.onnx"), ("*.onnx", "net")])
def test_nor_is_one_that_git_has_only_part_of(clone, by_layers, ignored, model):
    with_weights_apart(Path("net/model.onnx"), 2)
    Path(".gitignore").write_text(ignored)
    Path("suite.toml").write_text(f'[[workload]]\nname = "net"\nmodel = "{model}"\n')
    clone.commit()
    result = gate("--strict")
    assert (result.code, "isn't tracked by git" in result.out) == (1, True)


def test_a_scenario_that_the_change_adds_is_run(project):
    Path("suite.toml").write_text(suite("a", "b", "c", more="decode = true\n"))
    result = gate("--json")
    assert (result.code, result.json["workload"], result.json["new"]["status"]) == (2, "c", "invalid")


def test_a_change_that_breaks_a_model_fails_and_one_that_fixes_it_passes(project):
    Path("models/b.onnx").write_bytes(b"not a model")
    broken = gate("--json")
    assert (broken.code, states(broken)[0], broken.json["new"]["status"]) == (
        2,
        ("b", "not raced"),
        "invalid",
    )
    project.commit()
    dense(Path("models/b.onnx"))
    assert (gate().code, gate("--strict").code) == (0, 1)


def test_a_renamed_workload_meets_its_old_self_and_only_picks_among_the_new(project):
    dense(Path("models/a.onnx"), layers=4)
    Path("suite.toml").write_text('[[workload]]\nname = "new"\nwas = "a"\nmodel = "models/a.onnx"\n')
    assert states(gate("--only", "new", "--json")) == [("new", "slower")]


def test_the_change_that_adds_the_suite_has_its_series_validated(project):
    Path("other.toml").write_text(suite("a"))
    project.git("add", "other.toml")
    result = gate("--json", source="other.toml")
    assert (result.code, states(result), result.json["new"]["status"]) == (0, [("a", "added")], "ok")


def test_the_base_s_files_go_through_git_s_filters(clone, by_layers):
    """As Git LFS's do."""
    clone.git("config", "filter.packed.clean", "gzip -n")
    clone.git("config", "filter.packed.smudge", "gzip -d")
    Path(".gitattributes").write_text("*.onnx filter=packed\n")
    dense(Path("net.onnx"), layers=2)
    clone.commit()
    dense(Path("net.onnx"), layers=4)
    assert gate("--json", source="net.onnx").json["verdict"] == "slower"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize("install", [(), ("--skip-smudge",)])
def test_the_base_s_model_comes_from_git_lfs(clone, by_layers, install):
    clone.git("lfs", "install", "--local", *install)
    clone.git("lfs", "track", "*.onnx")
    dense(Path("net.onnx"), layers=2)
    clone.commit()
    dense(Path("net.onnx"), layers=4)
    assert gate("--json", source="net.onnx").json["verdict"] == "slower"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
@pytest.mark.parametrize("install", [(), ("--skip-smudge",)])
def test_a_base_model_that_the_clone_lacks_is_fetched_from_its_remote(clone, by_layers, tmp_path, install):
    remote, objects = tmp_path / "remote.git", Path(".git/lfs/objects")
    clone.git("init", "--quiet", "--bare", str(remote))
    clone.git("remote", "add", "origin", remote.as_uri())
    clone.git("lfs", "install", "--local", *install)
    clone.git("lfs", "track", "*.onnx")
    dense(Path("net.onnx"), layers=2)
    clone.commit()
    clone.git("push", "--quiet", "origin", "main")
    dense(Path("net.onnx"), layers=4)
    shutil.rmtree(objects)
    assert gate("--json", source="net.onnx").json["verdict"] == "slower"

    shutil.rmtree(objects)
    shutil.rmtree(remote / "lfs")
    result = gate(source="net.onnx")
    assert (result.code, "git lfs fetch" in result.err) == (2, True)


def test_a_missing_ref_a_shallow_clone_and_a_folder_outside_git_get_their_causes(project, tmp_path):
    project.commit()
    subprocess.run(
        ["git", "clone", "-q", "--depth=1", project.root.as_uri(), tmp_path / "shallow"], check=True
    )
    for source, ref, words in [
        ("suite.toml", "mian", 'no commit, branch or tag "mian"'),
        ("suite.toml", "--output=x", 'no commit, branch or tag "--output=x"'),
        (tmp_path / "shallow/suite.toml", "HEAD~1", "fetch-depth: 0"),
        (dense(tmp_path / "loose.onnx"), "main", "isn't in a git repository"),
        (dense(Path("untracked.onnx")), "main", "isn't in git at main"),
    ]:
        result = nightlap("compare", source, f"--base={ref}")
        assert (result.code, result.out) == (2, "")
        assert words in result.err


def test_a_suite_is_raced_between_two_targets_at_95_percent_in_all(project):
    Path("suite.toml").write_text(suite("a", "b", more='[[target]]\nname = "ort"\nthreads = [1, 2]\n'))
    result = nightlap(
        "compare", "suite.toml", "--target", "ort[threads=2]", "--target", "ort[threads=1]", "--json"
    )
    assert (result.code, sorted(states(result))) == (1, [("a", "slower"), ("b", "slower")])
    assert [each["comparisons"] for each in result.json["comparisons"]] == [2, 2]
    assert nightlap("compare", "suite.toml").out.startswith("passed: 2 series: 2 faster.")


def test_the_documented_workflow_gates_a_merge_in_a_clone_two_commits_deep(project, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/guides/pull-requests.md").read_text()
    project.git("checkout", "--quiet", "-b", "change")
    dense(Path("models/b.onnx"), layers=4)
    project.commit()
    project.git("checkout", "--quiet", "main")
    project.git("merge", "--quiet", "--no-ff", "--no-edit", "change")
    project.git("clone", "--quiet", "--depth=2", project.root.as_uri(), tmp_path / "runner")
    monkeypatch.chdir(tmp_path / "runner")
    result = nightlap(*re.search(r"run: nightlap (.*) \|", page)[1].split())
    assert result.code == 1
    assert re.search("MARKER: (.*)", page)[1] in result.out.splitlines()


def test_an_export_s_other_parts_come_from_the_base_too_and_a_change_in_one_is_seen(clone, tmp_path):
    for name in ("decoder_model", "encoder_model", "other"):
        dense(Path(f"t5/{name}.onnx"))
    Path("t5/config.json").write_text("{}")
    Path("suite.toml").write_text(suite("decoder_model", folder="t5"))
    commit = clone.commit()
    dense(Path("t5/encoder_model.onnx"), layers=3)
    former = Snapshot(repository_of("suite.toml"), commit, tmp_path / "copies").suite(
        "suite.toml", Overrides()
    )
    beside = {path.name for path in Path(former.workloads[0].model).parent.iterdir()}
    assert beside == {"config.json", "decoder_model.onnx", "encoder_model.onnx"}


@pytest.mark.parametrize("source", ["model.onnx", "."])
def test_a_model_that_is_named_after_the_repository_s_folder_meets_its_old_self(clone, by_layers, source):
    dense(Path("model.onnx"), layers=2)
    clone.commit()
    dense(Path("model.onnx"), layers=4)
    assert states(gate("--json", source=source)) == [("my clone", "slower")]


def test_so_does_one_that_a_namesake_or_a_linked_folder_renames(project):
    Path("current").symlink_to("models")
    project.commit()
    dense(Path("next/a.onnx"), layers=4)
    Path("current").unlink()
    Path("current").symlink_to("next")
    assert states(gate("--json", source="current/a.onnx")) == [("a", "slower")]
    dense(Path("models/a.onnx"), layers=4)
    dense(Path("models/small/a.onnx"))
    assert states(gate("--json", source="models"))[:2] == [("models/a", "slower"), ("small/a", "added")]


def test_a_new_model_doesnt_escape_when_its_series_gets_another_name(project):
    Path("suite.toml").write_text(suite("a", "b", "c", more="dims.batch = 1\n"))
    assert states(gate("--strict", "--json"))[:2] == [("c[batch=1]", "added"), ("c", "removed")]
    dense(Path("models/c.onnx"), layers=4)
    assert states(gate("--json"))[0] == ("c[batch=1]", "slower")
    Path("suite.toml").write_text(suite("a", "b", "c", more="dims.batch = 8\n"))
    result = gate("--strict", "--json")
    assert (result.code, states(result)[0]) == (1, ("c[batch=8]", "not raced"))


def store_data_set(layer, given, expected):
    nodes = [onnx.helper.make_node(layer, ["x"], ["y"])]
    save_model(Path("net/model.onnx"), nodes, [tensor("x", [2])], [tensor("y", [2])])
    Path("net/test_data_set_0").mkdir(exist_ok=True)
    for name, values in {"input": given, "output": expected}.items():
        array = onnx.numpy_helper.from_array(np.array(values, np.float32))
        onnx.save_tensor(array, f"net/test_data_set_0/{name}_0.pb")


@pytest.mark.parametrize(
    ("layer", "expected", "outcome"),
    [("Relu", [3, 5], (1, "mismatch")), ("Abs", [3, 5], (1, "mismatch")), ("Relu", [3, 4], (0, "ok"))],
)
def test_new_stored_data_is_validated_though_a_race_takes_the_old(clone, by_layers, layer, expected, outcome):
    store_data_set("Relu", [1, 2], [1, 2])
    Path("suite.toml").write_text('[[workload]]\nname = "net"\nmodel = "net"\n')
    clone.commit()
    store_data_set(layer, [3, 4], expected)
    result = gate("--json")
    assert (result.code, result.json["new"]["status"]) == outcome
    assert result.json["doubts"] == ["it wasn't raced"]


def test_a_tolerance_that_the_change_tightens_is_applied(clone, by_layers):
    store_data_set("Relu", [1, 2], [1, 2.01])
    text = '[[workload]]\nname = "net"\nmodel = "net"\n[[target]]\ntolerance.atol = %s\n'
    Path("suite.toml").write_text(text % 0.1)
    clone.commit()
    for atol, outcome in [(0.05, (0, "unchanged")), (0.0001, (1, "not raced"))]:
        Path("suite.toml").write_text(text % atol)
        result = gate("--strict", "--json")
        assert (result.code, result.json["state"]) == outcome


@pytest.mark.parametrize("names", ["abc", "abcd"])
def test_quality_data_that_cant_be_used_fails_an_unchanged_or_an_added_model(project, names):
    dense(Path("models/d.onnx"))
    Path("suite.toml").write_text(suite(*names, more='quality.data = "missing.npz"\n'))
    result = gate("--json")
    assert (result.code, result.json["workload"], result.json["new"]["status"]) == (2, names[-1], "invalid")


def test_a_series_with_another_seed_isnt_called_unchanged(project):
    Path("suite.toml").write_text(suite("a", "b", "c", more="seed = 1\n"))
    result = gate("--strict", "--json")
    assert (result.code, states(result)[0]) == (1, ("c", "not raced"))


def test_an_input_file_that_only_moved_is_the_same_input(project):
    np.save("x.npy", np.ones((1, 16), np.float32))
    Path("suite.toml").write_text(suite("a", more='inputs.x.file = "x.npy"\n'))
    project.commit()
    Path("x.npy").rename("moved.npy")
    Path("suite.toml").write_text(suite("a", more='inputs.x.file = "moved.npy"\n'))
    dense(Path("models/a.onnx"), layers=4)
    assert states(gate("--json")) == [("a", "slower")]


def test_a_wheel_that_git_doesnt_have_is_never_called_unchanged(project):
    Path("suite.toml").write_text(suite("a", more='[[target]]\npackages = ["dist/onnxruntime-9.whl"]\n'))
    project.commit()
    result = gate("--strict", "--json")
    assert (result.code, "onnxruntime-9.whl isn't tracked by git" in result.json["reason"]) == (1, True)


@pytest.mark.parametrize("changed", ["hub/config.json", "hub/onnx/decoder_with_past_model.onnx"])
def test_settings_above_an_export_and_a_stage_added_to_it_are_changes(clone, by_layers, changed):
    dense(Path("hub/onnx/decoder_model.onnx"))
    Path("hub/config.json").write_text("{}")
    Path("suite.toml").write_text(suite("decoder_model", folder="hub/onnx"))
    clone.commit()
    dense(Path(changed)) if changed.endswith(".onnx") else Path(changed).write_text('{"n_head": 2}')
    clone.git("add", "--all")
    assert gate("--json").json["state"] == "raced"


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs git-lfs")
def test_changed_weights_are_seen_in_a_checkout_that_has_only_pointers(clone, by_layers):
    clone.git("lfs", "install", "--local", "--skip-smudge")
    clone.git("lfs", "track", "*.onnx", "*.bin")
    Path("suite.toml").write_text(suite("a"))
    with_weights_apart(Path("models/a.onnx"), 2)
    clone.commit()
    clone.git("checkout", "--quiet", "-b", "change")
    with_weights_apart(Path("models/a.onnx"), 2, scale=2)
    clone.commit()
    shutil.rmtree("models")
    clone.git("checkout", "--", "models")
    result = gate("--json")
    assert (result.code, "LFS" in result.json["new"]["reason"]) == (2, True)


def test_two_targets_of_which_the_old_cant_run_anything_fail(project):
    targets = '[[target]]\nname = "gone"\npython = "/no/such/python"\n[[target]]\nname = "here"\n'
    Path("suite.toml").write_text(suite("a", "b", more=targets))
    result = nightlap("compare", "suite.toml")
    assert (result.code, result.out.splitlines()[0].split(".")[0]) == (1, "failed: 2 series: 2 not raced")


def test_a_suite_says_what_latest_is_even_if_it_is_the_release_in_use(project, monkeypatch):
    monkeypatch.setattr(suites, "resolve_environment", lambda target: environment("1.99.0"))
    result = nightlap("compare", "suite.toml", "--target", "onnxruntime", "--target", "onnxruntime==latest")
    assert "unchanged: a on onnxruntime==latest (1.99.0)" in result.out


def test_the_intervals_of_quality_share_their_95_percent_too(clone, track):
    saved(Path("data.npz"), **labelled(200))
    quality = 'quality = { data = "data.npz", labels = "label" }\n'
    Path("suite.toml").write_text("".join(suite(name, more=quality, folder=".") for name in "ab"))
    for weights in ({}, PRUNED):
        clone.commit()
        for name in "ab":
            classifier(Path(f"{name}.onnx"), **weights)
    alone, together = (gate(*flags, "--json").json["quality"] for flags in (("--only", "a"), ()))
    half_an_example = 0.5 / 200
    reach = [(each["high"] - each["low"]) / 2 - half_an_example for each in (alone, together)]
    assert reach[1] / reach[0] == pytest.approx(2.2414 / 1.96, rel=1e-3)


def test_two_suites_of_one_workload_are_called_by_their_files(project):
    dense(Path("tuned/model.onnx"), layers=1)
    text = '[[workload]]\nname = "net"\nmodel = "%s"\n'
    Path("tuned/start.toml").write_text(text % "../models/a.onnx")
    Path("tuned/suite.toml").write_text(text % "model.onnx" + '[[target]]\nname = "tuned"\n')
    sources = "tuned/start.toml", "tuned/suite.toml"
    line = nightlap("compare", *sources).out.splitlines()[0]
    assert re.match(r"faster: tuned/suite.toml is [\d.]+x faster than tuned/start.toml\.", line)
    result = nightlap("compare", *sources, "--json").json
    assert [result[side]["workload"] for side in ("old", "new")] == ["net", "net"]
    Path("tuned/suite.toml").write_text(text % "model.onnx" + "decode = true\n")
    assert nightlap("compare", *sources, "--json").json["new"]["status"] == "invalid"


def test_a_new_model_doesnt_escape_when_its_suite_moves_or_its_workload_is_renamed(project):
    project.git("mv", "suite.toml", "gate.toml")
    dense(Path("models/c.onnx"), layers=4)
    assert states(gate("--json", source="gate.toml")) == [("c", "slower"), ("a", "same"), ("b", "same")]
    Path("gate.toml").write_text(suite("a", "b", "c").replace('"c"', '"other"'))
    assert states(gate("--json", source="gate.toml")) == [("other", "slower"), ("a", "same"), ("b", "same")]


def test_the_change_that_fixes_the_suite_passes_but_isnt_cleared(project):
    Path("suite.toml").write_text(suite("a", more="dimms = 1\n"))
    commit = project.commit()
    Path("suite.toml").write_text(suite("a"))
    result = gate("--json")
    assert (result.code, states(result), gate("--strict").code) == (0, [("a", "not raced")], 1)
    assert result.json["reason"].startswith(f"{commit[:10]}:suite.toml")


def test_a_series_that_fails_the_suite_is_called_failing_and_not_added_or_not_raced(project):
    for name in "bd":
        Path(f"models/{name}.onnx").write_bytes(b"not a model")
    dense(Path("models/e.onnx"))
    Path("suite.toml").write_text(suite(*"abcde"))
    lines = gate("--markdown").out.splitlines()
    assert ": 2 failing, 1 added, 2 unchanged." in lines[0]
    assert [line.split(" | ")[0] for line in lines if " | failing | " in line] == ["| `b`", "| `d`"]


def test_a_doubt_comes_with_its_figures_and_the_way_to_settle_it(project, by_layers):
    with_weights_apart(Path("models/a.onnx"), 2, scale=2)
    changed = gate("--markdown").out
    assert re.search(
        r"\| changed \| 8 of 8 generated examples differ \(relative L2 .* past the limit", changed
    )
    assert ("`quality` data" in changed, "--budget" in changed) == (True, False)
    by_layers.process_noise = 0.05
    assert "raise --budget" in gate("--budget", "0.1").out


def test_a_base_that_has_moved_on_gets_a_warning_that_names_the_commit_to_use(project):
    project.git("branch", "change")
    dense(Path("models/a.onnx"), layers=1)
    project.commit()
    assert gate("--json").json["warnings"] == []
    project.git("checkout", "--quiet", "change")
    shared = re.search(r"main has commits that HEAD lacks.* --base (\w+)", gate("--markdown").out)[1]
    result = nightlap("compare", "suite.toml", "--base", shared, "--json")
    assert (result.code, len(result.json["unchanged"]), result.json["warnings"]) == (0, 3, [])


def test_the_advice_for_a_shallow_clone_leads_to_a_base_on_another_branch(project, tmp_path, monkeypatch):
    project.git("checkout", "--quiet", "-b", "change")
    project.commit()
    project.git("clone", "--quiet", "--depth=1", project.root.as_uri(), tmp_path / "shallow")
    monkeypatch.chdir(tmp_path / "shallow")
    subprocess.run(re.search("Run  (.*) , or", gate().err)[1], shell=True, check=True, capture_output=True)
    assert "Write origin/main." in gate().err
    assert nightlap("compare", "suite.toml", "--base", "origin/main").code == 0


def test_a_suite_that_fails_because_nothing_ran_says_so(project):
    Path("other.toml").write_text(
        suite("a", more='[[target]]\nname = "far"\npython = "/nowhere"\noptional = true\n')
    )
    project.git("add", "other.toml")
    result = gate(source="other.toml")
    assert (result.code, "This fails because no series could be compared." in result.out) == (1, True)


def test_a_new_model_that_no_target_supports_fails(project):
    node = onnx.helper.make_node("Relu", ["x"], ["y"])
    save_model(Path("models/d.onnx"), [node], [tensor("x", [2])], [tensor("y", [2])], opset=99)
    Path("suite.toml").write_text(suite("a", "b", "c", "d"))
    result = gate("--json")
    assert (result.code, result.json["workload"], result.json["new"]["status"]) == (1, "d", "unsupported")


def test_one_that_another_target_runs_passes(project, monkeypatch):
    def enter(prepared, target, terms):
        status = "ok" if target.threads == 1 else "unsupported"
        return Entrant(workload=prepared.workload.name, target=target.name, status=status), None

    monkeypatch.setattr(suites, "enter", enter)
    Path("other.toml").write_text(suite("a", more="[[target]]\nthreads = [1, 2]\n"))
    project.git("add", "other.toml")
    assert gate("--strict", source="other.toml").code == 0


FAR = '[[target]]\nname = "far"\npython = "/nowhere"\noptional = true\n'


@pytest.mark.parametrize("name", ["a", "d"])
def test_a_changed_or_new_model_that_ran_on_no_target_isnt_cleared(project, name):
    Path("suite.toml").write_text(suite("a", "b", more=FAR))
    project.commit()
    dense(Path(f"models/{name}.onnx"), layers=4)
    Path("suite.toml").write_text(suite(*sorted({"a", "b", name}), more=FAR))
    result = gate()
    assert (result.code, gate("--strict").code) == (0, 1)
    assert result.out.startswith("not cleared")
    assert "no target here could run it" in result.out


def test_a_missing_optional_target_is_no_doubt_if_another_ran_the_changed_model(project):
    Path("suite.toml").write_text(suite("a", more=f'{FAR}[[target]]\nname = "here"\n'))
    project.commit()
    dense(Path("models/a.onnx"), layers=1)
    assert [each["doubts"] for each in gate("--json").json["comparisons"] if each["target"] == "far"] == [[]]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"not a model")])
def test_a_model_that_git_doesnt_have_fails_if_it_is_missing_or_damaged(project, damage):
    project.git("rm", "--quiet", "--cached", "models/a.onnx")
    Path(".gitignore").write_text("a.onnx\n")
    project.commit()
    damage(Path("models/a.onnx"))
    result = gate("--json")
    assert (result.code, result.json["workload"], result.json["new"]["status"]) == (2, "a", "invalid")


def test_a_reason_that_both_sides_share_is_given_once(project):
    Path("suite.toml").write_text(suite("a", "b", more=FAR))
    project.commit()
    dense(Path("models/a.onnx"), layers=4)
    text = gate().out
    assert "both sides ended as unavailable" in text
    assert ("old side" in text, ".;" in text) == (False, False)


def test_the_change_that_fixes_a_wrong_output_isnt_sent_for_labels(clone, by_layers):
    store_data_set("Neg", [1, 2], [1, 2])
    Path("suite.toml").write_text('[[workload]]\nname = "net"\nmodel = "net"\n')
    clone.commit()
    store_data_set("Relu", [1, 2], [1, 2])
    text = gate("--markdown").out
    assert ("| changed |" in text, "the old side ended as mismatch" in text) == (True, True)
    assert "`quality` data" not in text
