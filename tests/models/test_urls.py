import base64
import hashlib
import shutil
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from nightlap.engine.models.sources import transfer, url
from support.models import dense
from support.sources import obtained, refusal, with_external_data

MONDAY, TUESDAY = "Mon, 01 Jan 2024 00:00:00 GMT", "Tue, 02 Jan 2024 00:00:00 GMT"


@pytest.fixture
def publish(server, tmp_path):
    """Serve a model at /net.onnx, and return its sha256."""

    def publish(seed=0):
        server.files["/net.onnx"] = dense(tmp_path / "net.onnx", seed=seed).read_bytes()
        return hashlib.sha256(server.files["/net.onnx"]).hexdigest()

    return publish


def downloads(address, **fields):
    """The model, and the last progress report of each file that was downloaded for it."""
    reports = {}
    model = obtained(address, lambda name, done, total: reports.update({name: (done, total)}), **fields)
    return model, reports


def test_a_download_reports_progress_and_is_not_repeated_while_unchanged(server, publish):
    sha256, size = publish(), len(server.files["/net.onnx"])
    first, reports = downloads(f"{server.url}/net.onnx")
    assert (first.sha256, reports) == (sha256, {"net.onnx": (size, size)})
    assert downloads(f"{server.url}/net.onnx") == (first, {})


@pytest.mark.parametrize("etags", [True, False])
def test_a_model_that_moves_is_downloaded_again_and_the_old_file_stays(server, publish, etags):
    server.etags = etags
    old_sha256, old = publish(), obtained(f"{server.url}/net.onnx")
    assert publish(seed=1) == obtained(f"{server.url}/net.onnx").sha256
    assert hashlib.sha256(old.path.read_bytes()).hexdigest() == old_sha256


def test_a_rollback_to_an_older_file_is_noticed(server, publish):
    server.etags, server.headers = False, {"Last-Modified": TUESDAY}
    publish()
    obtained(f"{server.url}/net.onnx")
    assert downloads(f"{server.url}/net.onnx")[1] == {}
    server.headers = {"Last-Modified": MONDAY}
    assert publish(seed=1) == obtained(f"{server.url}/net.onnx").sha256


def test_a_time_too_recent_to_prove_anything_is_not_trusted(server, publish):
    server.etags, server.headers = False, {"Last-Modified": "Fri, 01 Jan 2100 00:00:00 GMT"}
    publish()
    obtained(f"{server.url}/net.onnx")
    assert publish(seed=1) == obtained(f"{server.url}/net.onnx").sha256


def test_with_a_checksum_the_server_is_asked_once_even_if_the_signature_changes(server, publish):
    sha256 = publish()
    for signature in ("monday", "tuesday"):
        assert obtained(f"{server.url}/net.onnx?signature={signature}", sha256=sha256).sha256 == sha256
    assert len(server.requests) == 1


def test_a_checksum_that_differs_is_invalid_and_nothing_is_kept(server, publish, cache):
    real = publish()
    reason = refusal(f"{server.url}/net.onnx", sha256="0" * 64)
    assert f"checksum of {server.url}/net.onnx differs" in reason
    assert real in reason
    assert not list(cache.rglob("*.onnx"))


def test_passing_faults_are_tried_again(server, publish):
    sha256, server.faults = publish(), [503, "cut", 429]
    assert obtained(f"{server.url}/net.onnx").sha256 == sha256


def test_the_wait_that_a_busy_server_asks_for_is_kept(server, publish, waits):
    sha256, server.faults, server.fault_headers = publish(), [429, 503], {"Retry-After": "45"}
    assert obtained(f"{server.url}/net.onnx").sha256 == sha256
    assert waits == [45, 45]

    later = format_datetime(datetime.now(UTC) + timedelta(seconds=500), usegmt=True)
    server.faults, server.fault_headers = [429], {"Retry-After": later}
    assert obtained(f"{server.url}/net.onnx").warnings == ()
    assert 300 < waits[2] <= 500


def test_a_wait_of_hours_is_named_and_not_begun(server, publish, waits):
    server.faults, server.fault_headers = [429], {"Retry-After": "7200"}
    assert "429, and asks for a wait of 7,200 s" in refusal(f"{server.url}/net.onnx", "fetch_failed")
    assert waits == []


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_trickle_is_given_up_and_no_older_copy_stands_in(server, publish, cache, monkeypatch, part):
    publish()
    obtained(f"{server.url}/net.onnx")
    server.trickles = part
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.3)
    assert "stalled, with less than 1 MiB" in refusal(f"{server.url}/net.onnx", "fetch_failed")
    assert not list(cache.glob("draft-*"))


