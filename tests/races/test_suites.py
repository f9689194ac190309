import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

from nightlap.engine.models.snapshots import Snapshot, repository_of
from nightlap.engine.suite.sources import Overrides
from support.command import nightlap
from support.models import dense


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
