"""Which nodes move a model's outputs most when they lose precision."""

import heapq
import math
from collections.abc import Iterator
from dataclasses import replace

from ...core.errors import NotMeasured
from ...models.prepared import ReadyBuild
from ...validation.answers.distances import Drift
from ...validation.answers.outputs import model_outputs
from ...validation.answers.running import running
from ..search import Search
from .variants import Form, Variants

_EXAMPLES = 32


def most_sensitive(search: Search, variants: Variants, form: Form, start: ReadyBuild) -> Iterator[str]:
    """The form's nodes, the most harmful first. Each is only found when it is asked for.

    A group's harm is the outputs' squared error when it alone is converted. Such errors about add up, so
    halving the most harmful group each time finds the first few nodes without trying each.
    """
    nodes, limits = variants.nodes(form), start.prepared.workload.answers
    batches = list(variants.sample(_EXAMPLES))
    with running(start) as run:
        expected = [run(batch) for batch in batches]

    def harm(group: list[str]) -> float:
        search.step(f"finding the nodes that {form.variant} harms: trying {len(group)} of {len(nodes)}")
        drifts = [Drift(output, output) for output in model_outputs(start.prepared, limits.outputs)]
        alone = replace(form, float_nodes=tuple(name for name in nodes if name not in group))
        try:
            with running(
                replace(start, prepared=variants.make(alone, variants.scratch / "trial.onnx"))
            ) as run:
                for batch, before in zip(batches, expected, strict=True):
                    after = run(batch)
                    for drift in drifts:
                        old = before.get(drift.output.name)
                        drift.add(batch, old, after.get(drift.output.name), old)
        except NotMeasured:
            return math.inf
        changes = [drift.result(limits, generated=False)[0] for drift in drifts]
        return sum(math.inf if c.not_finite else (c.rel_l2 or 0) ** 2 or c.flipped or 0 for c in changes)

    groups = [(0.0, nodes)]
    while groups:
        _, group = heapq.heappop(groups)
        if len(group) == 1:
            yield group[0]
            continue
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            heapq.heappush(groups, (-harm(half), half))
