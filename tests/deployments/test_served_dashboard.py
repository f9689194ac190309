"""The dashboard on a real server, through HTTP and in a real browser."""

import os
import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from filelock import FileLock
from playwright.sync_api import expect
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from nightlap.dashboards.served import LONGEST_NOTE, reader_url, served_url
from nightlap.deployments import dashboard_jobs
from nightlap.deployments.dashboard_jobs import TriageRequest, run_job
from nightlap.deployments.origins import OriginGuard
from nightlap.deployments.server import full_server
from nightlap.engine.core.errors import UserError
from nightlap.engine.core.home import Home
from nightlap.engine.suite.settings import Alerts
from nightlap.tasks.alerts import send_alerts
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.findings.store import load_findings
from nightlap.warehouse.storage.publish import database_folder
from support.browser import chromium
from support.command import nightlap
from support.nights import HOSTILE
from support.records import build, measurement, night, race
from support.server import AUTH, PATIENCE_SECONDS, shared_server, wait_for
from support.timeline import Timeline

USER, PASSWORD = AUTH.split(":")
NOTE = f"--json a/b {HOSTILE} '); 遅い\n<img src=x>"


def plant(home):
    """Two regressions in one group, and a series that broke. Gives their ids by workload."""
    timeline = Timeline(home).hold(1, workloads="abc")
    lost = {"build": build("1.27.0"), "baseline_race": race(1.3)}
    timeline.add(
        *(measurement(13, workload=name, **lost) for name in "ab"),
        measurement(workload="c", status="crashed"),
    )
    return {finding.workload: finding.id for finding in check(home, night(1)).findings}


def states(home):
    return {f.workload: (f.state, f.note) for f in load_findings(home) if f.kind != "stale"}


@pytest.fixture
def served(prefect_api):
    """The shared server's home, which is emptied afterwards."""
    home = Home(shared_server().folder.parent)
    before = set(home.root.iterdir())
    yield home
    for path in set(home.root.iterdir()) - before:
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@pytest.fixture
def client(served):
    options = {"auth": (USER, PASSWORD), "trust_env": False, "timeout": PATIENCE_SECONDS}
    with httpx.Client(base_url=served_url(served), **options) as client:
        yield client


@pytest.fixture
def page(served):
    """A signed-in reader's page. The test fails if a script does, or breaks the page's policy."""
    # Playwright keeps an event loop running in this thread, so it must end before Prefect's client does.
    with chromium() as browser:
        page, errors = browser.new_page(http_credentials={"username": USER, "password": PASSWORD}), []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("console", lambda message: "status of 4" in message.text or errors.append(message.text))
        page.clock.install(time=night(1))
        yield page
    assert errors == []


@pytest.mark.slow
def test_a_reader_follows_an_alert_and_accepts_the_group_with_a_note(served, page, webhook):
    ids = plant(served)
    send_alerts(served, load_findings(served), Alerts(urls=[webhook.url]))
    links = re.findall(r"http://\S+/findings/\w+", webhook.messages[0]["message"])
    page.goto(next(link for link in links if ids["c"] not in link))

    card = page.locator("article.finding").first
    card.get_by_label("Note").fill("x" * (LONGEST_NOTE + 1))
    card.get_by_role("button", name="Accept").click()
    expect(card).to_contain_text("The note has 2,001 characters, and may have 2,000")
    expect(card.get_by_label("Note")).to_have_value("x" * (LONGEST_NOTE + 1))

    card.get_by_label("Note").fill(NOTE)
    card.get_by_label("With the 1 other finding in its group").check()
    card.get_by_role("button", name="Accept").click()
    page.get_by_text("Accepted 2 findings.").wait_for()
    expect(card).to_contain_text("accepted")
    expect(card).to_contain_text(NOTE)
    assert card.locator("b, img").count() == 0
    assert states(served) == {"a": ("accepted", NOTE), "b": ("accepted", NOTE), "c": ("open", None)}
    gate = "SELECT outcome FROM check_results WHERE latest AND name = 'no_open_regression'"
    assert nightlap("sql", gate, "--json", "--home", served.root).json == [{"outcome": "passed"}]

    # The file that the server read has the new state too, and neither buttons nor leave to make requests.
    page.goto(f"{served.report.as_uri()}#/findings")
    expect(page.locator("article.finding").filter(has_text="accepted")).to_have_count(1)
    assert page.locator(".triage").count() == 0
    assert "connect-src" not in page.locator("meta[http-equiv]").get_attribute("content")


