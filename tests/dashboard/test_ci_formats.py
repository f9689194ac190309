from xml.etree import ElementTree

from markdown_it import MarkdownIt

from nightlap.dashboards.junit import check_junit
from nightlap.dashboards.markdown import check_markdown
from nightlap.engine.core.home import Home
from nightlap.warehouse.checks.check import Checked
from nightlap.warehouse.checks.results import CheckResult, Gate
from nightlap.warehouse.checks.verdict import Verdict
from support.command import nightlap
from support.nights import HOSTILE, finding, store_night, upgraded_encoder
from support.records import night


def checked(findings, *outcomes, series=("encoder on ort",), detail="It went wrong."):
    results = [
        CheckResult(name=f"check_{n}", description="Expects much.", outcome=outcome)
        if outcome == "passed"
        else CheckResult(
            name=f"check_{n}", description="Expects much.", outcome=outcome, series=series, detail=detail
        )
        for n, outcome in enumerate(outcomes)
    ]
    gate = Gate(checked_at=night(0), results=results)
    return Checked(Home.locate(), findings, gate, Verdict(tone="good" if gate.passed else "bad", title=""))


def as_html(markdown):
    return MarkdownIt().enable("table").render(markdown)


def test_markdown_for_a_quiet_night_says_so():
    text = check_markdown(checked([finding(state="accepted")], "passed"))
    assert text.startswith("## nightlap: the gate passed\n\nNo open findings.")
    assert "encoder" not in text


def test_markdown_lists_open_findings_and_puts_failed_checks_first():
    html = as_html(check_markdown(checked([finding()], "passed", "failed")))

    assert "<h2>nightlap: the gate failed</h2>" in html
    assert "1.29x slower" in html
    assert "Next: <code>nightlap " in html
    assert html.index("check_1") < html.index("check_0")


def test_names_and_errors_stay_text_in_markdown():
    name = f"{HOSTILE}|*a*[b](c)`d`"
    html = as_html(
        check_markdown(checked([finding(workload=name)], "failed", series=[name], detail="@team\n# x"))
    )

    assert html.count("&lt;/script&gt;&lt;b&gt;x|*a*[b](c)`d`") >= 2
    assert not any(markup in html for markup in ("<b>", "<em>", "<a ", "<h1>", "@team"))
    assert html.count("<td>") == 3


def test_markdown_for_thousands_of_findings_fits_in_a_comment():
    findings = [finding(f"f{n}", workload=f"model{n}") for n in range(2000)]
    text = check_markdown(checked(findings, "failed", series=[f.workload for f in findings]))

    assert len(text) < 65_536
    assert "And 1,975 more" in text


def test_junit_tells_a_failed_check_from_a_broken_one():
    root = ElementTree.fromstring(check_junit(checked([], "passed", "failed", "broken")))

    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("3", "1", "1")
    assert [[child.tag for child in case] for case in root.iter("testcase")] == [[], ["failure"], ["error"]]
    assert "encoder on ort" in root.find(".//failure").text


def test_junit_fails_only_the_findings_that_fail_the_gate():
    findings = [finding("a"), finding("b", kind="improvement", ratio=0.5), finding("c", state="accepted")]
    suite = ElementTree.fromstring(check_junit(checked(findings, "failed"))).find(
        "testsuite[@name='findings']"
    )

    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    assert "1.29x slower" in suite.find(".//failure").get("message")


def test_junit_is_well_formed_whatever_a_runtime_printed():
    xml = check_junit(checked([finding(workload=HOSTILE)], "failed", detail="\x1b[31mred\x00 & <raw>"))
    root = ElementTree.fromstring(xml.encode())

    assert "& <raw>" in root.find(".//failure").get("message")
    assert any(case.get("name").startswith(HOSTILE) for case in root.iter("testcase"))


def test_credentials_in_urls_reach_neither_format():
    url = "https://bot:hunter2@example.com/m.onnx?token=hunter2"
    result = checked([finding(detail=url, command=f"nightlap bench '{url}'")], "failed", detail=url)

    for text in (check_markdown(result), check_junit(result)):
        assert "example.com" in text
        assert "hunter2" not in text


def test_check_prints_markdown_and_writes_junit(home, tmp_path):
    for number in range(2):
        store_night(home, number, upgraded_encoder(number, upgrade_night=1), cron=None)
    result = nightlap("check", "--markdown", "--junit", tmp_path / "gate.xml")

    assert result.code == 1
    assert result.out.startswith("## nightlap: the gate failed")
    assert (
        "1.30x slower"
        in ElementTree.parse(tmp_path / "gate.xml").find(".//testsuite[@name='findings']//failure").text
    )