def test_credentials_may_come_from_netrc(server, publish, tmp_path, monkeypatch):
    publish()
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login user password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    obtained(f"{server.url}/net.onnx")
    assert server.requests[0][2]["Authorization"] == f"Basic {base64.b64encode(b'user:secret').decode()}"


@pytest.mark.parametrize(("fault", "cause", "tries"), [(404, "404", 1), (503, "503", 4), ("cut", "broke", 4)])
def test_a_failed_download_is_fetch_failed_and_leaves_no_part(server, publish, cache, fault, cause, tries):
    publish()
    server.faults = [fault] * 10
    assert cause in refusal(f"{server.url}/net.onnx", "fetch_failed")
    assert len(server.requests) == tries
    assert not list(cache.rglob("*.onnx"))


def test_while_the_server_is_down_the_last_download_is_used_with_a_warning(server, publish):
    sha256 = publish()
    assert obtained(f"{server.url}/net.onnx").warnings == ()
    server.stop()
    model = obtained(f"{server.url}/net.onnx")
    assert model.sha256 == sha256
    assert "Connection refused" in model.warnings[0]
    assert "Connection refused" in refusal(f"{server.url}/other.onnx", "fetch_failed")


def test_a_model_that_was_taken_down_is_not_served_from_the_cache(server, publish):
    publish()
    obtained(f"{server.url}/net.onnx")
    server.files.clear()
    assert "404" in refusal(f"{server.url}/net.onnx", "fetch_failed")


def test_credentials_reach_the_server_and_nothing_else(server, publish, cache):
    publish()
    address = server.url.replace("://", "://user:secret@") + "/{}.onnx?token=secret"
    model = obtained(address.format("net"))
    _, path, headers = server.requests[0]
    assert path == "/net.onnx?token=secret"
    assert headers["Authorization"] == f"Basic {base64.b64encode(b'user:secret').decode()}"

    refused = refusal(address.format("other"), "fetch_failed")
    server.stop()
    said = [repr(model), refused, refusal(address.format("other"), "fetch_failed")]
    said += obtained(address.format("net")).warnings
    assert not [text for text in said if "secret" in text]
    assert not [file for file in cache.rglob("*") if file.is_file() and b"secret" in file.read_bytes()]


def test_external_data_is_fetched_from_beside_the_model_and_followed_when_it_moves(server, tmp_path):
    def publish(seed):
        path = with_external_data(tmp_path / str(seed) / "net.onnx", "data/w 1.bin", seed)
        server.files = {
            f"/v/{name}": (path.parent / name).read_bytes() for name in ("net.onnx", "data/w 1.bin")
        }
        return obtained(path).sha256

    assert publish(0) == obtained(f"{server.url}/v/net.onnx").sha256
    retrained = publish(1)
    model, reports = downloads(f"{server.url}/v/net.onnx")
    assert (model.sha256, list(reports)) == (retrained, ["w 1.bin"])

    del server.files["/v/data/w 1.bin"]
    assert 'external data "data/w 1.bin"' in refusal(f"{server.url}/v/net.onnx", "fetch_failed")


@pytest.mark.parametrize(("kind", "path"), [("gztar", "/zoo.tar.gz"), ("gztar", "/get"), ("zip", "/get.php")])
def test_an_archive_is_unpacked_whether_or_not_its_address_says_so(server, tmp_path, kind, path):
    original = obtained(dense(tmp_path / "zoo" / "net.onnx"))
    server.files[path] = (
        tmp_path / shutil.make_archive(tmp_path / "zoo", kind, tmp_path / "zoo")
    ).read_bytes()
    assert obtained(server.url + path).sha256 == original.sha256
    assert obtained(f"{server.url}{path}#net.onnx").sha256 == original.sha256


def test_a_web_page_in_place_of_the_model_is_named_by_its_address(server):
    server.files["/blob/net.onnx"] = b"<!DOCTYPE html><title>Sign in</title>"
    assert refusal(f"{server.url}/blob/net.onnx").startswith(f"{server.url}/blob/net.onnx is a web page")


def test_a_cleared_or_damaged_cache_is_filled_again(server, publish):
    sha256 = publish()
    obtained(f"{server.url}/net.onnx", sha256=sha256).path.write_bytes(b"cut")
    assert obtained(f"{server.url}/net.onnx", sha256=sha256).sha256 == sha256


def test_a_download_over_the_limit_is_stopped(server, publish, monkeypatch):
    publish()
    monkeypatch.setattr(url, "MAX_UNPACKED_BYTES", 100)
    assert "over the limit" in refusal(f"{server.url}/net.onnx", "fetch_failed")


@pytest.mark.parametrize(
    ("address", "cause"), [("s3://bucket/m.onnx", "scheme"), ("http://", "not a valid URL")]
)
def test_an_address_that_cannot_be_fetched_is_invalid(cache, address, cause):
    assert cause in refusal(address)
