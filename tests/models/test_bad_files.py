import gzip
import hashlib
import os

import onnx
import pytest
from onnx import helper

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.models import model_file
from support.models import dense, save_model, tensor
from support.sources import LFS_POINTER, obtained, point_weights_at, refusal, with_external_data


def test_a_plain_model_is_known_by_the_sha256_of_its_file(tmp_path):
    path = dense(tmp_path / "modèles [v2] #1" / "模型 a.onnx")
    model = obtained(path)
    assert (model.path, model.source, model.size_bytes) == (path, str(path), path.stat().st_size)
    assert model.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"\n\n<!DOCTYPE html><html>", "web page"),
        (b"PK\x03\x04 weights", "PyTorch checkpoint"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b"\x14\0\0\0ORTM....", ".ort format"),
        (b"just some text", "not an ONNX model"),
        (bytes(1000), "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model_is_invalid_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "net.onnx"
    path.write_bytes(content)
    reason = refusal(path)
    assert cause in reason
    assert str(path) in reason


def test_a_model_cut_off_at_any_byte_is_invalid(tmp_path):
    path = dense(tmp_path / "net.onnx", layers=1, width=2)
    content = path.read_bytes()
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        assert "truncated" in refusal(path)


@pytest.mark.parametrize(("intact", "damaged"), [(b"Tanh", b"T\xffnh"), (b"1024", b"1\xff24")])
def test_a_damaged_byte_that_still_parses_is_invalid(tmp_path, intact, damaged):
    path = with_external_data(tmp_path / "net.onnx")
    path.write_bytes(path.read_bytes().replace(intact, damaged))
    assert "damaged" in refusal(path)


def test_a_model_from_the_future_is_left_for_the_runtime_to_refuse(tmp_path):
    node = helper.make_node("VendorOp", ["x"], ["y"], domain="vendor")
    path = save_model(
        tmp_path / "m.onnx", [node], [tensor("x", [1])], [tensor("y", [1])], opset=999, ir_version=99
    )
    assert obtained(path).path == path


def test_a_model_without_outputs_is_invalid(tmp_path):
    assert "no outputs" in refusal(save_model(tmp_path / "m.onnx", [], [tensor("x", [1])], []))


def test_a_missing_file_gets_the_nearest_name(tmp_path):
    dense(tmp_path / "encoder.onnx")
    assert 'Did you mean "encoder.onnx"?' in refusal(tmp_path / "encodr.onnx")


def test_a_broken_link_names_its_target(tmp_path):
    (tmp_path / "latest.onnx").symlink_to("v7.onnx")
    assert "link to v7.onnx" in refusal(tmp_path / "latest.onnx")


def test_a_pipe_is_refused_without_waiting_on_it(tmp_path):
    os.mkfifo(tmp_path / "m.onnx")
    assert "pipe" in refusal(tmp_path / "m.onnx")


def test_a_checksum_that_differs_shows_the_real_one(tmp_path):
    path = dense(tmp_path / "m.onnx")
    real = obtained(path).sha256
    assert obtained(path, sha256=real.upper()).sha256 == real
    assert f'sha256 = "{real}"' in refusal(path, sha256="0" * 64)


@pytest.mark.parametrize("tick_seconds", [0, 2])
def test_a_file_replaced_with_its_size_and_time_kept_is_hashed_again(tmp_path, monkeypatch, tick_seconds):
    monkeypatch.setattr(model_file, "_CLOCK_TICK_SECONDS", tick_seconds)
    path = dense(tmp_path / "m.onnx")
    before, stat = obtained(path).sha256, path.stat()
    dense(tmp_path / "new.onnx", seed=1).replace(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert obtained(path).sha256 != before


def test_external_weights_count_in_the_hash_and_the_size(tmp_path):
    first = obtained(with_external_data(tmp_path / "a" / "m.onnx"))
    moved = obtained(with_external_data(tmp_path / "b" / "m.onnx"))
    retrained = obtained(with_external_data(tmp_path / "c" / "m.onnx", seed=1))
    assert first.path.read_bytes() == retrained.path.read_bytes()
    assert first.sha256 == moved.sha256 != retrained.sha256
    assert first.external_data == (tmp_path / "a" / "weights.bin",)
    assert first.size_bytes == first.path.stat().st_size + 2 * 16 * 16 * 4


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "missing"), (bytes(2047), "truncated"), (LFS_POINTER, "LFS")]
)
def test_bad_external_weights_are_named(tmp_path, content, cause):
    path, weights = with_external_data(tmp_path / "m.onnx"), tmp_path / "weights.bin"
    weights.unlink() if content is None else weights.write_bytes(content)
    reason = refusal(path)
    assert cause in reason
    assert "weights.bin" in reason


@pytest.mark.parametrize(
    "location", ["../weights.bin", "sub/../../weights.bin", "..\\weights.bin", "{outside}"]
)
def test_an_external_data_path_that_leaves_the_folder_is_refused(tmp_path, location):
    path = with_external_data(tmp_path / "model" / "m.onnx")
    outside = (path.parent / "weights.bin").rename(tmp_path / "weights.bin")
    point_weights_at(path, location.format(outside=outside))
    assert "outside the model's folder" in refusal(path)


def test_weights_behind_a_link_that_leaves_the_folder_are_refused(tmp_path):
    path = with_external_data(tmp_path / "model" / "m.onnx")
    weights = path.parent / "weights.bin"
    weights.symlink_to(weights.rename(tmp_path / "elsewhere.bin"))
    assert "a link that leaves" in refusal(path)


def test_external_data_inside_a_subgraph_is_found(tmp_path):
    weights = onnx.TensorProto(name="w", data_type=1, dims=[4], data_location=onnx.TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="branch.bin")
    constant = helper.make_node("Constant", [], ["w"], value=weights)
    branch = helper.make_graph([constant], "branch", [], [tensor("w", [4])])
    node = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    path = save_model(
        tmp_path / "m.onnx", [node], [tensor("c", [], onnx.TensorProto.BOOL)], [tensor("y", [4])]
    )
    (tmp_path / "branch.bin").write_bytes(bytes(15))
    with pytest.raises(NotMeasured, match=r"branch\.bin is truncated.*at least 16"):
        obtained(path)


@pytest.mark.parametrize(("reads", "makes", "lost"), [("cut", "y", "cut"), ("x", "z", "y")])
def test_a_graph_that_reads_a_value_which_nothing_gives_is_invalid(tmp_path, reads, makes, lost):
    nodes = [helper.make_node("Add", ["x", reads], [makes])]
    path = save_model(tmp_path / "net.onnx", nodes, [tensor("x", [2])], [tensor("y", [2])])
    assert f'gives "{lost}"' in refusal(path)


@pytest.mark.parametrize(("depth", "too_deep"), [(31, False), (32, True), (60, True)])
def test_a_model_that_is_nested_too_deeply_is_told_the_limit(tmp_path, depth, too_deep):
    model = onnx.ModelProto(ir_version=8, opset_import=[onnx.helper.make_opsetid("", 17)])
    graph = model.graph
    for _ in range(depth):
        graph.output.append(tensor("y", [2]))
        graph = graph.node.add(op_type="If", output=["y"]).attribute.add(name="then_branch").g
    graph.output.append(tensor("y", [2]))
    (path := tmp_path / "deep.onnx").write_bytes(model.SerializeToString())
    if too_deep:
        assert "at most 31 deep" in refusal(path)
    else:
        assert model_file.read_model(path) == model
