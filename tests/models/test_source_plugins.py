import sys

import pytest

from nightlap.engine.core import plugins
from support.sources import obtained, refusal, with_external_data

PLUGIN = """
import shutil
from pathlib import Path

from nightlap.engine.models.sources.remote import Unreachable

class Share:
    fixed, revision, tries = False, "r7", 0

    def __init__(self, address):
        self.path = Path(address.partition("://")[2].partition("?")[0])
        self.name = self.path.name
        if self.name == "unready.onnx":
            raise ImportError("install s3fs")

    def fetch(self, name, to, known_version, progress):
        if name == "denied.onnx":
            raise LookupError("no such key")
        if name == "mirrored.onnx" and known_version:
            self.tries += 1
            if self.tries > 1:
                return known_version
            to.write_bytes(b"the start of another version")
            raise Unreachable("the connection broke")
        return shutil.copyfile(self.path.parent / name, to) and "v1"
"""


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, cache):
    info = tmp_path / "site" / "share-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: share\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[nightlap.sources]\nshare = share:Share\ngone = gone:Gone\n")
    (info.parent / "share.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(info.parent)
    plugins.registered.cache_clear()
    yield
    plugins.registered.cache_clear()
    sys.modules.pop("share", None)


def test_a_plugins_scheme_is_fetched_with_its_external_data(tmp_path):
    path = with_external_data(tmp_path / "net.onnx")
    model = obtained(f"share://{path}?key=secret")
    assert (model.sha256, model.revision) == (obtained(path).sha256, "r7")
    assert model.source == f"share://{path}?***"


def test_a_plugins_own_error_fails_only_that_download():
    assert "LookupError: no such key" in refusal("share:///denied.onnx", "fetch_failed")


def test_a_plugin_that_fails_to_start_fails_only_that_download():
    assert "install s3fs" in refusal("share:///unready.onnx", "fetch_failed")


def test_what_a_broken_try_wrote_never_passes_for_the_model(tmp_path):
    address = f"share://{with_external_data(tmp_path / 'mirrored.onnx')}"
    assert obtained(address).sha256 == obtained(address).sha256


def test_a_plugin_that_cannot_be_imported_names_its_package():
    assert "remove the package share" in refusal("gone://net.onnx")


def test_an_unknown_scheme_lists_those_that_are_installed():
    assert "hf://, http://, https://, share://" in refusal("s3://bucket/net.onnx")