@pytest.mark.slow
def test_a_reader_who_comes_second_is_told_and_keeps_the_note(served, page):
    ids = plant(served)
    page.goto(f"{served_url(served)}#/findings/{ids['c']}")
    card = page.locator("article.finding").first
    card.get_by_label("Note").press_sequentially("a/b")
    nightlap("findings", "accept", ids["c"], "--note", "known", "--home", served.root)

    card.get_by_role("button", name="Dismiss").click()
    card.get_by_text('has become accepted, with the note "known"').wait_for()
    card.get_by_role("button", name="Reload").click()
    card.get_by_text("Take this decision back").click()
    card.get_by_role("button", name="Reopen").click()
    page.get_by_text("Reopened 1 finding.").wait_for()
    expect(card.get_by_label("Note")).to_have_value("a/b")

    # A page that is left alone takes up what others decide.
    nightlap("findings", "dismiss", ids["c"], "--home", served.root)
    page.clock.fast_forward("10:00")
    card.get_by_text("dismissed").wait_for()


@pytest.mark.slow
def test_a_locked_warehouse_refuses_a_decision_while_the_api_and_the_page_answer(served, client, prefect_api):
    ids = plant(served)
    client.get("").raise_for_status()
    server = psutil.Process(shared_server().process.pid)
    with FileLock(database_folder(served) / "writer.lock"), ThreadPoolExecutor() as pool:
        asked = pool.submit(client.post, "triage", json={"action": "accept", "findings": {ids["a"]: "open"}})
        (job,) = wait_for(server.children, "the job to start")
        job.suspend()
        try:
            assert (prefect_api.read_deployments(), client.get("").status_code) == ([], 200)
            assert not asked.done()
        finally:
            job.resume()
        assert (asked.result().status_code, "busy" in asked.result().text) == (503, True)
    assert states(served)["a"] == ("open", None)


def test_before_the_first_results_the_page_says_so_and_tries_again(client):
    response = client.get("")
    assert (response.status_code, "No results yet" in response.text) == (503, True)
    assert "refresh" in response.headers


def test_a_report_that_cant_be_renewed_is_not_passed_off_as_current(served, client):
    served.report.write_text("Nothing got slower or wrong")
    os.utime(served.report, (1, 1))
    served.report.with_name("findings").mkdir()
    served.report.with_name("findings").joinpath("ledger.json").write_text('{"format_version": 99}')
    response = client.get("")
    assert (response.status_code, "newer nightlap" in response.text) == (500, True)
    assert "Nothing got slower" not in response.text


@pytest.mark.parametrize("auth", [None, (USER, "wrong"), ("é", "")])
def test_every_path_needs_the_servers_password(client, auth):
    for method, path in [("GET", ""), ("GET", "edition"), ("POST", "triage")]:
        response = client.request(method, path, auth=auth)
        assert (response.status_code, response.headers["www-authenticate"][:5]) == (401, "Basic")


def test_the_address_without_its_slash_leads_to_the_page_before_it_asks_for_a_password(served):
    response = httpx.get(served_url(served).rstrip("/"), trust_env=False)
    assert str(response.next_request.url) == served_url(served)


def test_another_sites_page_can_neither_post_nor_frame(client):
    foreign, asked = {"Origin": "http://other.test"}, {"action": "accept", "findings": {"f": "open"}}
    assert client.post("triage", json=asked, headers=foreign).status_code == 403
    assert client.post(f"{shared_server().api_url}/flows/filter", headers=foreign).status_code == 403
    assert client.post("triage", data={"action": "accept"}).status_code == 415
    assert "access-control-allow-origin" not in client.options("triage", headers=foreign).headers
    assert client.get("").headers["content-security-policy"] == "frame-ancestors 'none'"


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"note": "é" * (LONGEST_NOTE + 1)}, 400, "has 2,001 characters"),
        ({"note": "x" * 1_000_000}, 413, "Too Large"),
        ({"action": "delete"}, 400, "action"),
        ({"findings": {}}, 400, "findings"),
    ],
)
def test_a_bad_request_is_refused_with_its_cause(client, fields, status, words):
    response = client.post("triage", json={"action": "accept", "findings": {"f": "open"}} | fields)
    assert (response.status_code, words in response.text) == (status, True)


def job(home, action, findings, note=""):
    return run_job(home, TriageRequest(action=action, findings=findings, note=note).model_dump_json())


