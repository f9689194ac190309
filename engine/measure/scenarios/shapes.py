"""`shapes`: what can only be checked once a workload's dims vary. Its metric is the ordinary latency."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from ....probe.values import Value, read_values
from ...core.errors import NotMeasured
from ...models.prepared import Prepared
from ...runtimes.probes import Probe
from ...suite.settings import LARGEST_REL_L2
from .scenario import Scenario

if TYPE_CHECKING:
    from onnx import GraphProto

_BATCH = r"batch|^(n|b|bs|rows)$|:0$"


class Shapes(Scenario[Literal[True]]):
    Settings = Literal[True]

    @classmethod
    def suits(cls, prepared: Prepared) -> bool:
        return bool(prepared.workload.ranges)

    def validate(self, probe: Probe) -> None:
        # This imports onnx, which loading a suite needn't wait for.
        from ...models.graph import outline

        prepared = self.ready.prepared
        graph = outline(prepared.model).graph
        outputs = [probe.run(each.inputs, self.workload.chunk_rows) for each in prepared.data_sets]
        self._check_outputs_follow(graph, outputs)
        # A model that takes no lone row has been validated at the sizes that it was asked to take.
        with suppress(NotMeasured):
            self._check_rows(probe, graph, read_values(prepared.data_sets[0].inputs), outputs[0])

    def _check_outputs_follow(self, graph: "GraphProto", outputs: Sequence[Mapping[str, Value]]) -> None:
        """A size that tracing froze gives no error, and every runtime agrees on the wrong answer."""
        for output in graph.output:
            for axis, dim in enumerate(output.type.tensor_type.shape.dim):
                sizes = {np.shape(each[output.name])[axis : axis + 1] for each in outputs}
                if dim.dim_param in self.workload.ranges and len(sizes) == 1 and (size := sizes.pop()):
                    self.warnings.append(
                        f'Output "{output.name}" is declared to follow "{dim.dim_param}", but that axis is '
                        f"{size[0]} at every size. The export may be right at one size only."
                    )

    def _check_rows(
        self, probe: Probe, graph: "GraphProto", inputs: Mapping[str, Value], together: Mapping[str, Value]
    ) -> None:
        from ...models.graph import fed_inputs, outline
        from ...models.inputs.signature import Input
        from ...models.value_cache import keep_values
        from ...validation.outputs import compare
        from ...validation.tolerances import output_tolerances
        from ...validation.traits import output_traits

        prepared, specs = self.ready.prepared, [Input.declared(value) for value in fed_inputs(graph)]
        batched = [
            s.name for s in specs if s.is_tensor and s.dims and re.search(_BATCH, str(s.dims[0]), re.I)
        ]
        if len(lengths := {len(inputs[name]) for name in batched}) != 1 or (rows := lengths.pop()) < 2:
            return
        traits = output_traits(outline(prepared.model))
        # These give a quantised model an error budget, as its scale comes from the whole batch.
        tolerances = output_tolerances(prepared, self.ready.target, traits)
        for name, tolerance in tolerances.items():
            if tolerance.fitted and tolerance.rel_l2:
                # The two runs round on different scales, so each has that error, and errors add as squares.
                both = min(LARGEST_REL_L2, math.sqrt(2) * tolerance.rel_l2)
                tolerances[name] = replace(tolerance, rel_l2=both)
        for row in (0, rows - 1):
            alone = probe.run(
                keep_values({**inputs, **{name: inputs[name][row : row + 1] for name in batched}})
            )
            for name, value in together.items():
                by_row = isinstance(value, np.ndarray) and value.shape[:1] == (rows,)
                if not by_row or alone[name].shape != (1, *value.shape[1:]) or traits[name].random:
                    continue
                if not compare(name, value[row : row + 1], alone[name], tolerances[name]).passed:
                    self.warnings.append(
                        f'A row\'s "{name}" depends on its neighbours: it differs alone and in a batch of '
                        f"{rows}. Look for an operator that works across the first axis."
                    )
                    return
