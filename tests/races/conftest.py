import subprocess

import onnx
import pytest

from support.track import Track


@pytest.fixture
def track(monkeypatch):
    return Track.install(monkeypatch)


@pytest.fixture
def by_layers(track, monkeypatch):
    """The models are validated for real, and timed at a millisecond a layer."""
    monkeypatch.setattr("nightlap.engine.validation.answers.examples.GENERATED_EXAMPLES", 8)
    track.costs = lambda model, version, target: {
        "MatMul": len(onnx.load(model).graph.node) / 2 / target.threads
    }
    return track


class Clone:
    def __init__(self, root):
        self.root = root

    def git(self, *arguments):
        return subprocess.check_output(["git", "-C", self.root, *map(str, arguments)], text=True).strip()

    def commit(self, message="Change something"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", message)
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """An empty repository, which is the current folder, with none of this machine's git settings."""
    settings = tmp_path / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.org\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    made = Clone(tmp_path / "my clone")
    made.root.mkdir()
    made.git("init", "--quiet")
    monkeypatch.chdir(made.root)
    return made
