import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from nightlap.engine.suite.workload import Workload
from nightlap.engine.validation.export import folder_names
from support.command import nightlap
from support.models import dense, save_model, tensor
from support.sources import obtained, refusal, save_pb, with_external_data


def statuses(source):
    measurements = nightlap("validate", source, "--json").json["measurements"]
    return {m["workload"]: (m["status"], m["reference"]) for m in measurements}


def suite(tmp_path, text):
    (tmp_path / "suite.toml").write_text(text)
    return tmp_path / "suite.toml"


def stored(path):
    return numpy_helper.to_array(onnx.load_tensor(path))


def test_a_model_becomes_a_folder_that_onnx_alone_can_read(tmp_path):
    model = dense(tmp_path / "net.onnx", layers=1)
    result = nightlap("export", model, "--to", tmp_path / "out", "--dim", "batch=3")
    assert result.code == 0
    assert "nightlap validate" in result.out

    folder = tmp_path / "out" / "net"
    x, y = (stored(folder / "test_data_set_0" / f"{role}_0.pb") for role in ("input", "output"))
    weights = numpy_helper.to_array(onnx.load(folder / "model.onnx").graph.initializer[0])
    assert x.shape == (3, 16)
    np.testing.assert_allclose(y, np.tanh(x @ weights), atol=1e-6)


def test_generated_workloads_read_back_as_ok_under_their_own_names(tmp_path):
    path = suite(
        tmp_path,
        """
        [[workload]]
        name = "rnn"
        generate = "rnn"
        params = { form = ["native", "int8"], hidden = 16, batch = 3, sequence_lens = true }
        [[workload]]
        name = "topk"
        generate = "topk"
        """,
    )
    exports = nightlap("export", path, "--to", tmp_path / "out", "--json").json["exports"]
    assert [each["reference"] for each in exports] == ["numpy"] * 3
    assert statuses(tmp_path / "out") == {each["workload"]: ("ok", "stored") for each in exports}


def test_external_data_strings_sequences_and_maps_survive_the_trip(tmp_path):
    with_external_data(tmp_path / "in" / "external" / "model.onnx", "data/weights.bin")
    words = [tensor(name, [3], TensorProto.STRING) for name in "xy"]
    save_model(
        tmp_path / "in" / "strings.onnx", [helper.make_node("Identity", ["x"], ["y"])], words[:1], words[1:]
    )
    pieces = helper.make_tensor_sequence_value_info("y", TensorProto.FLOAT, None)
    split = helper.make_node("SplitToSequence", ["x"], ["y"])
    save_model(tmp_path / "in" / "sequence.onnx", [split], [tensor("x", [2, 3])], [pieces])
    scores = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    zipped = helper.make_node("ZipMap", ["x"], ["y"], domain="ai.onnx.ml", classlabels_strings=["cat", "dog"])
    rows = helper.make_value_info("y", helper.make_sequence_type_proto(scores))
    model = onnx.load(save_model(tmp_path / "in" / "maps.onnx", [zipped], [tensor("x", [3, 2])], [rows]))
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    onnx.save(model, tmp_path / "in" / "maps.onnx")

    assert nightlap("export", tmp_path / "in", "--to", tmp_path / "out").code == 0
    names = ("external", "strings", "sequence", "maps")
    assert statuses(tmp_path / "out") == dict.fromkeys(names, ("ok", "stored"))


def test_every_data_set_of_a_test_folder_is_kept_and_gains_its_outputs(tmp_path):
    dense(tmp_path / "case" / "net.onnx")
    for number, rows in ((0, 2), (7, 5)):
        save_pb(tmp_path / "case" / f"test_data_set_{number}" / "input_0.pb", np.ones((rows, 16), np.float32))
    nightlap("export", tmp_path / "case", "--to", tmp_path / "out")
    outputs = sorted((tmp_path / "out" / "case").glob("*/output_0.pb"))
    assert [stored(path).shape for path in outputs] == [(2, 16), (5, 16)]


