"""The extension point, through scenarios that are defined here as an outside package would define them."""

import math
import time
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from pydantic import Field

from nightlap.engine.core.errors import NotMeasured, UserError
from nightlap.engine.core.plugins import registered
from nightlap.engine.core.records.metrics import Metric, Reading
from nightlap.engine.measure.scenarios.callers import check_together
from nightlap.engine.measure.scenarios.running import race_scenarios, scenario_metrics
from nightlap.engine.measure.scenarios.scenario import Scenario
from nightlap.engine.runtimes.excerpts import excerpt
from nightlap.engine.suite.loading import load_suite
from nightlap.engine.suite.settings import Table
from nightlap.probe.adapter import Adapter, Refusal
from nightlap.probe.scenarios import Model
from support.command import nightlap
from support.models import dense
from support.probing import normals, ready_build
from support.suites import write_suite

WIDTH = Metric(name="output_width", better="higher")
DEPTH = Metric(name="output_depth")
MARGIN = 2


class Asked(Table):
    times: int = Field(1, ge=1)
    fail: str = ""


class Width(Scenario):
    Settings = Asked
    metrics = (WIDTH,)

    def validate(self, probe):
        if self.settings.fail == "check":
            raise NotMeasured("mismatch", "It is crooked.")
        if self.settings.fail == "lookup":
            self.warnings.append({}["absent"])

    def measure(self, probe):
        for width in probe.iterate(widths, times=self.settings.times, fail=self.settings.fail):
            value = math.nan if self.settings.fail == "nan" else width
            yield [] if self.settings.fail == "silence" else [Reading(metric=WIDTH, value=value)]


class Unsure(Width):
    @classmethod
    def suits(cls, prepared):
        return prepared.no_such_attribute


class Depth(Width):
    metrics = (WIDTH, DEPTH)

    def measure(self, probe):
        yield from super().measure(probe)
        if self.settings.fail != "depth":
            yield [Reading(metric=DEPTH, value=1)]


def widths(model: Model, times, fail):
    Metric = model.adapter.run(model.inputs[0][0])["y"]  # A local name hides the engine's class.
    yield math.floor(Metric.shape[1] * times + MARGIN) / (fail != "measure")


def uses_the_engine(model):
    return Reading(metric=WIDTH, value=time.time())


@pytest.fixture(autouse=True)
def plugged_in(monkeypatch):
    point = EntryPoint("width", f"{__name__}:Width", "nightlap.scenarios")
    monkeypatch.setitem(registered("scenario"), "width", point)


def test_an_excerpt_holds_what_the_function_uses_and_no_more():
    source = excerpt(widths)
    assert "import math" in source
    assert "MARGIN = 2" in source
    assert "nightlap" not in source
    assert "import time" not in source
    with pytest.raises(NotMeasured, match="runs in the probe, where it can't use Metric"):
        excerpt(uses_the_engine)


def test_settings_are_swept_and_name_the_series(tmp_path):
    suite = load_suite(write_suite(tmp_path, more="width = { times = [1, 3] }\ncallers = 2\n"))
    assert [each.name for each in suite.workloads] == [f"small[callers=2,width.times={n}]" for n in (1, 3)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("width = { time = 2 }", 'unknown key "width.time". Did you mean "times"?'),
        ("width = { times = 0 }", "width.times should be greater than or equal to 1"),
        ("width = 3", "width must be a table"),
        ("widht = true", 'Did you mean "width"?'),
        ("callers = true", "callers must be a whole number"),
    ],
)
def test_a_mistake_in_the_settings_is_refused_with_the_suite(tmp_path, line, message):
    with pytest.raises(UserError) as raised:
        load_suite(write_suite(tmp_path, more=f"{line}\n"))
    assert message in str(raised.value)


def test_bench_shows_a_scenarios_metric(tmp_path):
    suite = write_suite(tmp_path, more="width = { times = 3 }\n")
    assert nightlap("bench", suite, "--json").json["measurements"][0]["metrics"]["output_width"] == 50
    assert "output_width" in nightlap("bench", suite).out


@pytest.mark.parametrize(
    ("fail", "status", "reason"),
    [
        ("check", "mismatch", "width: It is crooked."),
        ("measure", "crashed", "width: division by zero"),
        ("silence", "crashed", "width: It yielded no reading."),
        ("nan", "crashed", "width: Its output_width came out as nan."),
    ],
)
def test_a_scenario_that_fails_leaves_no_latency(tmp_path, fail, status, reason):
    result = nightlap("bench", write_suite(tmp_path, more=f'width = {{ fail = "{fail}" }}\n'), "--json")
    [found] = result.json["measurements"]
    assert (result.code, found["status"], found["median_ms"]) == (1, status, None)
    assert found["reason"].startswith(reason)


