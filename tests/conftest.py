import os

import hypothesis
import platformdirs
import pytest

from nightlap.engine.core.home import Home

# A test's outcome must depend neither on the machine's speed nor on luck.
hypothesis.settings.register_profile(
    "steady", deadline=None, derandomize=True, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("steady")

QUICK_FOLDERS = {"alerts", "analysis", "inputs", "models", "suite", "timing", "validation"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a server or a browser go to one worker, which alone pays to start it."""
    for item in items:
        costly = {"prefect_api", "browser"}.intersection(item.fixturenames)
        item.add_marker(pytest.mark.xdist_group(min(costly, default=item.path.stem)))
        is_heavy = costly or any(map(item.get_closest_marker, ("slow", "drill", "index")))
        if item.path.parent.name in QUICK_FOLDERS and not is_heavy:
            item.add_marker(pytest.mark.quick)


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Keep the tests away from the user's home, cache, alerts and Prefect server."""
    root = tmp_path_factory.mktemp("nightlap")
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "NIGHTLAP_AGENT",
            "NIGHTLAP_ALERT_URLS",
            "NIGHTLAP_HEARTBEAT_URL",
            "NIGHTLAP_URL",
            "PREFECT_API_URL",
            "PREFECT_API_AUTH_STRING",
        ):
            patch.delenv(name, raising=False)
        patch.setenv("NIGHTLAP_HOME", str(root / "home"))
        patch.setenv("NIGHTLAP_CACHE", str(root / "cache"))
        # Downloads are shared with the user's, or each worker would fetch every wheel again.
        patch.setenv("UV_CACHE_DIR", os.environ.get("UV_CACHE_DIR") or platformdirs.user_cache_dir("uv"))
        patch.setenv("NIGHTLAP_HOST_LOCK", str(root / "host.lock"))
        patch.setenv("PREFECT_HOME", str(root / "prefect"))
        yield


@pytest.fixture(autouse=True)
def home(own_folders, tmp_path):
    """Each test has a home of its own, which commands find through NIGHTLAP_HOME."""
    shared = os.environ["NIGHTLAP_HOME"]
    os.environ["NIGHTLAP_HOME"] = str(tmp_path / "home")
    yield Home.locate()
    os.environ["NIGHTLAP_HOME"] = shared
