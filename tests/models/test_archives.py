import io
import shutil
import stat
import tarfile
import zipfile

import numpy as np
import pytest

from nightlap.engine.core.files import sha256_of
from nightlap.engine.models.sources import archives
from support.models import dense
from support.sources import LFS_POINTER, obtained, refusal, save_pb, with_external_data

pytestmark = pytest.mark.usefixtures("cache")


def pack(folder, kind="gztar"):
    return shutil.make_archive(str(folder), kind, folder)


def tar_of(path, *members):
    """Each member is a name with its content, or with a link's type and target."""
    with tarfile.open(path, "w:gz") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                info.type, info.linkname = content
                archive.addfile(info)
            else:
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
    return path


@pytest.mark.parametrize("kind", ["gztar", "zip", "tar", "xztar", "bztar"])
def test_a_test_folder_is_found_at_any_depth_among_stray_files(tmp_path, kind):
    folder = tmp_path / "zoo" / "vision" / "net-7"
    original = obtained(with_external_data(folder / "net-7.onnx"))
    save_pb(folder / "test_data_set_0" / "input_0.pb", np.zeros((1, 16), np.float32))
    (folder / "._net-7.onnx").write_text("sidecar")
    dense(tmp_path / "zoo" / "__MACOSX" / "net-7.onnx")
    archive = pack(tmp_path / "zoo", kind)

    model = obtained(archive, sha256=sha256_of(tmp_path / archive))
    assert (model.sha256, model.source) == (original.sha256, archive)
    assert [folder.name for folder in model.data_set_folders] == ["test_data_set_0"]


def test_one_of_several_models_is_chosen_after_a_hash_sign(tmp_path):
    dense(tmp_path / "zoo" / "small.onnx")
    large = dense(tmp_path / "zoo" / "large.onnx", width=32)
    archive = pack(tmp_path / "zoo")
    assert "  #large.onnx" in refusal(archive)
    assert obtained(f"{archive}#large.onnx").sha256 == sha256_of(large)
    assert 'Did you mean "large.onnx"?' in refusal(f"{archive}#larg.onnx")


def test_a_replaced_archive_is_unpacked_again(tmp_path):
    dense(tmp_path / "zoo" / "m.onnx")
    obtained(pack(tmp_path / "zoo"))
    newer = dense(tmp_path / "zoo" / "m.onnx", seed=1)
    assert obtained(pack(tmp_path / "zoo")).sha256 == sha256_of(newer)


@pytest.mark.parametrize(
    "member",
    [
        ("../escaped.onnx", b"x"),
        ("a/../../escaped.onnx", b"x"),
        ("{tmp}/escaped.onnx", b"x"),
        ("m.onnx", (tarfile.SYMTYPE, "../escaped.onnx")),
        ("m.onnx", (tarfile.LNKTYPE, "../escaped.onnx")),
    ],
)
def test_a_tar_member_that_leaves_the_folder_is_refused(tmp_path, cache, member):
    archive = tar_of(tmp_path / "m.tar.gz", (member[0].format(tmp=tmp_path), member[1]))
    assert "outside the archive's folder" in refusal(archive)
    assert not list(tmp_path.rglob("escaped.onnx"))
    assert not [path for path in cache.iterdir() if path.is_dir()]


@pytest.mark.parametrize("is_link", [False, True])
def test_a_zip_member_that_leaves_the_folder_is_refused(tmp_path, is_link):
    info = zipfile.ZipInfo("m.onnx" if is_link else "../escaped.onnx")
    info.external_attr = (stat.S_IFLNK if is_link else stat.S_IFREG) << 16
    with zipfile.ZipFile(tmp_path / "m.zip", "w") as archive:
        archive.writestr(info, "../escaped.onnx")
    assert "outside the archive's folder" in refusal(tmp_path / "m.zip")
    assert not list(tmp_path.rglob("escaped.onnx"))


def test_a_link_within_the_archive_becomes_a_plain_file(tmp_path):
    content = dense(tmp_path / "m.onnx").read_bytes()
    link = ("net/model.onnx", (tarfile.SYMTYPE, "../blobs/abc"))
    model = obtained(tar_of(tmp_path / "m.tgz", link, ("./blobs/abc", content)))
    assert model.path.read_bytes() == content
    assert not model.path.is_symlink()


@pytest.mark.parametrize("kind", ["gztar", "zip", "xztar", "bztar"])
@pytest.mark.parametrize("kept", [0.1, 0.5, 0.999])
def test_a_truncated_archive_is_invalid(tmp_path, kind, kept):
    dense(tmp_path / "zoo" / "m.onnx", width=32)
    archive = tmp_path / pack(tmp_path / "zoo", kind)
    content = archive.read_bytes()
    archive.write_bytes(content[: int(len(content) * kept)])
    reason = refusal(archive)
    assert "truncated or damaged" in reason
    assert "\n" not in reason


def test_a_name_that_is_both_a_file_and_a_folder_is_damage(tmp_path):
    assert "damaged" in refusal(tar_of(tmp_path / "m.tar.gz", ("a", b"x"), ("a/m.onnx", b"x")))


def test_an_archive_that_is_an_lfs_pointer_says_so(tmp_path):
    (tmp_path / "m.tar.gz").write_bytes(LFS_POINTER)
    assert "LFS" in refusal(tmp_path / "m.tar.gz")


def test_a_bad_model_inside_is_named_by_its_archive_and_not_by_the_cache(tmp_path, cache):
    reason = refusal(tar_of(tmp_path / "zoo.tar.gz", ("net.onnx", b"")))
    assert "zoo.tar.gz#net.onnx is empty" in reason
    assert str(cache) not in reason


def test_an_archive_without_a_model_is_invalid(tmp_path):
    assert "holds no .onnx file" in refusal(tar_of(tmp_path / "m.tar.gz", ("README", b"hello")))


@pytest.mark.parametrize(("limit", "value"), [("MAX_UNPACKED_BYTES", 1500), ("MAX_MEMBERS", 1)])
def test_an_archive_over_the_limits_is_refused(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(archives, limit, value)
    assert "over the limit" in refusal(tar_of(tmp_path / "m.tar.gz", ("a", bytes(1000)), ("b", bytes(1000))))
