import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nightlap.engine.core.errors import NotMeasured, UserError
from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.environments import store
from nightlap.engine.runtimes.environments.inspection import inspect
from nightlap.engine.runtimes.environments.installer import InstallerError, pin
from nightlap.engine.runtimes.environments.releases import releases
from nightlap.engine.runtimes.environments.resolve import (
    prune_environments,
    resolve_environment,
    restore_environment,
)
from nightlap.engine.suite.target import Target, parse_target
from support.wheels import write_wheel


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NIGHTLAP_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def cut_off_the_index(monkeypatch, tmp_path):
    """uv may use neither the network nor a cache of its own."""
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "empty"))


def printed(environment, code):
    return subprocess.check_output([environment.python, "-c", code], text=True).strip()


def test_a_target_with_no_version_or_the_locked_one_needs_no_install():
    host = host_environment()
    assert resolve_environment(parse_target("onnxruntime")) == host
    assert resolve_environment(parse_target(f"onnxruntime=={host.runtime_version}")) == host


@pytest.mark.index
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="these releases have wheels up to Python 3.11")
@pytest.mark.parametrize("text", ["onnxruntime==1.16.3", "opencv==4.8.1.78"])
def test_the_oldest_releases_get_the_numpy_that_they_need(text):
    environment = resolve_environment(parse_target(text))
    assert environment.runtime_version == text.partition("==")[2]
    assert environment.packages["numpy"].startswith("1.")


@pytest.mark.index
def test_concurrent_users_share_one_environment_that_survives_a_cleared_cache(cache):
    target = parse_target("onnxruntime==1.27.0")
    with ThreadPoolExecutor() as pool:
        first, *others = pool.map(resolve_environment, [target] * 3)
    assert others == [first, first]
    shutil.rmtree(cache)
    restored = restore_environment(target, first)
    assert restored.packages == first.packages
    assert printed(restored, "import onnxruntime; print(onnxruntime.__version__)") == "1.27.0"


@pytest.mark.index
def test_cached_environments_work_with_no_index_and_latest_says_that_it_is_old(monkeypatch, tmp_path):
    targets = [parse_target("onnxruntime==1.27.0"), parse_target("onnxruntime==latest")]
    pinned, latest = map(resolve_environment, targets)
    assert latest.runtime_version == releases(targets[1], oldest="1.32.0")[-1]
    cut_off_the_index(monkeypatch, tmp_path)
    assert resolve_environment(targets[0]) == pinned
    offline = resolve_environment(targets[1])
    assert offline.packages == latest.packages
    assert "last packages" in offline.warnings[0]
    with pytest.raises(NotMeasured, match="Can't install") as refusal:
        resolve_environment(parse_target("onnxruntime==1.22.1"))
    assert refusal.value.status == "unavailable"


@pytest.mark.index
def test_an_index_that_serves_nothing_counts_as_no_network(monkeypatch, tmp_path):
    latest = parse_target("onnxruntime==latest")
    packages = resolve_environment(latest).packages
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_NO_CONFIG", "1")
    monkeypatch.setenv("UV_DEFAULT_INDEX", tmp_path.as_uri())
    refused = resolve_environment(latest)
    assert refused.packages == packages
    assert "last packages" in refused.warnings[0]
    with pytest.raises(NotMeasured, match="Can't install"):
        resolve_environment(parse_target("onnxruntime==1.22.1"))


@pytest.mark.index
def test_an_older_release_never_stands_in_for_a_latest_that_fails_its_trial(cache, monkeypatch):
    def trial(environment, target):
        if not environment.packages["numpy"].startswith("1."):
            raise NotMeasured("unavailable", "It fails a trial inference.")

    monkeypatch.setattr(store, "try_inference", trial)
    with pytest.raises(NotMeasured, match="fails a trial"):
        resolve_environment(parse_target("opencv==latest"))  # Only releases before 4.12 accept NumPy 1.
    old_build = Target(name="old", runtime="opencv", packages=["opencv-python-headless==4.11.0.86"])
    assert resolve_environment(old_build).packages["numpy"].startswith("1.")


@pytest.mark.index
def test_a_version_that_does_not_exist_gets_its_neighbours():
    with pytest.raises(NotMeasured, match=r"no release 1\.26\.77 .* 1\.26\.\d+ and 1\.27\.0"):
        resolve_environment(parse_target("onnxruntime==1.26.77"))


