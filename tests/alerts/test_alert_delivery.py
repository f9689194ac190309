import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from apprise import Apprise

from nightlap.engine.suite.settings import Alerts
from nightlap.tasks.alerts import send_alerts
from nightlap.warehouse.checks.check import check
from nightlap.warehouse.checks.verdict import Concern, Verdict
from support.command import nightlap
from support.nights import HOSTILE, finding, store_night, upgraded_encoder
from support.records import night
from support.suites import write_suite
from support.warehouse import store_night as store_results


def to(*servers, **fields):
    return Alerts(urls=[server.url for server in servers], **fields)


def test_a_finding_reaches_a_webhook_once_with_its_cause_and_evidence(home, webhook):
    alerts = to(webhook, report_url="https://example.com/report.html")
    first, second = send_alerts(home, [finding()], alerts), send_alerts(home, [finding()], alerts)

    [message] = webhook.messages
    assert message["title"] == "nightlap: 1 regression"
    assert message["type"] == "failure"
    for part in (
        "encoder",
        "1.29x slower",
        "1.26.0 to 1.27.0",
        "PRelu",
        "Cause: runtime",
        "95% interval",
        "Next: nightlap",
    ):
        assert part in message["message"]
    assert message["message"].endswith("Dashboard: https://example.com/report.html")
    assert (len(first.sent), first.problems) == (1, [])
    assert (second.sent, second.problems) == ([], [])


def test_a_finding_reaches_a_mail_server_once_and_a_name_stays_text(home, mailbox):
    for _ in range(2):
        assert send_alerts(home, [finding(workload=HOSTILE)], to(mailbox)).problems == []

    assert sorted(message["To"] for message in mailbox.messages) == ["ml@example.com", "ops@example.com"]
    message = mailbox.messages[0]
    assert message["Subject"] == "nightlap: 1 regression"
    assert HOSTILE in message.get_body(("plain",)).get_content()
    assert not any(
        "<b>" in part.get_content() for part in message.walk() if part.get_content_type() == "text/html"
    )


def test_only_what_is_new_is_in_the_next_message(home, webhook):
    send_alerts(home, [finding()], to(webhook))
    send_alerts(home, [finding(), finding("f2", workload="detector")], to(webhook))

    assert "detector" in webhook.messages[1]["message"]
    assert "encoder" not in webhook.messages[1]["message"]


def test_a_recovery_is_announced_once_and_so_is_a_relapse(home, webhook):
    for state in ("open", "recovered", "recovered", "open", "open"):
        send_alerts(home, [finding(state=state)], to(webhook))

    assert [(message["title"], message["type"]) for message in webhook.messages] == [
        ("nightlap: 1 regression", "failure"),
        ("nightlap: 1 recovered", "success"),
        ("nightlap: 1 regression", "failure"),
    ]


@pytest.mark.parametrize("state", ["suspected", "accepted", "dismissed", "recovered"])
def test_a_finding_that_was_never_seen_open_sends_nothing(home, webhook, state):
    send_alerts(home, [finding(state=state)], to(webhook))
    assert webhook.messages == []


def test_a_failed_delivery_is_tried_again_at_that_destination_alone(home, webhook, mailbox):
    webhook.status = 500
    failed = send_alerts(home, [finding()], to(webhook, mailbox))
    webhook.status = 200
    fixed = send_alerts(home, [finding()], to(webhook, mailbox))

    [problem] = failed.problems
    assert "500" in problem
    assert "tried again" in problem
    assert fixed.problems == []
    assert len(webhook.messages) == 1
    assert len(mailbox.messages) == 2, "one for each of its two recipients"


def test_urls_come_from_the_environment_too_and_one_given_twice_is_used_once(
    home, webhook, mailbox, monkeypatch
):
    monkeypatch.setenv("NIGHTLAP_ALERT_URLS", f" {mailbox.url}, {webhook.url}\n")
    delivery = send_alerts(home, [finding()], to(webhook))

    assert (len(delivery.sent), delivery.problems) == (2, [])
    assert (len(webhook.messages), len(mailbox.messages)) == (1, 2)


