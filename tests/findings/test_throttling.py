from nightlap.engine.core.records.machine import THROTTLED
from nightlap.engine.core.records.metrics import Reading


def hot(share):
    return {"readings": [Reading(metric=THROTTLED["heat"], value=share)]}


def test_a_slowdown_on_a_throttled_card_names_that_as_its_cause(timeline):
    (finding,) = timeline.hold(20, **hot(0)).hold(5, 13, **hot(0.8)).check()
    assert (finding.kind, finding.metric, finding.cause) == ("regression", "median_ms", "machine")
    assert finding.detail == "the GPU was throttled by heat for 80% of the timed runs, against 0% before"


def test_a_card_that_was_always_throttled_explains_nothing(timeline):
    (finding,) = timeline.hold(20, **hot(0.7)).hold(5, 13, **hot(0.8)).check()
    assert "throttled" not in finding.detail


def test_a_budget_that_throttling_broke_says_so(timeline):
    timeline.limits = {"budget_ms": 11}
    (finding,) = [
        f for f in timeline.hold(2, **hot(0)).hold(1, 13, **hot(1)).check() if f.kind == "over_budget"
    ]
    assert "throttled by heat for 100%" in finding.detail
