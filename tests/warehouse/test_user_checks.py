import re
from pathlib import Path

import pytest

from nightlap.warehouse.checks.check import check
from support.records import night
from support.warehouse import store_night, values

MANUAL = Path(__file__).parents[2] / "docs" / "checks.md"
BETWEEN = '[[expect]]\ntype = "expect_column_values_to_be_between"\ncolumn = "value"\nmax_value = 60\n'
MISTAKES = {
    "syntax": ("query = ", "Invalid value"),
    "key": (f'querry = "FROM metrics"\n{BETWEEN}', "query"),
    "nothing": ('query = "FROM metrics"', "[[expect]]"),
    "view": (f'query = "FROM metricks"\n{BETWEEN}', "metricks"),
    "write": (f'query = "DELETE FROM stored.measurements"\n{BETWEEN}', "one SELECT"),
    "type": (
        f'query = "FROM metrics"\n{BETWEEN.replace("values", "value")}',
        "expect_column_values_to_be_between",
    ),
    "argument": (f'query = "FROM metrics"\n{BETWEEN}most = 1', "most"),
    "column": (f'query = "FROM runs"\n{BETWEEN}', '"value"'),
    "size": (f'query = "SELECT range AS value FROM range(2e6::INT)"\n{BETWEEN}', "1,000,000 rows"),
}


def checked_with(home, **files):
    (home.create().root / "expectations").mkdir(exist_ok=True)
    for name, text in files.items():
        (home.root / "expectations" / f"{name}.toml").write_text(text)
    checked = check(home, night(0.1))
    return checked, {result.name: result for result in checked.gate.results}


@pytest.fixture(autouse=True)
def _a_night(home):
    store_night(home, 0, {}, {"workload": "large", "median_ms": 90})


def test_the_manuals_check_fails_the_gate_and_names_the_series(home):
    section = MANUAL.read_text().partition("## Your own checks")[2]
    checked, results = checked_with(
        home,
        tail=re.search(r"```toml\n(.*?)```", section, re.DOTALL)[1],
        loads=f"query = \"FROM metrics WHERE metric = 'load_ms'\"\n{BETWEEN}",
    )
    assert (results["tail"].outcome, results["tail"].series) == ("failed", ["large on ort (cpu)"])
    assert results["tail"].detail.endswith("In large on ort (cpu).")
    assert "1 of 2 rows, such as 94.5" in results["tail"].detail
    assert results["loads"].outcome == "passed"
    assert (checked.exit_status, [concern.check for concern in checked.verdict.concerns]) == (1, ["tail"])


def test_no_rows_pass_only_where_they_are_counted(home):
    nothing = "query = \"FROM metrics WHERE metric = 'typo'\"\n"
    counted = '[[expect]]\ntype = "expect_table_row_count_to_equal"\nvalue = 0'
    _, results = checked_with(home, vacuous=nothing + BETWEEN, noise=nothing + counted)
    assert (results["vacuous"].outcome, "no rows" in results["vacuous"].detail) == ("failed", True)
    assert (results["expectations/noise.toml"].outcome, results["noise"].outcome) == ("passed", "passed")


def test_a_mistake_is_a_broken_check_that_names_it_and_harms_nothing(home):
    checked, results = checked_with(home, **{name: text for name, (text, _) in MISTAKES.items()})
    for name, (_, cause) in MISTAKES.items():
        assert results[name].outcome == "broken", name
        assert f"{name}.toml" in results[name].detail
        assert cause in results[name].detail
    assert (checked.exit_status, values(home, "SELECT count(*) FROM measurements")) == (3, [2])