def test_no_url_reaches_a_message_a_log_or_the_home(home, webhook, caplog, capfd):
    webhook.status = 403
    alerts = Alerts(urls=[webhook.url, "nosuchservice://s3cr3t-t0ken/x"])
    with caplog.at_level("INFO"):
        delivery = send_alerts(home, [finding()], alerts)

    assert len(delivery.problems) == 2
    assert "Alert URL 2" in delivery.problems[1]
    stored = "".join(path.read_text() for path in home.root.rglob("*") if path.is_file())
    assert "s3cr3t" not in f"{delivery} {stored} {caplog.text}"
    assert capfd.readouterr() == ("", "")


def test_two_publishers_at_once_send_one_message(home, webhook):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: send_alerts(home, [finding()], to(webhook)), range(4)))
    assert len(webhook.messages) == 1


def test_a_corrupt_record_is_kept_aside_and_alerts_go_on(home, webhook):
    send_alerts(home, [finding()], to(webhook))
    (home.root / "alerts/sent.json").write_text("{")

    assert "corrupt" in send_alerts(home, [finding()], to(webhook)).problems[0]
    assert (home.root / "alerts/sent.corrupt").read_text() == "{"
    assert send_alerts(home, [finding()], to(webhook)).problems == []
    assert len(webhook.messages) == 2


def test_a_record_in_a_newer_format_is_left_untouched(home, webhook):
    path = home.create().root / "alerts/sent.json"
    path.parent.mkdir()
    path.write_text(newer := json.dumps({"format_version": 99, "destinations": []}))

    assert "newer nightlap" in send_alerts(home, [finding()], to(webhook)).problems[0]
    assert (path.read_text(), webhook.messages) == (newer, [])


def test_a_home_that_cannot_be_written_is_a_problem_and_not_an_exception(home, webhook):
    (home.create().root / "alerts").write_text("a file where the folder belongs")
    assert "Alerts stopped short" in send_alerts(home, [finding()], to(webhook)).problems[0]


def test_with_no_url_nothing_is_written(home):
    send_alerts(home, [finding()], Alerts())
    assert not home.root.exists()


@pytest.mark.slow
def test_a_lost_race_is_announced_once_across_nights_and_a_rebuild(home, webhook):
    for number in range(4):
        store_night(home, number, upgraded_encoder(number, upgrade_night=2), cron=None)
        if number == 3:
            assert nightlap("rebuild").code == 0
        send_alerts(home, check(home, night(number)).findings, to(webhook))

    [message] = webhook.messages
    assert "1.30x slower" in message["message"]


def test_a_first_import_of_old_history_sends_nothing(home, webhook, tmp_path):
    rows = [
        f"{night(number - 2000):%Y-%m-%d},model{model},ort,cpu,{10 + number // 40 * 10 + number % 3 / 100}"
        for model in range(5)
        for number in range(80)
    ]
    (tmp_path / "old.csv").write_text("\n".join(["measured_at,workload,target,agent,median_ms", *rows]))
    assert nightlap("import", tmp_path / "old.csv").code == 0
    findings = check(home).findings
    send_alerts(home, findings, to(webhook))

    assert len(findings) == 5
    assert webhook.messages == []


def test_alerts_do_not_import_prefect():
    code = "import sys, nightlap.tasks.alerts; sys.exit('prefect' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def verdict(*concerns):
    return Verdict(tone="bad" if concerns else "good", title="The headline", concerns=list(concerns))


NEVER_RAN = Concern(key="series a", level="failing", text="a has never run")
CRASH = Concern(key="night box", level="failing", text="The night of agent box crashed", agent="box")


def silence(state="open"):
    return finding("s", kind="stale", evidence="schedule", ratio=None, agent="box", state=state)


