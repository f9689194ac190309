"""Checking one data set's outputs, so that a runtime is blamed for its own faults and for no others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...probe.values import Value, read_values
from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.validation import OutputCheck
from ..models.dtypes import is_float, type_name
from ..models.graph import outline
from ..models.inputs.signature import Input
from ..models.prepared import DataSet, ModelFile, ReadyBuild
from .opencv4 import as_onnx
from .outputs import Pairs, compare
from .references.audit import Audit, WrongNode, audit
from .references.evaluator import evaluated
from .references.expectation import Expectation
from .references.frozen import frozen
from .references.randomness import varying_outputs, why_random
from .references.rounding import int8_sensitivity, rounding_sensitivity
from .references.second_opinion import second_opinion, unoptimised_outputs
from .references.selection import ROUNDING_APART, computed, doubt
from .tolerances import OutputTolerance
from .traits import Precision, Traits

NODE_BY_NODE = "node by node"
# Rounding takes a quantised model this far, and so would a wrong node. Only an audit can tell which it was.
SUSPECT_REL_L2 = 0.05

Outputs = Mapping[str, Value]


@dataclass(frozen=True)
class OutputResult:
    """What one reference says of some of one data set's outputs."""

    data_set: DataSet
    expectation: Expectation
    checks: list[OutputCheck]
    wrong_node: WrongNode | None = None
    """Set if the outputs would have passed for rounding, but for this node."""

    @property
    def names(self) -> list[str]:
        return [check.name for check in self.checks]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def proves_nothing(self) -> bool:
        return self.expectation.reference == "none" or self.expectation.provisional


