"""Random histories: every figure in Compare and Sweeps is the one that SQL gives for the labels around it."""

# ruff: noqa: RUF001 (the page prints multiplication and minus signs)

import re
from datetime import timedelta
from itertools import pairwise, product
from random import Random
from urllib.parse import urlencode

import pytest

from nightlap.dashboards.report import write_report
from nightlap.engine.core.records.metrics import Metric, Reading
from nightlap.engine.suite.names import full_name
from nightlap.warehouse.ingest.exclusions import exclude_run
from support.records import build, machine, night, statistics
from support.warehouse import rows, store_night

NIGHTS = [0, 1, 2, 14, 15, 16, 30, 31, 32, 33]
RELEASES = ["1.9.0", "1.10.0", "1.11.0rc1", "1.11.0"]
SETTINGS = {"form": ["native", "int8"], "hidden": ["32", "128", "1024"], "batch": [None, "1", "32"]}
RATE = Metric(name="frames_per_joule", unit="frames/J", better="higher")
GROWTH = Metric(name="growth_kb", unit="kB", compare="difference", min_change=0.5)
# The least gap that each may call a change: a ratio, or else an amount.
RATIOS = {"median_ms": 1.1, "rows_per_second": 1.1, "load_ms": 1.2, RATE.name: 1.1}
METRICS = [*RATIOS, GROWTH.name]

LATEST = """
    WITH standing AS (
        FROM measurements QUALIFY 1 = row_number() OVER (
            PARTITION BY workload, target, agent ORDER BY excluded, ad_hoc, measured_at DESC
        )
    )
    SELECT s.workload, s.target, s.agent, s.ad_hoc, s.measured_at, s.model_sha256 AS model, s.processor,
        s.runtime_version AS version,
        if(s.excluded, 'excluded', status) AS status, value, low, high, unit, better
    FROM standing AS s
    LEFT JOIN metrics AS m ON m.measurement_id = s.measurement_id AND metric = '{metric}' AND NOT s.excluded
"""
BY_RELEASE = """
    WITH nightly AS (
        SELECT *, last_value(if(status = 'ok', model_sha256, NULL) IGNORE NULLS) OVER (
            PARTITION BY workload, target, agent, runtime_version ORDER BY measured_at
            ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING
        ) AS model
        FROM measurements WHERE NOT ad_hoc AND NOT excluded
    )
    SELECT n.workload, n.target, n.agent, runtime_version AS version, model,
        if(model IS NULL, last(status ORDER BY n.measured_at), 'ok') AS status,
        count(*) FILTER (status != 'ok') AS failures,
        median(value) AS value, median(low) AS low, median(high) AS high,
        max(unit) AS unit, max(better) AS better
    FROM nightly AS n
    LEFT JOIN metrics AS m ON m.measurement_id = n.measurement_id
        AND metric = '{metric}' AND model = model_sha256
    GROUP BY n.workload, n.target, n.agent, runtime_version, model
"""
# Opens an address, and reads its table and menus as a reader sees them.
READ = """async (address) => {
    const main = document.querySelector("main");
    await new Promise((resolve) => {
        new MutationObserver((_, observer) => resolve(observer.disconnect()))
            .observe(main, { childList: true });
        location.hash = address;
    });
    const text = (element, selector) => element.querySelector(selector)?.textContent ?? "";
    const label = (element) => element.textContent.slice(0, -text(element, "small").length || undefined);
    const heads = [...main.querySelectorAll("th")];
    const menus = [...main.querySelectorAll("select")];
    return {
        fixed: text(main, ".fixed"),
        menus: Object.fromEntries(menus.map((menu) => [menu.dataset.control, menu.value])),
        columns: heads.slice(1).map((head) => [label(head), text(head, "small")]),
        cells: [...main.querySelectorAll("tbody td:not(:first-child):has(.cell)")].map((cell) => ({
            row: label(cell.parentElement.cells[0]),
            against: text(cell.parentElement.cells[0], "small"),
            column: label(heads[cell.cellIndex]),
            figure: text(cell, ".figure"),
            status: text(cell, ".cell > .badge"),
            contrast: text(cell, ".cell > .contrast"),
            remarks: text(cell, ".remarks"),
            failures: [...cell.querySelectorAll(".failures .badge")].map((b) => parseInt(b.textContent)),
        })),
    };
}"""