@pytest.mark.slow
def test_a_decision_is_recorded_whole_or_not_at_all_and_the_reply_says_which(home, monkeypatch):
    ids = plant(home)
    a, b, c = (ids[name] for name in "abc")
    assert job(home, "dismiss", {b: "open"}, " a \x1b[2Jfluke ").status == 200
    monkeypatch.setattr(dashboard_jobs, "_WRITER_SECONDS", 0)
    with FileLock(database_folder(home) / "writer.lock"):
        refusals = {"is busy": job(home, "accept", {a: "open"})}
    refusals |= {
        "has become dismissed": job(home, "accept", {a: "open", b: "open"}),
        f'no finding "{c[:6]}"': job(home, "accept", {a: "open", c[:6]: "open"}),
        "nothing to take back": job(home, "reopen", {a: "open"}),
    }
    for words, reply in refusals.items():
        assert (reply.status >= 400, words in reply.message) == (True, True), reply
        assert "Nothing was recorded" in reply.message
    assert states(home) == {"a": ("open", None), "b": ("dismissed", "a \ufffd[2Jfluke"), "c": ("open", None)}

    home.report.unlink()
    os.mkfifo(home.report)
    assert job(home, "accept", {a: "open"}).message.startswith("The decision is recorded, but")
    assert states(home)["a"] == ("accepted", None)


@pytest.mark.parametrize(
    ("has_password", "line", "headers", "is_served"),
    [
        (False, "GET page", {"host": "localhost:9000"}, True),
        (False, "GET page", {"host": "[::1]:4200"}, True),
        (False, "GET page", {"host": "Proxy.test"}, True),
        (False, "GET page", {"host": "rebound.test:4200"}, False),
        (False, "GET page", {"host": "127.0.0.1.rebound.test"}, False),
        (False, "GET page", {"host": "[oops"}, False),
        (False, "POST api", {"host": "rebound.test", "origin": "http://rebound.test"}, False),
        (False, "POST api", {"host": "an-agents-name-for-it"}, True),
        (True, "POST page", {"host": "any.test:1", "origin": "http://any.test:1"}, True),
        (True, "POST page", {"host": "any.test:1", "origin": "http://any.test:2"}, False),
        (True, "POST page", {"host": "any.test", "origin": "null"}, False),
        (True, "POST page", {"host": "inner", "origin": "http://proxy.test"}, True),
        (True, "POST page", {"host": "b", "origin": "https://a", "sec-fetch-site": "same-origin"}, True),
        (True, "POST page", {"host": "a", "origin": "http://a", "sec-fetch-site": "cross-site"}, False),
        (True, "POST api", {"host": "a.test", "sec-fetch-site": "same-site"}, False),
        (True, "GET page", {"host": "a.test", "sec-fetch-site": "cross-site"}, True),
    ],
)
def test_the_guard_tells_the_servers_own_pages_from_others(has_password, line, headers, is_served):
    method, place = line.split()
    scope = {
        "method": method,
        "headers": [(name.encode(), value.encode()) for name, value in headers.items()],
    }
    guard = OriginGuard(["http://proxy.test/bench"], has_password)
    assert (guard.refusal(scope, is_dashboard=place == "page") is None) == is_served


@pytest.mark.slow
def test_a_server_with_no_password_answers_browsers_under_its_own_names_only(home, monkeypatch):
    monkeypatch.delenv("PREFECT_SERVER_API_AUTH_STRING", raising=False)
    with (
        full_server(home, "127.0.0.1", 0, lambda: None, "https://proxy.test/bench/") as server,
        httpx.Client(base_url=server.address, trust_env=False, timeout=PATIENCE_SECONDS) as client,
    ):
        assert served_url(home) == "https://proxy.test/bench/nightlap/"
        for name, status in {"localhost": 200, "proxy.test": 200, "rebound.test": 403}.items():
            assert client.get("/nightlap/edition", headers={"Host": name}).status_code == status
            as_page = {"Host": name, "Origin": f"http://{name}"}
            assert client.post("/api/flows/filter", headers=as_page).status_code == status
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws{server.api_url[4:]}/events/out", origin="http://other.test", proxy=None)
    assert served_url(home) is None


def test_a_link_names_this_host_where_the_server_listens_everywhere():
    assert reader_url("http://0.0.0.0:4200") == reader_url("http://[::]:4200/")
    assert reader_url("http://0.0.0.0:4200") == f"http://{socket.gethostname()}:4200"


@pytest.mark.parametrize(
    "url", ["box:4200", "ftp://box", "http://", "http://u:pw@box", "http://box:x", "http://["]
)
def test_an_address_that_no_link_could_hold_is_refused_without_being_quoted(url):
    with pytest.raises(UserError, match="--url") as refusal:
        reader_url(url)
    assert "pw" not in str(refusal.value)
