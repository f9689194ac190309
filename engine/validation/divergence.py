"""Finding where a mismatch begins."""

from contextlib import suppress

from ..core.errors import NotMeasured
from ..core.records.validation import Divergence
from ..models.graph import outline
from ..runtimes.probes import shared_probe
from .judge import Judge, OutputResult
from .references.audit import audit, node_name


def locate(judge: Judge, result: OutputResult) -> tuple[Divergence | None, str]:
    """The cause of a failed result, and a sentence that says it."""
    if _right_unoptimised(judge, result):
        return Divergence(
            optimisation=True
        ), "Graph optimisation causes it: with that off, the outputs are right."
    audited = audit(judge.ready, result.data_set, optimise=False)
    audited = audited or audit(judge.ready, result.data_set, optimise=True)
    if audited and (node := audited.first_wrong):
        return (
            Divergence(node=node.name, op_type=node.op_type),
            f'The first node that diverges is "{node.name}" ({node.op_type}).',
        )
    if audited and judge.agrees(result, audited.values):
        # OpenCV 5 can't be told not to fuse, but it fuses no node whose value is asked for.
        return Divergence(
            optimisation=True
        ), "Graph optimisation causes it: with every node kept apart, the outputs are right."
    failed = next(check.name for check in result.checks if not check.passed)
    maker = next((n for n in outline(judge.ready.prepared.model).graph.node if failed in n.output), None)
    if maker is None:
        return None, "No node makes that output."
    where = f'The difference shows at "{node_name(maker)}" ({maker.op_type}), which makes the output'
    if not audited or failed not in audited.values:
        sentence = f"{where}; the nodes before it can't be checked on this runtime."
    elif result.expectation.reference in ("stored", "frozen"):
        kept = result.expectation.reference
        sentence = f"{where}, but every node agrees with onnx.reference: check the {kept} output."
    else:
        sentence = f"{where}, though no node is wrong by itself."
    return Divergence(node=node_name(maker), op_type=maker.op_type), sentence


def _right_unoptimised(judge: Judge, result: OutputResult) -> bool:
    ready, workload = judge.ready, judge.ready.prepared.workload
    with suppress(NotMeasured):
        with shared_probe(ready.environment, workload.timing.timeout_seconds) as probe:
            probe.load(ready.prepared.model.path, ready.target, optimise=False)
            outputs = probe.run(result.data_set.inputs, workload.chunk_rows)
        return judge.agrees(result, outputs)
    return False
