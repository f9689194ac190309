import socket

import pytest

from nightlap.dashboards.served import advertised, server_lock
from nightlap.engine.suite.settings import Alerts
from nightlap.tasks.alerts import send_alerts, send_test
from support.nights import finding

SERVED, COPY = "http://bench.test:4200/nightlap/", "https://ci.test/report.html?key=abc"


@pytest.mark.parametrize(
    ("served", "report_url", "ending"),
    [
        (SERVED, None, f"\n{SERVED}#/findings/f1\n\nDashboard: {SERVED}"),
        (SERVED, SERVED[:-1], f"\n{SERVED[:-1]}#/findings/f1\n\nDashboard: {SERVED[:-1]}"),
        (SERVED, COPY, f"\n{COPY}#/findings/f1\n\nDashboard: {COPY}\nAccept or dismiss: {SERVED}"),
        (
            "http://127.0.0.1:4200/nightlap/",
            None,
            f"Dashboard (on {socket.gethostname()} only): http://127.0.0.1:4200/nightlap/",
        ),
    ],
)
def test_an_alert_links_to_the_finding_at_the_suites_address_or_else_the_servers(
    home, webhook, served, report_url, ending
):
    alerts = Alerts(urls=[webhook.url], report_url=report_url)
    with server_lock(home.create()), advertised(home, served):
        send_alerts(home, [finding()], alerts)
        send_test(alerts)
    alert, test = (message["message"].replace("\r", "") for message in webhook.messages)
    assert alert.endswith(ending)
    assert test.endswith(ending.rpartition("\n\n")[2])


def test_a_server_that_was_killed_is_not_linked_to(home, webhook):
    with advertised(home.create(), SERVED):
        send_alerts(home, [finding()], Alerts(urls=[webhook.url]))
    assert "http" not in webhook.messages[0]["message"]


def test_an_address_that_names_a_view_is_left_as_it_is(home, webhook):
    send_alerts(home, [finding()], Alerts(urls=[webhook.url], report_url=f"{COPY}#/compare"))
    assert webhook.messages[0]["message"].count(COPY) == 1
