from pathlib import Path
from types import SimpleNamespace

import pytest

from nightlap.engine.core.errors import UserError
from nightlap.engine.core.statuses import exit_status
from nightlap.engine.suite.names import source_names
from nightlap.engine.suite.sources import Overrides, suite_from_sources
from support.models import dense


@pytest.fixture
def suite_file(tmp_path):
    path = tmp_path / "suite.toml"
    path.write_text(
        '[[workload]]\nname = "a"\nmodel = "a.onnx"\ndims = { batch = [1, 8] }\ntiming.runs = 9\n'
        '[[workload]]\nname = "b"\nmodel = "b.onnx"\n'
        '[[target]]\nname = "ort"\nthreads = [1, 2]\n'
        '[[target]]\nname = "cv"\nruntime = "opencv"\n'
    )
    return str(path)


def test_parent_folders_settle_a_clash_of_names():
    names = {
        "/m/old/encoder.onnx": "old/encoder",
        "/m/new/encoder.onnx": "new/encoder",
        "/m/resnet/model.onnx": "resnet",
        "/m/mnist-12.tar.gz": "mnist-12",
        "hf://owner/mini/onnx/model.onnx": "mini",
        "https://user:secret@example.com/v1.2.onnx?token=x": "v1.2",
    }
    assert source_names(list(names)) == list(names.values())


def test_a_folder_gives_each_model_in_it_on_each_target_named_as_typed(tmp_path):
    for name in ("a.onnx", "b/model.onnx"):
        dense(tmp_path / "models" / name)
    suite = suite_from_sources([str(tmp_path / "models")], Overrides(targets=["opencv==4.14.0.94"], runs=3))
    assert [(w.name, t.name, t.version, w.timing.runs) for w, t in suite.pairs()] == [
        ("a", "opencv==4.14.0.94", "4.14.0.94", 3),
        ("b", "opencv==4.14.0.94", "4.14.0.94", 3),
    ]
    assert not suite.ad_hoc
    assert suite.schedule is None


def test_flags_that_override_a_suite_replace_its_sweeps_and_make_the_run_ad_hoc(suite_file):
    suite = suite_from_sources([suite_file], Overrides(dims={"batch": 4}, threads=3, runs=2))
    assert [(w.name, w.dims, w.spare_dims, w.timing.runs) for w in suite.workloads] == [
        ("a[batch=4]", {"batch": 4}, [], 2),
        ("b", {"batch": 4}, ["batch"], 2),
    ]
    assert [(target.name, target.threads) for target in suite.targets] == [("ort", 3), ("cv", 3)]
    assert suite.ad_hoc


def test_a_dim_that_is_a_generators_param_changes_the_name_too(tmp_path):
    (tmp_path / "s.toml").write_text('[[workload]]\nname = "d"\ngenerate = "dense"\nparams.rows = [10, 20]\n')
    suite = suite_from_sources([str(tmp_path / "s.toml")], Overrides(dims={"rows": 5}))
    assert [workload.name for workload in suite.workloads] == ["d[rows=5]"]


def test_picking_a_suites_own_workloads_and_targets_is_not_ad_hoc(suite_file):
    suite = suite_from_sources([suite_file], Overrides(targets=["cv"], only=["a[batch=8]"]))
    assert [(w.name, t.name) for w, t in suite.pairs()] == [("a[batch=8]", "cv")]
    assert not suite.ad_hoc
    assert suite_from_sources([suite_file], Overrides(targets=["reference"])).ad_hoc


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"only": ["z"]}, 'No workload matches "z"'),
        ({"runs": 0}, "--runs"),
        ({"targets": ["opncv"]}, "opencv"),
    ],
)
def test_a_bad_flag_is_named(suite_file, flags, message):
    with pytest.raises(UserError, match=message):
        suite_from_sources([suite_file], Overrides(**flags))


@pytest.mark.parametrize(
    ("statuses", "code"),
    [
        ("ok unvalidated unsupported unavailable?", 0),
        ("unsupported", 1),
        ("ok unavailable", 1),
        ("ok mismatch", 1),
        ("crashed invalid", 2),
    ],
)
def test_the_highest_exit_status_wins(statuses, code):
    outcomes = [SimpleNamespace(status=s.rstrip("?"), optional=s.endswith("?")) for s in statuses.split()]
    assert exit_status(outcomes) == code


def test_a_run_names_its_suites_file_in_full_however_it_was_typed(suite_file, monkeypatch):
    path = Path(suite_file)
    monkeypatch.chdir(path.parent)
    for typed in (path.name, f"../{path.parent.name}/{path.name}", str(path)):
        assert suite_from_sources([typed]).new_run("cpu").suite_path == str(path)