def test_a_problem_with_no_finding_is_announced_once_and_so_are_its_end_and_its_return(home, webhook):
    tolerated = Concern(key="accepted", level="tolerated", text="1 wrong output is accepted")
    for concerns in ([NEVER_RAN, tolerated], [NEVER_RAN], [], [], [NEVER_RAN]):
        send_alerts(home, [], to(webhook), verdict(*concerns))

    assert [(message["title"], message["type"]) for message in webhook.messages] == [
        ("nightlap: 1 problem", "failure"),
        ("nightlap: 1 ended", "success"),
        ("nightlap: 1 problem", "failure"),
    ]
    assert all("a has never run" in message["message"] for message in webhook.messages)


def test_a_recovery_is_no_success_while_something_else_is_failing(home, webhook):
    for state in ("open", "recovered"):
        send_alerts(home, [finding(state=state)], to(webhook), verdict(NEVER_RAN))

    assert webhook.messages[1]["type"] == "warning"
    assert "This is no all-clear: The headline" in webhook.messages[1]["message"]


@pytest.mark.parametrize(("findings", "concerns"), [([], [CRASH]), ([silence()], [])])
def test_an_agents_crash_and_its_silence_are_one_incident(home, webhook, findings, concerns):
    send_alerts(home, findings, to(webhook), verdict(*concerns))
    send_alerts(home, [silence()], to(webhook), verdict(CRASH))
    send_alerts(home, [silence("recovered")], to(webhook), verdict())

    assert [message["type"] for message in webhook.messages] == ["failure", "success"]


def test_lateness_that_turns_out_to_be_a_crash_has_not_ended(home, webhook):
    late = Concern(key="late box", level="late", text="Agent box has owed results", agent="box")
    for findings, concerns in (([], [late]), ([], [CRASH]), ([silence()], [])):
        send_alerts(home, findings, to(webhook), verdict(*concerns))
    assert len(webhook.messages) == 1

    send_alerts(home, [silence("recovered")], to(webhook), verdict())
    assert [message["type"] for message in webhook.messages] == ["failure", "success"]


@pytest.mark.slow
def test_a_series_that_was_left_stale_does_not_silence_its_agents_death(home, webhook):
    def check_and_alert(number):
        checked = check(home, night(number))
        send_alerts(home, checked.findings, to(webhook), checked.verdict)

    store_results(home, 0, {"workload": "forgotten"}, suite="old")
    store_results(home, 1)
    check_and_alert(1.5)
    store_results(home, 2)
    for number in (2.1, 3.5, 3.6):
        check_and_alert(number)

    first, second = (message["message"] for message in webhook.messages)
    assert ("forgotten" in first, "encoder" in first, "encoder" in second) == (True, False, True)


def test_a_hook_that_is_slow_to_answer_gets_no_duplicate(home, webhook):
    webhook.delay_seconds = 4.5

    assert [send_alerts(home, [finding()], to(webhook)).problems for _ in range(2)] == [[], []]
    assert len(webhook.messages) == 1


def test_a_test_message_reaches_every_destination_and_a_failure_is_an_exit_status(home, webhook, tmp_path):
    suite = write_suite(
        tmp_path, more=f'[alerts]\nurls = ["{webhook.url}"]\nheartbeat_url = "{webhook.heartbeat_url}"\n'
    )
    assert "alert URL 1 (JSON), the heartbeat URL" in nightlap("alerts", suite).out
    assert (webhook.messages, webhook.pings) == ([], 0)

    sent = nightlap("alerts", suite, "--test")
    webhook.status = 404
    failed = nightlap("alerts", suite, "--test")

    assert (sent.code, failed.code, nightlap("alerts").code) == (0, 1, 2)
    assert [message["title"] for message in webhook.messages] == ["nightlap: test message"]
    assert "heartbeat URL answered with HTTP 404" in failed.err
    assert "s3cr3t" not in sent.out + failed.err
    assert not home.root.exists()


def test_the_manuals_teams_url_posts_to_power_automate():
    manual = (Path(__file__).parents[2] / "docs/alerts.md").read_text()
    url = re.search(r"`(workflows://.*?)`", manual)[1].replace("PORT", "443")

    assert Apprise.instantiate(url).power_automate
