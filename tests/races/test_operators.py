import pytest

from nightlap.engine.core.records.timing import OperatorTime
from nightlap.engine.stats.operators import leading_changes, operator_changes


def profile(scale=1.0, **nodes):
    """Nodes are named Type_number."""
    return [
        OperatorTime(name=name, op_type=name.split("_")[0], time_ms=ms * scale) for name, ms in nodes.items()
    ]


def deltas(changes):
    return [(change.op_type, round(change.delta_ms, 6)) for change in changes]


def test_a_slow_profiling_process_doesnt_shift_the_blame_to_the_biggest_operator():
    old, new = profile(Conv_0=9, Relu_0=1), profile(1.2, Conv_0=9, Relu_0=1.3)
    assert deltas(operator_changes([old], [new], 10, 10.3)) == [("Relu", 0.3), ("Conv", 0)]


def test_a_slightly_odd_profile_among_three_is_outvoted_and_one_that_contradicts_them_is_not():
    usual, slower = profile(Conv_0=9, Relu_0=1), profile(Conv_0=10, Relu_0=1)
    odd, contrary = profile(Conv_0=10, Relu_0=1.3), profile(Conv_0=9, Relu_0=5)
    assert deltas(operator_changes([usual] * 3, [slower, odd, slower], 10, 11)) == [("Conv", 1), ("Relu", 0)]
    assert operator_changes([usual] * 3, [slower, contrary, slower], 10, 11) == []


def test_builds_are_lined_up_by_type_when_fusion_renames_nodes():
    old, new = profile(Conv_fused=4, Gelu_0=1), profile(Conv_0=4, Erf_0=2, Mul_0=1)
    changes = operator_changes([old], [new], 5, 7)
    assert deltas(changes) == [("Erf", 2), ("Mul", 1), ("Conv", 0), ("Gelu", -1)]
    assert changes[-1].nodes == ["Gelu_0"]


def test_the_nodes_that_changed_most_are_named_first():
    old, new = profile(Conv_0=5, Conv_1=1, Conv_2=1), profile(Conv_0=5, Conv_1=2, Conv_2=4)
    assert operator_changes([old], [new], 7, 11)[0].nodes == ["Conv_2", "Conv_1"]


@pytest.mark.parametrize("blank", [[[]], [profile(Relu_0=0)]])
def test_no_operator_is_named_when_one_side_has_no_profile(blank):
    assert operator_changes([profile(Relu_0=1)], blank, 1, 2) == []


def test_a_speed_up_leads_with_the_operator_that_gained_and_drops_slight_changes():
    old, new = profile(Erf_0=5, Add_0=1, Mul_0=1), profile(Erf_0=1, Add_0=1.5, Mul_0=1.01)
    leading = leading_changes(operator_changes([old], [new], 7, 3.51))
    assert [change.op_type for change in leading] == ["Erf", "Add"]
