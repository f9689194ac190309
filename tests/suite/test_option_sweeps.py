import tomllib
from pathlib import Path

import pytest

from nightlap.engine.core.errors import UserError
from nightlap.engine.suite.loading import parse_suite


def targets(lines):
    text = f'[[workload]]\nname = "a"\nmodel = "a.onnx"\n[[target]]\nname = "ort"\n{lines}'
    return {
        t.name: t.options | t.provider_options for t in parse_suite(tomllib.loads(text), Path(), "s").targets
    }


def test_a_list_in_options_is_a_sweep_that_names_its_points():
    found = targets(
        "threads = [1, 2]\noptions = { enable_mem_pattern = [true, false], execution_mode = 'parallel' }"
    )
    assert len(found) == 4
    assert found["ort[enable_mem_pattern=false,threads=2]"] == {
        "enable_mem_pattern": False,
        "execution_mode": "parallel",
    }


def test_a_dotted_key_is_named_alike_with_and_without_quotes():
    names = ["ort[session.intra_op.allow_spinning=0]", "ort[session.intra_op.allow_spinning=1]"]
    assert list(targets('options = { "session.intra_op.allow_spinning" = [0, 1] }')) == names
    found = targets("options.session.intra_op.allow_spinning = [0, 1]")
    assert found == {name: {"session": {"intra_op": {"allow_spinning": n}}} for n, name in enumerate(names)}


def test_provider_options_are_swept_too():
    assert targets('device = "cuda"\nprovider_options.use_tf32 = [0, 1]')["ort[use_tf32=1]"] == {
        "use_tf32": 1
    }


@pytest.mark.parametrize("key", ["disabled_optimizers", "custom_op_libraries"])
@pytest.mark.parametrize("value", [[], ["A"], ["A", "B"]])
def test_an_option_that_takes_a_list_keeps_it_whole(key, value):
    assert targets(f"options.{key} = {value}") == {"ort": {key: value}}


def test_a_list_of_lists_sweeps_such_an_option():
    assert targets("options.disabled_optimizers = [[], ['A', 'B']]") == {
        "ort[disabled_optimizers=()]": {"disabled_optimizers": []},
        "ort[disabled_optimizers=(A B)]": {"disabled_optimizers": ["A", "B"]},
    }


def test_an_empty_sweep_is_refused():
    with pytest.raises(UserError, match=r"options\.enable_mem_pattern is an empty list"):
        targets("options.enable_mem_pattern = []")
