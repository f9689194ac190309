"""Judging one data set's outputs, so that a runtime is blamed only for its own faults."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ...probe.values import Value, read_values
from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.validation import OutputCheck
from ..models.dtypes import type_name
from ..models.graph import outline
from ..models.inputs.signature import Input
from ..models.prepared import DataSet, ModelFile, ReadyBuild
from ..runtimes.unoptimised import unoptimised_reference
from .opencv4 import as_onnx
from .outputs import compare
from .references.audit import audit
from .references.evaluator import evaluated
from .references.expectation import Expectation
from .references.frozen import frozen
from .references.rounding import rounding_sensitivity
from .references.trusted import ROUNDING_APART, computed, doubt, varying_outputs
from .tolerances import OutputTolerance, coarsest
from .traits import Traits

AMPLIFIED = (
    "The outputs are outside their tolerance, but every node is right given its inputs: "
    "the model amplifies rounding."
)


@dataclass(frozen=True)
class OutputResult:
    """What one reference says of some of one data set's outputs."""

    data_set: DataSet
    expectation: Expectation
    checks: list[OutputCheck]
    warnings: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def proves_nothing(self) -> bool:
        return self.expectation.reference == "none" or self.expectation.provisional


@dataclass(frozen=True)
class Judge:
    ready: ReadyBuild
    home: Home
    run_id: str | None
    traits: Mapping[str, Traits]
    tolerances: Mapping[str, OutputTolerance]

    def rule(self, data_set: DataSet, outputs: Mapping[str, Value]) -> list[OutputResult]:
        """Stored outputs judge those that they cover, and a reference the rest, unless they are random."""
        prepared, outputs, results = self.ready.prepared, as_onnx(self.ready, outputs), []
        stored = Expectation(read_values(data_set.expected) if data_set.expected else {}, "stored")
        # A seeded random operator may well give what was stored.
        suspects = {
            name
            for name, traits in self.traits.items()
            if traits.random and not (name in stored.values and self._check(name, outputs, stored).passed)
        }
        random = varying_outputs(prepared, data_set, suspects)
        if names := [name for name in self.traits if name in stored.values and name not in random]:
            results.append(self._against(stored, data_set, outputs, names))
        if names := [name for name in self.traits if name not in stored.values and name not in random]:
            results.append(self._against_reference(data_set, outputs, names))
        if random:
            why = f'The model is random: output "{min(random)}" changes from run to run.'
            results.append(self._against(Expectation({}, "none", why), data_set, outputs, sorted(random)))
        return results

    def agrees(self, result: OutputResult, outputs: Mapping[str, Value]) -> bool:
        """Whether other outputs would have passed where these were judged."""
        names = [check.name for check in result.checks]
        return self._against(result.expectation, result.data_set, as_onnx(self.ready, outputs), names).passed

    def _against_reference(
        self, data_set: DataSet, outputs: Mapping[str, Value], names: list[str]
    ) -> OutputResult:
        prepared = self.ready.prepared
        if self.ready.target.runtime == "reference" and not prepared.model.oracle:
            return self._against_onnxruntime(data_set, outputs, names)
        result = self._against(computed(prepared, data_set, self.home, self.run_id), data_set, outputs, names)
        if result.passed or result.expectation.reference != "onnx.reference":
            return result
        if any(self.traits[name].half for name in names):
            # ONNX lets a runtime keep 16-bit values wider between nodes, which also spares it their overflow.
            widened = evaluated(prepared, data_set, widened=True)
            if widened.values and (second := self._against(widened, data_set, outputs, names)).passed:
                return second
        why = doubt(prepared, data_set)
        if why in (None, ROUNDING_APART) and self._only_rounding(result, outputs):
            checks = [
                check
                if check.passed
                else check.model_copy(update={"passed": True, "problem": None, "tolerance": "node by node"})
                for check in result.checks
            ]
            return replace(result, checks=checks, warnings=[AMPLIFIED])
        if why:
            return self._against(
                frozen(prepared, data_set, self.home, why, self.run_id), data_set, outputs, names
            )
        return result

    def _against_onnxruntime(
        self, data_set: DataSet, outputs: Mapping[str, Value], names: list[str]
    ) -> OutputResult:
        """The evaluator can't be its own judge."""
        prepared = self.ready.prepared
        try:
            with unoptimised_reference(prepared.model.path, prepared.workload) as probe:
                expectation = Expectation(probe.run(data_set.inputs), "onnxruntime")
        except NotMeasured as error:
            expectation = Expectation(
                {}, "none", f"Only onnxruntime can judge the evaluator, and: {error.reason}"
            )
        return self._against(expectation, data_set, outputs, names)

    def _against(
        self, expectation: Expectation, data_set: DataSet, outputs: Mapping[str, Value], names: list[str]
    ) -> OutputResult:
        checks = {name: self._check(name, outputs, expectation) for name in names}
        near = [name for name in names if not checks[name].passed and self._may_be_rounding(checks[name])]
        if near:
            precisions = (
                "bfloat16" if self.traits[name].requantised else self.tolerances[name].precision
                for name in near
            )
            pairs = rounding_sensitivity(self.ready.prepared, data_set, coarsest(*precisions))
            for name in pairs.keys() & near:
                second = compare(
                    name, outputs[name], expectation.values[name], self.tolerances[name], pairs[name]
                )
                checks[name] = second if second.passed else checks[name]
        return OutputResult(data_set, expectation, list(checks.values()))

    def _check(self, name: str, outputs: Mapping[str, Value], expectation: Expectation) -> OutputCheck:
        if name not in outputs:
            return OutputCheck(name=name, passed=False, problem="is missing")
        if name not in expectation.values:
            return check_declared(self.ready.prepared.model, name, outputs[name])
        return compare(name, outputs[name], expectation.values[name], self.tolerances[name])

    def _may_be_rounding(self, check: OutputCheck) -> bool:
        return check.max_abs_error is not None and self.tolerances[check.name].fitted

    def _only_rounding(self, result: OutputResult, outputs: Mapping[str, Value]) -> bool:
        """True if the target gives the same outputs with its inner values on show, and each node is right."""
        failed = [check.name for check in result.checks if not check.passed]
        if not all(name in outputs and self.tolerances[name].fitted for name in failed):
            return False
        audited = audit(self.ready, result.data_set, optimise=True)
        if not audited or audited.first_wrong:
            return False
        shown = Expectation(audited.values, "onnx.reference")
        return all(name in audited.values and self._check(name, outputs, shown).passed for name in failed)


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