def draw_history(home, random):
    """Two agents' suites and ad hoc runs. One agent may fall silent, and any run may be excluded."""
    grid = [dict(zip(SETTINGS, values, strict=True)) for values in product(*SETTINGS.values())]
    names = [full_name("rnn", {key: value for key, value in each.items() if value}) for each in grid]
    for agent, last_night in (("cpu", NIGHTS[-1]), ("gpu", random.choice(NIGHTS[5:]))):
        targets = ["ort", "tract"] if agent == "cpu" else random.choice([["ort"], ["cuda"]])
        possible = list(product(names, targets))
        suite = random.sample(possible, len(possible) // 2)
        nights = [number for number in NIGHTS if number <= last_night]
        releases = sorted(random.choices(range(len(RELEASES)), k=len(nights)))
        for number, release in zip(nights, releases, strict=True):
            runs = [(suite, False), (random.sample(possible, 4), True)][: random.choice([1, 2, 2])]
            for chosen, ad_hoc in runs:
                results = [draw_result(random, agent, *series, RELEASES[release]) for series in chosen]
                moment = night(number) + timedelta(hours=ad_hoc)
                run = store_night(home, number, *results, agent=agent, ad_hoc=ad_hoc, started_at=moment)
                if random.random() < 0.2:
                    exclude_run(home, run.id, None)


def draw_result(random, agent, workload, target, version):
    model = random.choices("ac", [9, 1])[0] * 64
    result = {"workload": workload, "target": target, "build": build(version, model_sha256=model)}
    result["machine"] = machine(processor=f"{agent} chip")
    if random.random() < 0.15:
        return result | {"status": random.choice(["crashed", "mismatch"]), "reason": "It failed."}
    median_ms, spread = 10 ** random.uniform(0, random.choice([0.2, 2])), random.choice([1.01, 1.01, 1.5])
    figures = {"median_low_ms": median_ms / spread, "median_high_ms": median_ms * spread, "rows": 4}
    figures |= {"rows_per_second": 4000 / median_ms, "load_ms": random.uniform(50, 100)}
    readings = [Reading(metric=GROWTH, value=random.uniform(-1, 2))]
    readings += [Reading(metric=RATE, value=random.uniform(20, 40))] * (random.random() < 0.8)
    return result | {"statistics": statistics(median_ms, **figures), "readings": readings, "processes": []}


def number_in(text):
    return float(re.search(r"[-−]?[\d,.]*\d", text)[0].replace("−", "-").replace(",", ""))


def is_shown(truth):
    """A timed measurement that lacks the metric is a dash."""
    return truth["value"] is not None or truth["status"] != "ok"


def check_cell(cell, truth, base, metric):
    if truth["value"] is None:
        assert (cell["figure"], cell["status"], cell["contrast"]) == ("", truth["status"], "")
        return
    assert number_in(cell["figure"]) == pytest.approx(truth["value"], rel=0.006)
    assert cell["figure"].endswith(truth["unit"])
    assert sum(cell["failures"]) == truth.get("failures", 0)
    assert ("ad hoc" in cell["remarks"]) == truth.get("ad_hoc", False)
    if "measured_at" in truth:
        age = night(NIGHTS[-1]).replace(tzinfo=None) - truth["measured_at"]
        dated = f"as of {truth['measured_at'].day} {truth['measured_at']:%b %Y}" in cell["remarks"]
        assert dated or age <= timedelta(days=8)
    if base is None or base is truth or base["value"] is None:
        assert cell["contrast"] == ""
    elif base["workload"] == truth["workload"] and base["model"] != truth["model"]:
        assert cell["contrast"] == "other model or settings"
    else:
        check_contrast(cell["contrast"], truth, base, metric)


def check_contrast(text, truth, base, metric):
    new, old = truth["value"], base["value"]
    size = max(new / old, old / new) if metric in RATIOS else new - old
    if abs(size) < RATIOS.get(metric, GROWTH.min_change):
        assert text.startswith("similar")
        expected = 100 * (new / old - 1) if metric in RATIOS else size
        assert number_in(text) == pytest.approx(expected, abs=0.51 if metric in RATIOS else 0.001)
        return
    assert number_in(text) == pytest.approx(abs(size), rel=0.006)
    assert bool(re.search("faster|better", text)) == ((new > old) == (truth["better"] == "higher"))
    overlap = truth["low"] is not None and truth["low"] <= base["high"] and base["low"] <= truth["high"]
    assert text.startswith("perhaps") == (overlap or ("measured_at" in truth and are_apart(truth, base)))


def are_apart(one, other):
    return (
        abs(one["measured_at"] - other["measured_at"]) > timedelta(days=8)
        or one["ad_hoc"] != other["ad_hoc"]
        or (one["target"] == other["target"] and one["version"] != other["version"])
    )


def check_matrix(shown, truths, metric):
    """`truths` are by workload and column."""
    [baseline] = [name for name, subtitle in shown["columns"] if subtitle.startswith("baseline")]
    assert {(cell["row"], cell["column"]) for cell in shown["cells"]} == {
        place for place, truth in truths.items() if is_shown(truth)
    }
    for cell in shown["cells"]:
        check_cell(cell, truths[cell["row"], cell["column"]], truths.get((cell["row"], baseline)), metric)


def settings_in(*labels):
    """What labels such as `ort on cpu, batch not set, form=int8` say."""
    settings = {}
    for part in filter(None, ", ".join(labels).replace("target=", "").split(", ")):
        if part.endswith(" not set"):
            settings[part.split()[0]] = None
        elif "=" in part:
            settings.update([part.split("=")])
        else:
            settings.update(zip(["target", "agent"], part.split(" on "), strict=False))
    return settings


def series_with(settings):
    named = {key: settings[key] for key in SETTINGS if settings[key]}
    return full_name("rnn", named), settings["target"], settings["agent"]


def check_sweep(shown, truths, axis, metric):
    """`truths` are by series. Gives the table's truths, by curve."""
    labels = [
        f"{key[3:]}={value}" for key, value in shown["menus"].items() if key[:3] == "at." and value != "*"
    ]
    chosen = settings_in(*(text.replace("=(not set)", " not set") for text in labels))
    expected = set()
    for (workload, target, agent), truth in truths.items():
        own = settings_in(workload[4:-1].replace(",", ", ")) | {"target": target, "agent": agent}
        if own.get(axis) and all(own.get(key) == value for key, value in chosen.items()) and is_shown(truth):
            expected.add((workload, target, agent))
    curves = {}
    for cell in shown["cells"]:
        own = settings_in(shown["fixed"].removeprefix("Fixed: "), cell["row"], cell["column"])
        base = cell["against"] and series_with(own | settings_in(cell["against"].removeprefix("against ")))
        check_cell(cell, truths[series_with(own)], truths.get(base), metric)
        expected.remove(series_with(own))
        if cell["figure"]:
            curves.setdefault(cell["row"], []).append(truths[series_with(own)])
    assert not expected
    return curves


def check_chart(page, curves):
    page.wait_for_selector(".chart .ytitle")
    drawn = dict(page.evaluate("document.querySelector('.chart').data.map(({name, y}) => [name, y])"))
    assert drawn.keys() == curves.keys()
    for name, truths in curves.items():
        places = [place for place, y in enumerate(drawn[name]) if y is not None]
        assert [drawn[name][p] for p in places] == pytest.approx([t["value"] for t in truths], rel=1e-5)
        for (left, one), (right, other) in pairwise(zip(places, truths, strict=True)):
            assert right > left + 1 or not are_apart(one, other)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2))])
