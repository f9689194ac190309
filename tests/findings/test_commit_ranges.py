import pytest

from nightlap.warehouse.findings.messages import sentence
from support.records import build, race

OLD, NEW = "a" * 40, "b" * 40
RANGE = "commits aaaaaaa..bbbbbbb"
RETRAINED = build(model_sha256="c" * 64)
SEARCH = f"nightlap bisect ci/nightly.toml --only encoder --target ort --good {OLD[:12]} --bad {NEW[:12]}"


def lost_race(new, cause, old=None):
    met = race(old=old, new=new, cause=cause).model_copy(update={"baseline_commit": OLD})
    return {"median_ms": 13.0, "build": new, "baseline_race": met}


@pytest.mark.parametrize(
    "night",
    [
        lost_race(RETRAINED, "model"),
        lost_race(build(threads=2), "settings"),
        {"status": "mismatch", "build": RETRAINED},
    ],
)
def test_a_committed_model_or_setting_is_given_with_its_range_and_the_search(timeline, night):
    (finding,) = timeline.hold(2, commit=OLD).hold(1, commit=NEW, **night).check()
    assert (RANGE in sentence(finding), finding.command) == (True, SEARCH)


def test_so_is_the_range_of_a_model_that_can_no_longer_be_read(timeline):
    (finding,) = timeline.hold(2, commit=OLD).hold(1, commit=NEW, status="invalid", build=None).check()
    assert RANGE in sentence(finding)


def test_and_that_of_a_shift_in_history_and_of_a_missed_budget(timeline):
    timeline.limits = {"budget_ms": 12}
    findings = timeline.hold(12, commit=OLD).hold(6, 15.0, commit=NEW, build=RETRAINED).check()
    assert {(f.evidence, RANGE in sentence(f)) for f in findings} == {("history", True), ("budget", True)}


def test_no_commit_is_blamed_for_a_url_that_moved_or_for_uncommitted_work(timeline):
    old, new = (build(model_source="hf://a/b/model.onnx", model_sha256=letter * 64) for letter in "ac")
    timeline.hold(2, commit=OLD, build=old).hold(1, commit=NEW, **lost_race(new, "model", old))
    timeline.hold(1, commit=OLD, uncommitted=True, status="mismatch", build=RETRAINED)
    findings = timeline.check()
    assert len(findings) == 2
    assert not any("commits" in sentence(f) or "bisect" in f.command for f in findings)
