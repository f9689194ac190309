import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightlap import find_changes


def quiet(nights, sigma=0.01, seed=0):
    return 10 * np.exp(sigma * np.random.default_rng(seed).standard_normal(nights))


def stepped(values, *steps):
    values = np.array(values)
    for index, ratio in steps:
        values[index:] *= ratio
    return values


def noise_of(kind, seed, nights=100):
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal(nights)
    if kind == "correlated":
        for night in range(1, nights):
            normal[night] = 0.5 * normal[night - 1] + 0.87 * normal[night]
    logs = {"normal": 0.04, "correlated": 0.02}.get(kind, 0.01) * normal
    if kind == "spikes":
        logs += (rng.random(nights) < 0.07) * rng.uniform(0.1, 0.8, nights)
    if kind == "two modes":
        logs += 0.1 * (rng.random(nights) < 0.35)
    return 10 * np.exp(logs)


NOISES = ["normal", "correlated", "spikes", "two modes"]


@pytest.mark.parametrize("ratio", [1.06, 1.3, 18.0, 0.94, 0.5])
def test_a_step_is_found_at_its_first_night_with_its_size(ratio):
    (change,) = find_changes(stepped(quiet(100), (60, ratio)))
    assert (change.index, change.kind) == (60, "step")
    assert change.ratio == pytest.approx(ratio, rel=0.01)
    assert (change.before, change.after) == pytest.approx((10, 10 * ratio), rel=0.01)


def test_a_step_is_reported_on_its_third_night_and_not_before():
    values = stepped(quiet(70), (60, 1.2))
    found = [[change.index for change in find_changes(values[:nights])] for nights in range(61, 71)]
    assert found == [[], []] + [[60]] * 8


def test_the_same_step_counts_in_a_quiet_series_and_not_in_a_noisy_one():
    assert find_changes(stepped(quiet(65, 0.005), (60, 1.04)))
    assert not find_changes(stepped(quiet(65, 0.08), (60, 1.04)))


def test_a_shift_under_the_floor_is_left_alone_however_clear():
    assert not find_changes([10.0] * 50 + [10.15] * 50)


@pytest.mark.parametrize("nights", [1, 2, 3, 5])
def test_a_burst_that_is_over_is_not_a_change(nights):
    assert not find_changes(stepped(quiet(100), (60, 1.5), (60 + nights, 1 / 1.5)))


def test_a_level_that_lasted_and_ended_is_two_changes():
    changes = find_changes(stepped(quiet(500), (300, 1.1), (310, 1 / 1.1)))
    assert [(change.index, change.ratio > 1) for change in changes] == [(300, True), (310, False)]


@pytest.mark.parametrize("kind", NOISES)
def test_noise_alone_almost_never_raises_a_change(kind):
    series = [noise_of(kind, seed) for seed in range(20)]
    alarmed = [any(find_changes(values[:nights]) for nights in range(60, 100, 2)) for values in series]
    assert sum(alarmed) <= 2


@pytest.mark.parametrize("kind", NOISES)
def test_a_step_is_found_through_each_kind_of_noise(kind):
    found = [find_changes(stepped(noise_of(kind, seed)[:75], (70, 1.15))) for seed in range(20)]
    assert sum(any(abs(change.index - 70) <= 2 for change in changes) for changes in found) >= 18


def test_an_old_large_change_does_not_hide_a_new_small_one():
    changes = find_changes(stepped(quiet(65, 0.005), (50, 3.0), (60, 1.04)))
    assert [change.index for change in changes] == [50, 60]


@pytest.mark.parametrize(("per_night", "nights"), [(0.003, 40), (-0.003, 200), (0.0003, 500)])
def test_drift_is_one_change_of_its_whole_size(per_night, nights):
    slope = np.exp(per_night * np.maximum(np.arange(50 + nights) - 49, 0))
    (change,) = find_changes(quiet(50 + nights, 0.005) * slope)
    assert change.kind == "drift"
    assert change.index >= 50
    assert change.ratio == pytest.approx(slope[-1], rel=0.025)