class Checker:
    """Checks a build on one data set. What it costs a run to find out is found out once, and if needed."""

    def __init__(
        self,
        ready: ReadyBuild,
        traits: Mapping[str, Traits],
        tolerances: Mapping[str, OutputTolerance],
        home: Home,
        run_id: str | None,
        data_set: DataSet,
    ) -> None:
        self.ready, self.data_set = ready, data_set
        self._traits, self._tolerances, self._home, self._run_id = traits, tolerances, home, run_id
        self._second_opinion = second_opinion(ready.prepared, ready.target)
        self._sensitivity: dict[Precision, dict[str, Pairs]] = {}

    def check(self, outputs: Outputs) -> list[OutputResult]:
        """Stored outputs judge those that they cover, and a reference the rest, unless they are random."""
        outputs, results, expected = as_onnx(self.ready, outputs), [], self.data_set.expected
        stored = Expectation(read_values(expected) if expected else {}, "stored")
        # A seeded random operator may well give what was stored.
        suspects = {
            name
            for name, traits in self._traits.items()
            if traits.random and not (name in stored.values and self._check(name, outputs, stored).passed)
        }
        random = varying_outputs(self._second_opinion, self.data_set, suspects)
        if names := [name for name in self._traits if name in stored.values and name not in random]:
            results.append(self._audited(self._against(stored, outputs, names), outputs))
        if names := [name for name in self._traits if name not in stored.values and name not in random]:
            result = self._against_reference(outputs, names)
            results.append(self._against_unoptimised(result, outputs) or result)
        if random:
            why = why_random(self._second_opinion, self.data_set, random)
            results.append(self._against(Expectation({}, "none", why), outputs, sorted(random)))
        return results

    def would_pass(self, result: OutputResult, outputs: Outputs) -> bool:
        """Whether other outputs would have passed where these were checked."""
        return self._against(result.expectation, as_onnx(self.ready, outputs), result.names).passed

    @cached_property
    def unoptimised(self) -> Outputs | None:
        """The target's own outputs with graph optimisation off, if it can give them."""
        try:
            return unoptimised_outputs(self.ready, self.data_set, self.ready.prepared.workload.chunk_rows)
        except NotMeasured:
            return None

    @cached_property
    def audit(self) -> Audit | None:
        return audit(self.ready, self.data_set, optimise=True)

    def _against_reference(self, outputs: Outputs, names: list[str]) -> OutputResult:
        prepared, data_set = self.ready.prepared, self.data_set
        if self.ready.target.runtime == "reference" and not prepared.model.oracle:
            return self._against(self._onnxruntimes(), outputs, names)
        expectation = computed(self._second_opinion, data_set, self._home, self._run_id)
        result = self._audited(self._against_any_width(expectation, outputs, names), outputs)
        if result.passed or expectation.reference != "onnx.reference" or self._faulty_node:
            return result
        why = doubt(self._second_opinion, data_set)
        if why in (None, ROUNDING_APART) and self._right_node_by_node(result, outputs):
            return replace(result, checks=[_passed_node_by_node(check) for check in result.checks])
        if why:
            kept = frozen(self._second_opinion, data_set, self._home, why, self._run_id)
            return self._against(kept, outputs, names)
        return result

    def _against_any_width(
        self, expectation: Expectation, outputs: Outputs, names: list[str]
    ) -> OutputResult:
        """ONNX lets a runtime keep 16-bit values in float32 between nodes, which spares it their overflow."""
        if expectation.reference != "onnx.reference" or not any(self._traits[name].half for name in names):
            return self._against(expectation, outputs, names)
        results = [self._strictly_against(expectation, outputs, names)]
        if (
            not results[0].passed
            and (wide := evaluated(self.ready.prepared, self.data_set, widened=True)).values
        ):
            results.append(self._strictly_against(wide, outputs, names))
        if results[-1].passed:
            return results[-1]
        results = [self._allowing_for_rounding(result, outputs) for result in results]
        return next((result for result in results if result.passed), results[0])

    def _against_unoptimised(self, result: OutputResult, outputs: Outputs) -> OutputResult | None:
        """The failure, if one release gives two answers. That needs no reference, and overrules any."""
        settled = result.expectation.reference == "numpy" or any(
            check.tolerance == NODE_BY_NODE for check in result.checks
        )
        if settled or not result.passed or self.ready.target.runtime != "onnxruntime" or not self.unoptimised:
            return None
        if result.expectation.values and self.would_pass(result, self.unoptimised):
            return None
        own = self._against(Expectation(self.unoptimised, "onnxruntime", own=True), outputs, result.names)
        return None if own.passed else own

    def _onnxruntimes(self) -> Expectation:
        """The evaluator can't be its own reference."""
        try:
            return Expectation(unoptimised_outputs(self._second_opinion, self.data_set), "onnxruntime")
        except NotMeasured as error:
            return Expectation({}, "none", f"Only onnxruntime can judge the evaluator, and: {error.reason}")

    def _against(self, expectation: Expectation, outputs: Outputs, names: Sequence[str]) -> OutputResult:
        return self._allowing_for_rounding(self._strictly_against(expectation, outputs, names), outputs)

    def _strictly_against(
        self, expectation: Expectation, outputs: Outputs, names: Sequence[str]
    ) -> OutputResult:
        return OutputResult(self.data_set, expectation, [self._check(n, outputs, expectation) for n in names])

    def _check(self, name: str, outputs: Outputs, expectation: Expectation, pairs: Pairs = ()) -> OutputCheck:
        if name not in outputs:
            return OutputCheck(name=name, passed=False, problem="is missing")
        if name not in expectation.values:
            return check_declared(self.ready.prepared.model, name, outputs[name])
        return compare(name, outputs[name], expectation.values[name], self._tolerances[name], pairs)

    def _allowing_for_rounding(self, result: OutputResult, outputs: Outputs) -> OutputResult:
        """Widen each fitted limit that was missed, as far as rounding is seen to move that output."""
        checks = []
        for check in result.checks:
            name, tolerance = check.name, self._tolerances[check.name]
            if not check.passed and check.max_abs_error is not None and tolerance.fitted:
                pairs = [*self._nudged(name, outputs[name])]
                pairs += self._rounded_to_int8.get(name, ()) if tolerance.peak_share else ()
                wider = self._check(name, outputs, result.expectation, pairs)
                check = wider.model_copy(update={"widened_from": check.tolerance}) if wider.passed else check
            checks.append(check)
        return replace(result, checks=checks)

    def _audited(self, result: OutputResult, outputs: Outputs) -> OutputResult:
        """Rounding is no excuse for a large error where a node is plainly wrong."""
        suspects = [
            check.name
            for check in result.checks
            if check.passed
            and self._tolerances[check.name].fitted
            and (check.widened_from or (self._traits[check.name].roundings and _is_large(check)))
        ]
        if not suspects or not (node := self._faulty_node):
            return result
        checks = [
            _failed_at(self._check(check.name, outputs, result.expectation), node)
            if check.name in suspects
            else check
            for check in result.checks
        ]
        return replace(result, checks=checks, wrong_node=node)

    def _right_node_by_node(self, result: OutputResult, outputs: Outputs) -> bool:
        """True if the target gives the same outputs with its inner values on show, and each node is right."""
        failed = [check.name for check in result.checks if not check.passed]
        if not all(name in outputs and self._tolerances[name].fitted for name in failed):
            return False
        if not self.audit or self.audit.wrong:
            return False
        shown = Expectation(self.audit.values, "onnx.reference")
        return all(name in shown.values and self._check(name, outputs, shown).passed for name in failed)

    @property
    def _faulty_node(self) -> WrongNode | None:
        return next((node for node in self.audit.wrong if node.gross), None) if self.audit else None

    def _nudged(self, name: str, value: Value) -> Pairs:
        # A quantised model's label flips at a tie that is only as near as 8 bits can tell.
        label = self._traits[name].requantised and isinstance(value, np.ndarray) and not is_float(value.dtype)
        precision = "bfloat16" if label else self._tolerances[name].precision
        if precision not in self._sensitivity:
            self._sensitivity[precision] = rounding_sensitivity(
                self._second_opinion, self.data_set, precision
            )
        return self._sensitivity[precision].get(name, ())

    @cached_property
    def _rounded_to_int8(self) -> dict[str, Pairs]:
        return int8_sensitivity(self._second_opinion, self.data_set)


