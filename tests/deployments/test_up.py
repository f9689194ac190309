import signal
import subprocess
import sys

import httpx
import pytest

from support.server import (
    AUTH,
    PATIENCE_SECONDS,
    is_alive,
    pause,
    pause_after_one_scheduled_run,
    rows,
    using,
    wait_for,
)
from support.suites import EVERY_MINUTE, write_suite


@pytest.mark.slow
def test_a_scheduled_and_an_on_demand_night_from_two_homes_reach_the_warehouse(start, tmp_path):
    suite = write_suite(tmp_path, ["small", "other"])
    up = start("server", "up", suite, "--port", 0, env={"PREFECT_SERVER_API_AUTH_STRING": AUTH})
    address = up.api_url.removesuffix("/api")
    assert "Next run:" in up.output
    assert "<html" in httpx.get(address, headers={"accept": "text/html"}, follow_redirects=True).text
    assert httpx.post(f"{up.api_url}/deployments/filter").status_code == 401
    assert "PREFECT_API_AUTH_STRING" in up.output

    with using(up.api_url) as client:
        box = start("box", "agent", "--agent", "box", "--root", tmp_path).wait_to_say("waiting for runs")
        pause(client, "nightly/box")
        pause(client, "nightly/gpu")
        write_suite(tmp_path, ["small", "other"], more=EVERY_MINUTE)
        up.wait_to_say("Deployed")
        on_demand = ["deployment", "run", "nightly/box", "--param", "workloads=small", "--watch"]
        watched = subprocess.run(
            [sys.executable, "-m", "prefect", *on_demand], capture_output=True, text=True
        )
        assert watched.returncode == 0, watched.stdout + watched.stderr

        pause_after_one_scheduled_run(client, "nightly/cpu")
        query = "SELECT DISTINCT agent, workload, status FROM measurements ORDER BY ALL"
        wait_for(lambda: len(rows(query, up.home)) >= 3, "both nights in the warehouse")
        assert rows(query, up.home) == [
            ("box", "small", "ok"),
            ("cpu", "other", "ok"),
            ("cpu", "small", "ok"),
        ]
        assert not box.home.warehouse.exists()
        assert f"Dashboard:  {address}/nightlap/" in up.output
        page = httpx.get(f"{address}/nightlap/", auth=tuple(AUTH.split(":")), timeout=PATIENCE_SECONDS)
        assert '"workload":"other"' in page.text

    suite.write_text("[[worklod]]")
    up.wait_to_say("The last good suite stays deployed")
    processes = up.descendants() + box.descendants()
    assert (box.stop(signal.SIGINT), up.stop(signal.SIGTERM)) == (0, 0)
    assert not any(map(is_alive, processes))
    assert "Traceback" not in up.output + box.output
    password = AUTH.partition(":")[2].encode()
    assert [path for path in tmp_path.rglob("*") if path.is_file() and password in path.read_bytes()] == []