def test_drift_is_noticed_before_it_reaches_four_percent():
    assert find_changes(quiet(62, 0.005) * 1.003 ** np.maximum(np.arange(62) - 49, 0))


def test_a_step_after_drift_is_a_change_of_its_own():
    slope = 1.003 ** np.clip(np.arange(120) - 49, 0, 40)
    drift, step = find_changes(stepped(quiet(120, 0.005) * slope, (100, 1.2)))
    assert (drift.kind, step.kind, step.index) == ("drift", "step", 100)


def test_every_change_in_five_years_is_found():
    rng = np.random.default_rng(1)
    steps = [(int(at), rng.choice([0.5, 0.9, 1.08, 1.5])) for at in np.cumsum(rng.integers(12, 80, 40))]
    changes = find_changes(stepped(quiet(steps[-1][0] + 20), *steps))
    assert [change.index for change in changes] == [index for index, _ in steps]
    assert [change.ratio for change in changes] == pytest.approx([ratio for _, ratio in steps], rel=0.02)


def test_evidence_grows_as_a_level_holds():
    values = stepped(quiet(100), (60, 1.1))
    evidence = [find_changes(values[:nights])[0].evidence for nights in (63, 66, 80)]
    assert evidence == sorted(set(evidence))


@pytest.mark.parametrize("values", [[], [1], [1, 2, 3], [5] * 200, [0] * 50, [np.nan] * 50, [None] * 50])
def test_short_constant_and_empty_series_have_no_changes(values):
    assert find_changes(values) == []


def test_missing_values_are_skipped_and_still_counted_in_the_index():
    values = [10, None, 10, 0, float("inf"), -1] * 10 + [float("nan")] + [20] * 10
    assert [(change.index, round(change.ratio, 6)) for change in find_changes(values)] == [(61, 2)]


def test_a_table_is_refused():
    with pytest.raises(ValueError, match="one series"):
        find_changes(np.ones((20, 2)))


@settings(deadline=None, max_examples=150)
@given(
    st.lists(
        st.tuples(st.floats() | st.floats(9, 11), st.integers(1, 20)).map(lambda run: [run[0]] * run[1]),
        max_size=15,
    )
)
def test_any_numbers_give_ordered_changes_at_usable_points(runs):
    values = np.array([value for run in runs for value in run], dtype=float)
    untouched = values.copy()
    with np.errstate(all="raise", under="ignore"):
        changes = find_changes(values)
    indices = [change.index for change in changes]
    assert indices == sorted(set(indices))
    assert all(0 < values[index] < np.inf for index in indices)
    assert all(0 < change.ratio < np.inf and change.ratio != 1 for change in changes)
    np.testing.assert_array_equal(values, untouched)


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.integers(0, 1000), st.sampled_from(NOISES), st.sampled_from([1e-6, 1e-3, 1e3, 1e9]))
def test_the_unit_makes_no_difference(seed, kind, unit):
    values = stepped(noise_of(kind, seed), (50, 1.25))
    usual, scaled = find_changes(values), find_changes(values * unit)
    assert [change.index for change in scaled] == [change.index for change in usual]
    assert [change.ratio for change in scaled] == pytest.approx([change.ratio for change in usual])


@settings(deadline=None, max_examples=60, derandomize=True)
@given(st.integers(0, 1000), st.integers(15, 150), st.integers(5, 100), st.floats(1.15, 50), st.booleans())
def test_a_plain_step_is_found_wherever_it_falls(seed, before, after, size, is_up):
    ratio = size if is_up else 1 / size
    changes = find_changes(stepped(quiet(before + after, 0.005, seed), (before, ratio)))
    assert [(change.index, change.ratio) for change in changes] == [(before, pytest.approx(ratio, rel=0.015))]