def place_of(code):
    lines = Path(__file__).read_text().splitlines()
    return f"{Path(__file__).name}, line {next(n for n, line in enumerate(lines, 1) if code in line)}"


@pytest.mark.parametrize(
    ("fail", "kind", "code"),
    [("measure", "ZeroDivisionError", "yield math.floor"), ("lookup", "KeyError", '{}["absent"]')],
)
def test_an_error_in_either_half_of_a_plugin_gives_its_type_and_line(tmp_path, fail, kind, code):
    result = nightlap("bench", write_suite(tmp_path, more=f'width = {{ fail = "{fail}" }}\n'), "--json")
    assert result.code == 1
    assert f"({kind} in {place_of(code)})" in result.json["measurements"][0]["reason"]


def test_a_plugin_that_cant_tell_whether_it_suits_is_left_out_with_a_warning(tmp_path, monkeypatch):
    point = EntryPoint("unsure", f"{__name__}:Unsure", "nightlap.scenarios")
    monkeypatch.setitem(registered("scenario"), "unsure", point)
    [found] = nightlap("bench", write_suite(tmp_path), "--json").json["measurements"]
    [warning] = [each for each in found["warnings"] if each.startswith("unsure was left out")]
    assert found["status"] == "ok"
    assert f"(AttributeError in {place_of('prepared.no_such_attribute')})" in warning


def test_a_race_judges_a_metric_in_its_own_direction(tmp_path):
    wide, narrow = (
        ready_build(dense(tmp_path / f"{width}.onnx", width=width), scenarios={"width": True})
        for width in (38, 8)
    )
    assert scenario_metrics(wide) == {"output_width": WIDTH}
    change = race_scenarios(wide, narrow, min_change=0.02, limit_seconds=0.1).changes["output_width"]
    assert (change.verdict, change.old, change.new) == ("worse", 40, pytest.approx(10))
    assert race_scenarios(wide, narrow, min_change=0.02, limit_seconds=0.1, only=["other"]).changes == {}


def test_a_gain_that_two_pairs_leave_open_is_settled_past_the_budget(tmp_path):
    narrow, wide = (
        ready_build(dense(tmp_path / f"{width}.onnx", width=width), scenarios={"width": True})
        for width in (18, 24)
    )
    change = race_scenarios(narrow, wide, min_change=0.02, limit_seconds=0.1).changes["output_width"]
    assert (change.verdict, change.new / change.old) == ("better", pytest.approx(1.3))


def test_a_race_survives_a_scenario_that_only_the_old_side_fails(tmp_path):
    model = dense(tmp_path / "m.onnx")
    sound, failing = (ready_build(model, scenarios={"width": {"fail": fail}}) for fail in ("", "measure"))
    raced = race_scenarios(failing, sound, min_change=0.02, limit_seconds=0.1)
    [warning] = raced.warnings
    assert (raced.unraced, warning.startswith("width couldn't be raced. division by zero")) == (
        ["width"],
        True,
    )
    with pytest.raises(NotMeasured, match="width: division by zero"):
        race_scenarios(sound, failing, min_change=0.02, limit_seconds=0.1)


def test_a_metric_that_the_new_side_stops_giving_is_a_doubt_and_a_new_one_is_not(tmp_path, monkeypatch):
    point = EntryPoint("width", f"{__name__}:Depth", "nightlap.scenarios")
    monkeypatch.setitem(registered("scenario"), "width", point)
    model = dense(tmp_path / "m.onnx")
    whole, partial = (ready_build(model, scenarios={"width": {"fail": fail}}) for fail in ("", "depth"))
    lost = race_scenarios(whole, partial, min_change=0.02, limit_seconds=0.1)
    assert (lost.unraced, list(lost.changes)) == (["width"], ["output_width"])
    assert lost.warnings == ["width couldn't be raced in full. Only the old side gave output_depth."]
    assert race_scenarios(partial, whole, min_change=0.02, limit_seconds=0.1).unraced == []


def test_callers_that_get_each_others_answers_are_a_mismatch():
    class Echo(Adapter):
        def run(self, inputs):
            return {"y": inputs["x"]}

    class Stale(Echo):
        def caller(self):
            return type("Stuck", (Adapter,), {"run": lambda self, inputs: {"y": sets[0][0]["x"]}})()

    sets = [[{"x": normals(4, seed=seed)}] for seed in range(2)]
    check_together(Model(Echo(), sets, None, None), callers=2)
    with pytest.raises(Refusal, match="changes when several threads call at once"):
        check_together(Model(Stale(), sets, None, None), callers=2)
