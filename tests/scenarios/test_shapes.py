import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

from nightlap.engine.core.errors import UserError
from nightlap.engine.models.inputs import ranges
from nightlap.engine.models.prepare import prepare
from nightlap.engine.suite.loading import load_suite
from nightlap.engine.suite.workload import Range
from nightlap.probe.values import read_values
from support.models import dense
from support.probing import text_model

RANGED = 'model = "m.onnx"\ndims = { batch = { low = 2, high = 9 } }'


@pytest.fixture(autouse=True)
def few_sets(monkeypatch):
    monkeypatch.setattr(ranges, "MOST_SETS", 32)


def model(tmp_path, body):
    text_model(tmp_path / "m.onnx", f"g (float[batch, 4] x) => (float[batch, 4] y) {body}")


def test_any_stretch_of_sizes_covers_the_ranges_evenly():
    given = {"a": Range(low=8, high=128), "b": Range(low=32, high=96, step=32)}
    high, low, *drawn = [dict(sizes) for sizes in ranges.drawn_sizes(given, 500, seed=3)]
    assert (high, low) == ({"a": 128, "b": 96}, {"a": 8, "b": 32})
    assert {each["b"] for each in drawn} == {32, 64, 96}
    assert {each["a"] for each in drawn} == set(range(8, 129))
    assert all(abs(np.mean([each["a"] for each in drawn[at : at + 20]]) - 68) < 8 for at in range(480))


def test_the_calls_follow_a_seeded_sequence_that_is_part_of_the_build(tmp_path, suite):
    dense(tmp_path / "m.onnx")
    first, again, reseeded, narrower = (
        prepare(load_suite(suite(text)).workloads[0])
        for text in (RANGED, RANGED, f"{RANGED}\nseed = 1", RANGED.replace("2", "3"))
    )
    rows = [[len(read_values(path)["x"]) for path in each.timed_inputs] for each in (first, again, reseeded)]
    assert rows[0] == rows[1] != rows[2]
    assert set(rows[0]) == set(range(2, 10))
    assert first.inputs_sha256 == again.inputs_sha256 != narrower.inputs_sha256
    assert [len(read_values(each.inputs)["x"]) for each in first.data_sets] == rows[0][:5]


def test_a_ranged_workload_is_validated_and_timed(tmp_path, bench):
    dense(tmp_path / "m.onnx")
    found = bench(RANGED)
    assert (found["workload"], found["status"], found["dims"]) == ("w[batch=2..9]", "ok", {})
    assert (found["validation"]["data_sets"], found["rows_per_second"]) == (5, None)
    assert found["median_ms"] > 0
    assert not any("neighbours" in warning for warning in found["warnings"])


@pytest.mark.parametrize("size", [9, 2])
def test_an_export_that_runs_at_one_size_only_is_refused(tmp_path, bench, size):
    model(tmp_path, f"<int64[2] shape = {{{size}, 4}}> {{ y = Reshape(x, shape) }}")
    found = bench(RANGED)
    assert found["status"] == "invalid"
    assert ("but not with batch=2" if size == 9 else "batch = 9") in found["reason"]


def test_an_output_that_keeps_one_size_gets_a_warning(tmp_path, bench):
    model(tmp_path, "<int64[1] start = {0}, int64[1] end = {2}> { y = Slice(x, start, end) }")
    assert any("right at one size only" in each for each in bench(RANGED, command="validate")["warnings"])


def test_a_row_that_depends_on_its_neighbours_gets_a_warning(tmp_path, bench):
    model(tmp_path, "{ y = Softmax<axis = 0>(x) }")
    found = bench(RANGED, command="validate")
    assert found["status"] == "ok"
    assert any('"y" depends on its neighbours' in warning for warning in found["warnings"])


def test_dynamic_quantisation_is_allowed_for(tmp_path, bench):
    quantize_dynamic(dense(tmp_path / "float.onnx", width=64), tmp_path / "m.onnx", reduce_range=True)
    found = bench(RANGED, command="validate")
    assert (found["status"], found["validation"]["scenarios"]) == ("ok", ["shapes"])
    assert not any("neighbours" in warning for warning in found["warnings"])


@pytest.mark.parametrize(("moved", "warned"), [(0.048, False), (0.08, True)])
def test_a_quantised_row_may_have_its_rounding_error_both_alone_and_in_a_batch(
    tmp_path, bench, moved, warned
):
    # One rounding is allowed 0.04. The output grows by `moved` between 1 row and 9.
    model(
        tmp_path,
        f"""<float each = {{{moved / 8}}}, float one = {{1}}> {{
            q, scale, zero = DynamicQuantizeLinear(x)
            rounded = DequantizeLinear(q, scale, zero)
            size = Shape<end = 1>(x)
            rows = Cast<to = 1>(size)
            growth = Mul(rows, each)
            factor = Add(growth, one)
            y = Mul(rounded, factor)
        }}""",
    )
    found = bench(RANGED, command="validate")
    assert found["status"] == "ok"
    assert any("neighbours" in warning for warning in found["warnings"]) == warned


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("low = 9, high = 2", "dims.batch: high must be above low"),
        ("low = 2, hihg = 9", 'Did you mean "high"?'),
        ("low = 2, high = 9, step = 2", "steps of 2 from 2 miss 9"),
    ],
)
def test_a_bad_range_is_refused_with_the_suite(suite, table, message):
    with pytest.raises(UserError) as raised:
        load_suite(suite(f'model = "m.onnx"\ndims = {{ batch = {{ {table} }} }}'))
    assert message in str(raised.value)