@pytest.mark.index
def test_releases_are_listed_oldest_first_between_their_bounds():
    assert releases(parse_target("onnxruntime"), "1.19.2", "1.21.0") == [
        "1.19.2",
        "1.20.0",
        "1.20.1",
        "1.21.0",
    ]


@pytest.mark.index
def test_a_rebuilt_wheel_gets_a_new_environment_and_leaves_the_old_one_alone(tmp_path):
    target = Target(name="own", packages=[str(write_wheel(tmp_path, "build = 1"))])
    old = resolve_environment(target)
    write_wheel(tmp_path, "build = 2")
    new = resolve_environment(target)
    assert old.packages["extra"] != new.packages["extra"]
    assert [printed(each, "import extra; print(extra.build)") for each in (old, new)] == ["1", "2"]
    shutil.rmtree(old.python.parents[1])
    with pytest.raises(NotMeasured, match="no longer be installed"):
        restore_environment(target, old)


@pytest.mark.index
@pytest.mark.slow
def test_a_git_url_is_followed_and_its_commit_recorded(tmp_path):
    def commit(code):
        (tmp_path / "extra.py").write_text(code)
        git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for arguments in (["init", "-q"], ["add", "extra.py", "pyproject.toml"], ["commit", "-qm", code]):
            subprocess.run([*git, *arguments], check=True)
        return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()

    (tmp_path / "pyproject.toml").write_text('[project]\nname = "extra"\nversion = "1.0"\n')
    target = Target(name="git", packages=[f"extra @ git+{tmp_path.as_uri()}"])
    for code in ("build = 1", "build = 2"):
        head = commit(code)
        assert resolve_environment(target).packages["extra"].endswith(head)


@pytest.mark.index
def test_only_environments_unused_for_a_month_are_pruned(cache):
    old, recent = (resolve_environment(parse_target(f"onnxruntime=={v}")) for v in ("1.26.0", "1.27.0"))
    long_ago = time.time() - 40 * 86_400
    os.utime(old.python.parents[1], (long_ago, long_ago))
    assert prune_environments() == [old.python.parents[1]]
    assert not old.python.exists()
    assert recent.python.exists()


def test_an_existing_interpreter_is_used_as_it_is():
    environment = resolve_environment(Target(name="mine", python=sys.executable))
    assert str(environment.python) == sys.executable
    assert environment.packages["onnxruntime"] == host_environment().runtime_version


@pytest.mark.parametrize("version", ["3.8.20", "3.8.20+"])
def test_an_interpreter_too_old_for_the_probe_is_unavailable(monkeypatch, version):
    old = replace(host_environment(), python_version=version)
    monkeypatch.setattr("nightlap.engine.runtimes.environments.resolve.inspect", lambda python, runtime: old)
    with pytest.raises(NotMeasured, match=r"needs 3\.9 or newer"):
        resolve_environment(Target(name="serving", python=sys.executable))


def test_a_program_that_is_not_python_is_unavailable():
    with pytest.raises(NotMeasured, match="is not Python"):
        resolve_environment(Target(name="echo", python="echo"))


def test_packages_on_pythonpath_are_not_recorded_since_no_probe_sees_them(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    with pytest.raises(NotMeasured, match="No module named 'onnxruntime'"):
        inspect(tmp_path / "bare/bin/python", "onnxruntime")


def test_an_interpreter_s_old_packages_are_not_restored_on_another_python():
    stored = replace(host_environment(), python_version="3.9.18", packages={"onnxruntime": "1.18.1"})
    with pytest.raises(NotMeasured, match=r"Python 3\.9\.18 is no longer at"):
        restore_environment(Target(name="mine", python=sys.executable), stored)


def test_an_interpreter_without_the_runtime_is_unavailable(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with pytest.raises(NotMeasured, match="No module named 'onnxruntime'"):
        resolve_environment(Target(name="bare", python=str(tmp_path / "bare/bin/python")))


@pytest.mark.parametrize("version", ["--index-url=x", "1.0 --pre", "1.0\n-r x"])
def test_a_version_never_reaches_the_installer_as_an_option(version):
    with pytest.raises(UserError, match="neither"):
        parse_target(f"onnxruntime=={version}")
    with pytest.raises(InstallerError, match="not a requirement"):
        pin([version])