def check_declared(model: ModelFile, name: str, value: Value) -> OutputCheck:
    output = next(output for output in outline(model).graph.output if output.name == name)
    problem = None
    if output.type.tensor_type.elem_type and isinstance(value, np.ndarray):
        declared = Input.declared(output)
        if type_name(value.dtype) != type_name(declared.dtype):
            problem = f"has the type {type_name(value.dtype)}, not {type_name(declared.dtype)}"
        # Exporters leave stale sizes on outputs, and runtimes let them; a rank is seldom stale.
        elif declared.dims and value.ndim != len(declared.dims):
            problem = f"has the shape {list(value.shape)}, not {declared.spell_dims()}"
    return OutputCheck(name=name, passed=not problem, tolerance="type and rank", problem=problem)


def _is_large(check: OutputCheck) -> bool:
    return (check.rel_l2_error or 0) > SUSPECT_REL_L2


def _failed_at(check: OutputCheck, node: WrongNode) -> OutputCheck:
    problem = check.problem or (
        f"has a relative L2 error of {check.rel_l2_error:.3g}, which is within its limit "
        f'({check.tolerance}) but isn\'t rounding: the {node.op_type} node "{node.name}" is wrong'
    )
    return check.model_copy(update={"passed": False, "problem": problem})


def _passed_node_by_node(check: OutputCheck) -> OutputCheck:
    forgiven = {"passed": True, "problem": None, "tolerance": NODE_BY_NODE, "widened_from": check.tolerance}
    return check if check.passed else check.model_copy(update=forgiven)
