import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from nightlap.engine.validation.outputs import compare
from nightlap.engine.validation.tolerances import OutputTolerance
from support.judging import normal

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=4)
FULL_SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=4)
FLOATS = st.sampled_from([np.float16, np.float32, np.float64])
INTEGERS = st.sampled_from([np.int8, np.uint8, np.int32, np.int64, np.uint64])
ANY_ARRAY = arrays.arrays(FLOATS | INTEGERS | st.sampled_from([bool, np.complex64, "U3"]), SHAPES)
ORDINARY = arrays.arrays(np.float32, FULL_SHAPES, elements=st.floats(-1e4, 1e4, width=32))


def check(actual, expected, rounding=(), **tolerance):
    return compare("y", actual, expected, OutputTolerance(**tolerance), rounding)


def changed(array, data, change):
    copy, index = array.copy(), data.draw(st.integers(0, array.size - 1))
    copy.flat[index] = change(array.flat[index])
    return copy


@given(ANY_ARRAY, st.sampled_from([None, 0.0, 0.1]))
def test_any_array_equals_itself_with_no_error(array, limit):
    result = check(array.copy(), array, rel_l2=limit)
    assert result.passed
    assert not any((result.max_abs_error, result.max_rel_error, result.rel_l2_error))


@given(st.data(), FLOATS, SHAPES)
def test_errors_are_never_negative_or_nan_and_the_arrays_are_left_alone(data, dtype, shape):
    actual, expected = (data.draw(arrays.arrays(dtype, shape)) for _ in range(2))
    before = actual.tobytes(), expected.tobytes()
    result = check(actual, expected)
    assert all(error >= 0 for error in (result.max_abs_error, result.max_rel_error, result.rel_l2_error))
    assert result.passed == (result.problem is None)
    assert (actual.tobytes(), expected.tobytes()) == before


@given(ORDINARY, st.data(), st.sampled_from([np.nan, np.inf, -np.inf]))
def test_one_nan_or_infinity_on_either_side_fails_whatever_the_tolerance(array, data, special):
    spoilt = changed(array, data, lambda _: special)
    assert not check(spoilt, array, atol=1e30).passed
    assert not check(array, spoilt, rel_l2=1e30).passed


@given(arrays.arrays(INTEGERS, FULL_SHAPES), st.data())
def test_one_integer_that_is_off_by_one_fails_however_large_it_is(array, data):
    assert not check(changed(array, data, lambda value: value ^ 1), array, rtol=0.5, atol=5).passed


@given(ORDINARY, st.data())
def test_one_float_that_is_off_by_a_hundredth_of_the_largest_fails(array, data):
    assume(np.abs(array).max() > 1e-30)
    assert not check(changed(array, data, lambda value: value + np.abs(array).max() / 100), array).passed


@given(ORDINARY)
def test_an_error_in_the_last_place_passes(array):
    assume(np.abs(array).max() > 1e-30)
    assert check(np.nextafter(array, np.float32(np.inf)), array).passed


@given(ANY_ARRAY)
def test_a_shape_that_would_broadcast_fails(array):
    assert "has the shape" in check(array[None], array).problem


def test_another_type_fails():
    assert check(np.ones(2, np.float32), np.ones(2, np.int64)).problem == "has the type float32, not int64"


def test_the_errors_and_the_worst_element_are_reported():
    result = check(np.array([[3.0, -3.0]]), np.array([[3.0, -4.0]]))
    assert (result.max_abs_error, result.max_rel_error, result.rel_l2_error) == pytest.approx((1, 0.25, 0.2))
    assert "differs in 1 of 2 values; at [0, 1] it is -3.0, not -4.0" in result.problem


@pytest.mark.parametrize(
    ("dtype", "right", "wrong"),
    [
        (np.float64, 1e-8, 1e-5),
        (np.float32, 1e-4, 1e-2),
        (np.float16, 4e-3, 0.1),
        (ml_dtypes.bfloat16, 0.02, 0.3),
    ],
)
def test_the_tolerance_fits_the_type(dtype, right, wrong):
    expected = normal(500, dtype=np.float64)
    assert check((expected * (1 + right)).astype(dtype), expected.astype(dtype)).passed
    assert not check((expected * (1 + wrong)).astype(dtype), expected.astype(dtype)).passed


def test_tiny_outputs_are_not_passed_for_being_tiny():
    assert not check(normal(50, seed=1) * 1e-9, normal(50) * 1e-9).passed


def test_the_huge_values_of_a_mask_hide_no_error_in_the_others():
    expected = np.where(np.arange(1000) < 950, np.float32(-1e9), normal(1000))
    actual = expected.copy()
    actual[-1] += 0.05
    assert not check(actual, expected).passed


def test_a_relative_l2_limit_judges_the_whole_tensor():
    expected, noise = normal(2000), normal(2000, seed=1)
    assert check(expected + 0.05 * noise, expected, rel_l2=0.1).passed
    assert "over the limit of 0.1" in check(expected + 0.2 * noise, expected, rel_l2=0.1).problem


def test_a_zero_point_doesnt_swell_the_limit_of_quantised_levels():
    expected = (200 + 10 * normal(500)).astype(np.uint8)
    assert check(expected + (np.arange(500) % 9 == 0), expected, rel_l2=0.1, requantised=True).passed
    assert not check(expected[::-1], expected, rel_l2=0.1, requantised=True).passed


def test_measured_rounding_forgives_only_the_elements_that_it_moved_and_only_that_far():
    expected, moved = np.array([0, 1, 2]), np.array([0, 7, 2])
    assert check(moved, expected, [(expected, moved)]).passed
    assert not check(np.array([0, 8, 2]), expected, [(expected, moved)]).passed
    floats = np.ones(2), np.array([1, 1.01])
    assert check(np.array([1, 0.98]), floats[0], [floats]).passed
    assert not check(np.array([0.98, 1]), floats[0], [floats]).passed


def test_strings_sequences_maps_and_absent_values_are_compared():
    one, text = np.ones(1), np.array(["a", "b"], object)
    assert check(text.astype(str), text).passed
    assert 'it is "b", not "a"' in check(text[::-1], text).problem
    assert check([one], [one, one]).problem == "has 1 items, not 2"
    assert check([one, 2 * one], [one, one]).problem.startswith("item 1 differs")
    assert check([{"b": 0.25, "a": 0.75}], [{"a": np.float32(0.75), "b": np.float32(0.25)}]).passed
    assert not check([{"a": 0.25, "b": 0.75}], [{"a": 0.75, "b": 0.25}]).passed
    assert check(None, None).passed
    assert check(one, None).problem == "is a tensor, not absent"


def test_an_outputs_own_tolerance_holds_for_integers_and_no_fitted_one_joins_it():
    expected = np.array([5, 100_000])
    assert check(expected + 1, expected, atol=1, integers=True).passed
    assert not check(expected + np.array([0, 2]), expected, atol=1, integers=True).passed
