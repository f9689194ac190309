import pytest

from nightlap.dashboards import message
from nightlap.dashboards.message import MOST_GROUPS, News
from nightlap.engine.core.home import Home
from support.nights import finding
from support.records import night


def alert_title(findings):
    return message.alert_title(News(findings))


def alert_body(findings, report_url, max_length):
    return message.alert_body(News(findings), Home.locate(), report_url, max_length)


def test_the_title_counts_the_gravest_kind_first():
    findings = [
        finding("a"),
        finding("b"),
        finding("c", kind="wrong_output", evidence="status", ratio=None),
        finding("d", state="recovered"),
    ]
    assert alert_title(findings) == "nightlap: 1 wrong output, 2 regressions, 1 recovered"


def test_series_that_shifted_together_are_one_paragraph():
    findings = [finding(f"f{n}", workload=f"model{n}", group="g") for n in range(7)]
    body = alert_body(findings, None, 10_000)

    assert "\n\n" not in body
    assert "With it: model1 on ort (+29%), model2 on ort (+29%), model3 on ort (+29%) and 3 more" in body


def test_a_flood_is_cut_to_the_worst_few_and_the_rest_are_counted():
    body = alert_body([finding(f"f{n}", workload=f"model{n}") for n in range(500)], None, 100_000)

    assert body.startswith("model0 ")
    assert body.count("Next: ") == MOST_GROUPS
    assert f"And {500 - MOST_GROUPS} more" in body


def test_recoveries_that_are_left_off_come_with_a_command_that_lists_them():
    findings = [finding(f"f{n}", state="recovered") for n in range(MOST_GROUPS + 2)]
    assert alert_body(findings, None, 100_000).endswith(
        f"And 2 more. List them with: nightlap findings --all --home {Home.locate().root}"
    )


def test_a_service_with_short_messages_still_gets_the_count_and_the_link():
    findings = [finding(f"f{n}", workload=f"model{n}") for n in range(9)]
    body = alert_body(findings, "https://example.com/report.html", 1000)

    assert len(body) <= 1000
    assert f"And {9 - body.count('Next: ')} more" in body
    assert body.endswith("report.html")


def test_a_long_error_is_cut_and_loses_its_credentials():
    reason = "GET https://bot:hunter2@example.com/m.onnx failed. " + "stack frame " * 1000
    body = alert_body([finding(kind="broken", evidence="status", ratio=None, detail=reason)], None, 100_000)

    assert len(body) < 1000
    assert "hunter2" not in body


def test_one_target_on_several_agents_is_told_apart():
    findings = [finding(agent, agent=agent, group="g") for agent in ("a100", "h100", "cpu")]
    assert "With it: encoder on ort (h100) (+29%), encoder on ort (+29%)" in alert_body(
        findings, None, 10_000
    )


@pytest.mark.parametrize(
    ("shares", "why"),
    [
        (
            [("slower", 1.287), ("same", 1.0)],
            "model a to c, mostly PRelu; ort 1 to 2 had no effect",
        ),
        (
            [("slower", 1.2), ("slower", 1.075)],
            "model a to c (+20.0%) and ort 1 to 2 (+7.5%), mostly PRelu",
        ),
        (
            [("slower", 1.2), ("inconclusive", 1.02)],
            "model a to c (+20.0%) and ort 1 to 2 (unclear), mostly PRelu",
        ),
        (
            [("same", 1.01), ("same", 1.0)],
            "model a to c and ort 1 to 2 together, mostly PRelu; none of them has an effect alone",
        ),
    ],
)
def test_where_several_things_changed_the_operator_follows_those_to_blame(shares, why):
    texts = {"model": "model a to c", "runtime": "ort 1 to 2"}
    differences = [
        {"cause": cause, "text": text, "verdict": verdict, "ratio": ratio}
        for (cause, text), (verdict, ratio) in zip(texts.items(), shares, strict=True)
    ]
    said = alert_body([finding(differences=differences)], None, 10_000).splitlines()[0]
    assert said == f"encoder is 1.29x slower on ort since 12 March: {why}"


def test_a_speed_up_that_is_gone_is_not_called_a_recovery():
    gone = finding("b", kind="improvement", ratio=0.8, state="recovered", recovered_at=night(75))

    assert alert_title([finding(state="recovered"), gone]) == "nightlap: 1 recovered, 1 ended"
    assert alert_body([gone], None, 10_000).startswith("Ended: encoder was 1.25x faster on ort from 12 March")