@pytest.mark.parametrize(
    ("lines", "written"),
    [
        ('outputs.y = { file = "y.npy" }\ntolerance = { atol = 0.5 }', {"atol": 0.5}),
        ('outputs.y = { file = "y.npy", atol = 0.5 }', {"outputs": {"y": {"atol": 0.5}}}),
    ],
)
def test_the_tolerance_that_a_workload_needs_goes_with_it(tmp_path, lines, written):
    dense(tmp_path / "net.onnx", batch=1)
    np.save(tmp_path / "y.npy", np.full((1, 16), 0.25, np.float32))
    path = suite(
        tmp_path, f'[[workload]]\nname = "net"\nmodel = "net.onnx"\ninputs.x = {{ fill = 0 }}\n{lines}'
    )
    nightlap("export", path, "--to", tmp_path / "out")
    tolerances = tmp_path / "out" / "net" / "data.json"
    assert json.loads(tolerances.read_text()) == written
    assert statuses(tmp_path / "out") == {"net": ("ok", "stored")}
    tolerances.unlink()
    assert statuses(tmp_path / "out") == {"net": ("mismatch", "stored")}


def test_a_data_json_is_read_only_for_its_tolerances(tmp_path):
    dense(tmp_path / "model.onnx")
    for text, rtol in (("[1, 2]", None), ('{"model_name": "net", "rtol": 0.1}', 0.1)):
        (tmp_path / "data.json").write_text(text)
        assert getattr(obtained(tmp_path).tolerance, "rtol", None) == rtol
    (tmp_path / "data.json").write_text('{"rtol": "loose"}')
    assert "rtol in" in refusal(tmp_path)


def test_a_random_model_is_written_without_outputs(tmp_path):
    noise = helper.make_node("RandomNormalLike", ["x"], ["y"])
    model = save_model(tmp_path / "noise.onnx", [noise], [tensor("x", [8])], [tensor("y", [8])])
    result = nightlap("export", model, "--to", tmp_path / "out", "--json")
    assert (result.code, result.json["exports"][0]["status"]) == (0, "unvalidated")
    assert [path.name for path in (tmp_path / "out").rglob("*.pb")] == ["input_0.pb"]


def test_a_bad_workload_leaves_no_folder_and_stops_no_other(tmp_path):
    (tmp_path / "empty.onnx").touch()
    result = nightlap(
        "export", tmp_path / "empty.onnx", dense(tmp_path / "net.onnx"), "--to", tmp_path / "out"
    )
    assert result.code == 2
    assert "empty (0 bytes)" in result.out
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["net"]


def test_only_force_replaces_an_export_that_differs(tmp_path):
    arguments = ("export", dense(tmp_path / "net.onnx"), "--to", tmp_path / "out")
    exported = tmp_path / "out" / "net" / "model.onnx"
    assert nightlap(*arguments).code == nightlap(*arguments).code == 0

    old, new = exported.read_bytes(), dense(tmp_path / "net.onnx", seed=1).read_bytes()
    refused = nightlap(*arguments)
    assert (refused.code, exported.read_bytes()) == (2, old)
    assert "--force" in refused.out
    assert (nightlap(*arguments, "--force").code, exported.read_bytes()) == (0, new)


def test_not_even_force_replaces_a_folder_of_other_files(tmp_path):
    model = dense(tmp_path / "net" / "model.onnx")
    result = nightlap("export", model, "--to", tmp_path, "--force")
    assert result.code == 2
    assert "not a test folder" in result.out
    assert list(model.parent.iterdir()) == [model]


def test_a_destination_that_is_a_file_is_a_plain_error(tmp_path):
    model = dense(tmp_path / "net.onnx")
    result = nightlap("export", model, "--to", model)
    assert result.code == 2
    assert "Can't write" in result.out


def test_folder_names_stay_inside_the_destination_and_apart():
    names = ["../up", "a/b", "a:b", "Net", "net", "é" * 300, "rnn[cell=gru]"]
    folders = folder_names([Workload(name=name, model="m.onnx") for name in names])
    assert len({name.casefold() for name in folders}) == len(names)
    assert all("/" not in name and name[0] != "." and len(name.encode()) < 255 for name in folders)
    assert folders[-1] == "rnn[cell=gru]"