def test_every_figure_in_compare_and_sweeps_is_what_sql_gives(visit, home, seed):
    random = Random(seed)
    draw_history(home, random)
    page = visit(write_report(home, now=night(NIGHTS[-1]) + timedelta(hours=2)))
    page.wait_for_selector("main .verdict")

    def read(view, **query):
        return page.evaluate(READ, f"/{view}?{urlencode(query | {'visit': random.random()})}")

    checked = []
    for metric in METRICS:
        latest = {
            (r["workload"], r["target"], r["agent"]): r for r in rows(home, LATEST.format(metric=metric))
        }
        shared = {target for _, target, agent in latest if agent == "gpu"} & {"ort"}
        columns = {(t, agent): f"{t} on {agent}" if t in shared else t for _, t, agent in latest}

        shown = read("compare", metric=metric, baseline=random.choice(["", *sorted(columns.values())]))
        check_matrix(shown, {(key[0], columns[key[1:]]): row for key, row in latest.items()}, metric)
        for (_, agent), column in columns.items():
            assert f"agent {agent} ({agent} chip)" in dict(shown["columns"])[column]
        checked += shown["cells"]

        releases = rows(home, BY_RELEASE.format(metric=metric))
        for place, column in columns.items():
            own = {(r["workload"], r["version"]): r for r in releases if (r["target"], r["agent"]) == place}
            versions = sorted({version for _, version in own}, key=RELEASES.index)
            if len(versions) > 1:
                shown = read("compare", metric=metric, releases=column)
                assert [name for name, _ in shown["columns"]] == versions
                check_matrix(shown, own, metric)
                checked += shown["cells"]

        for axis in SETTINGS:
            choices = {f"at.{key}": random.choice(["", "*", *values]) for key, values in SETTINGS.items()}
            query = {key: "(not set)" if value is None else value for key, value in choices.items()}
            shown = read(
                "sweeps", metric=metric, axis=axis, across=random.choice([*SETTINGS, "target"]), **query
            )
            assert all(
                shown["menus"][key] == value for key, value in query.items() if value and key[3:] != axis
            )
            if curves := check_sweep(shown, latest, axis, metric):
                check_chart(page, curves)
            checked += shown["cells"]

    seen = " ".join(str(value) for cell in checked for value in cell.values())
    assert all(
        word in seen for word in ("faster", "worse", "similar", "perhaps", "ad hoc", "against", "crashed")
    )
