from nightlap.dashboards.message import MOST_GROUPS, alert_body, alert_title
from support.nights import finding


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
    assert alert_body(findings, None, 100_000).endswith("And 2 more. List them with: nightlap findings --all")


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
