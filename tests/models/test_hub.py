import pytest
from huggingface_hub import constants

from nightlap.engine.models.sources import transfer
from support.models import dense
from support.sources import obtained, refusal, with_external_data

ADDRESS = "hf://owner/repo/onnx/model.onnx"
FIRST, SECOND = "a" * 40, "b" * 40


@pytest.fixture
def push(server, tmp_path, monkeypatch):
    """Make a commit the head of a hub on loopback, and return its model's hash."""
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", server.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)

    def push(commit, save=dense, seed=0):
        path = save(tmp_path / commit / "model.onnx", seed=seed)
        for revision in (commit, "main"):
            for file in path.parent.iterdir():
                server.files[f"/owner/repo/resolve/{revision}/onnx/{file.name}"] = file.read_bytes()
        server.headers = {"X-Repo-Commit": commit}
        return obtained(path).sha256

    return push


def downloads(server):
    return [path for method, path, _ in server.requests if method == "GET"]


def test_the_commit_is_recorded_and_progress_is_reported_quietly(push, capfd):
    sha256, reports = push(FIRST), []
    model = obtained(ADDRESS, lambda *report: reports.append(report))
    assert (model.sha256, model.revision, model.source) == (sha256, FIRST, ADDRESS)
    assert reports[-1] == ("model.onnx", model.size_bytes, model.size_bytes)
    assert capfd.readouterr() == ("", "")


def test_a_new_commit_is_followed(push):
    push(FIRST)
    obtained(ADDRESS)
    sha256, model = push(SECOND, seed=1), obtained(ADDRESS)
    assert (model.sha256, model.revision) == (sha256, SECOND)


def test_a_commit_that_leaves_the_file_alone_downloads_nothing(push, server):
    push(FIRST)
    obtained(ADDRESS)
    push(SECOND)
    assert obtained(ADDRESS).revision == SECOND
    assert len(downloads(server)) == 1


def test_a_named_commit_needs_no_network_the_second_time(push, server):
    push(FIRST)
    first = obtained(f"hf://owner/repo@{FIRST}/onnx/model.onnx")
    server.stop()
    assert obtained(f"hf://owner/repo@{FIRST}/onnx/model.onnx") == first


def test_external_data_comes_from_the_same_commit_as_plain_files(push, server):
    sha256, model = push(FIRST, with_external_data), obtained(ADDRESS)
    assert model.sha256 == sha256
    assert downloads(server)[-1] == f"/owner/repo/resolve/{FIRST}/onnx/weights.bin"
    assert [(file.is_symlink(), file.stat().st_nlink) for file in model.external_data] == [(False, 1)]


def test_while_the_hub_is_down_the_last_commit_is_used_with_a_warning(push, server):
    push(FIRST)
    obtained(ADDRESS)
    server.stop()
    model = obtained(ADDRESS)
    assert model.revision == FIRST
    assert "Can't check" in model.warnings[0]


@pytest.mark.parametrize(
    ("address", "repository", "revision"),
    [
        ("models/owner/repo", "owner/repo", "main"),
        ("datasets/owner/repo", "datasets/owner/repo", "main"),
        ("spaces/owner/repo@v1", "spaces/owner/repo", "v1"),
        ("owner/repo@refs/pr/3", "owner/repo", "refs/pr/3"),
        ("owner/repo@refs%2Fpr%2F3", "owner/repo", "refs/pr/3"),
    ],
)
def test_each_form_of_address_that_the_hub_defines_is_read(push, server, address, repository, revision):
    sha256 = push(FIRST)
    content = server.files["/owner/repo/resolve/main/onnx/model.onnx"]
    server.files = {f"/{repository}/resolve/{at}/onnx/model.onnx": content for at in (revision, FIRST)}
    model = obtained(f"hf://{address}/onnx/model.onnx")
    assert (model.sha256, model.revision) == (sha256, FIRST)


@pytest.mark.parametrize("header", [{"Retry-After": "55"}, {"RateLimit": '"resolvers";r=0;t=55'}])
def test_a_rate_limit_is_waited_out(push, server, waits, header):
    sha256, server.faults, server.fault_headers = push(FIRST), [429], header
    assert obtained(ADDRESS).sha256 == sha256
    assert waits == [55]


def test_a_trickle_is_given_up(push, server, monkeypatch):
    push(FIRST)
    server.trickles = "body"
    monkeypatch.setattr(transfer, "STALL_SECONDS", 0.5)
    assert "stalled" in refusal(ADDRESS, "fetch_failed")


def test_offline_mode_is_obeyed(push, server, monkeypatch):
    push(FIRST)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert "HF_HUB_OFFLINE" in refusal(ADDRESS, "fetch_failed")
    assert server.requests == []


def test_a_missing_file_is_fetch_failed(push):
    push(FIRST)
    assert "404" in refusal("hf://owner/repo/onnx/other.onnx", "fetch_failed")


@pytest.mark.parametrize("address", ["hf://owner/repo", "hf://owner/repo/onnx/", "hf://owner/repo/../m.onnx"])
def test_an_address_without_a_file_shows_the_form(push, address):
    assert "hf://owner/repo/file" in refusal(address)
