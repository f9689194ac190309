"""Finding where a mismatch begins."""

from contextlib import suppress

from ..errors import NotMeasured
from ..models.graph import outline
from ..models.references.audit import audit, node_name
from ..records.validation import Divergence
from ..shared_probes import shared_probe
from .judging import Judge, Ruling


def locate(judge: Judge, ruling: Ruling) -> tuple[Divergence | None, str]:
    """The cause of a failed ruling, and a sentence that says it."""
    if _right_unoptimised(judge, ruling):
        return Divergence(
            optimisation=True
        ), "Graph optimisation causes it: with that off, the outputs are right."
    audited = audit(judge.ready, ruling.data_set, optimise=False)
    audited = audited or audit(judge.ready, ruling.data_set, optimise=True)
    if audited and (node := audited.first_wrong):
        return (
            Divergence(node=node.name, op_type=node.op_type),
            f'The first node that diverges is "{node.name}" ({node.op_type}).',
        )
    if audited and judge.agrees(ruling, audited.values):
        # OpenCV 5 can't be told not to fuse, but it fuses no node whose value is asked for.
        return Divergence(
            optimisation=True
        ), "Graph optimisation causes it: with every node kept apart, the outputs are right."
    failed = next(check.name for check in ruling.checks if not check.passed)
    maker = next((n for n in outline(judge.ready.prepared.model).graph.node if failed in n.output), None)
    if maker is None:
        return None, "No node makes that output."
    where = f'The difference shows at "{node_name(maker)}" ({maker.op_type}), which makes the output'
    if not audited or failed not in audited.values:
        sentence = f"{where}; the nodes before it can't be checked on this runtime."
    elif ruling.expectation.reference in ("stored", "frozen"):
        kept = ruling.expectation.reference
        sentence = f"{where}, but every node agrees with onnx.reference: check the {kept} output."
    else:
        sentence = f"{where}, though no node is wrong by itself."
    return Divergence(node=node_name(maker), op_type=maker.op_type), sentence


def _right_unoptimised(judge: Judge, ruling: Ruling) -> bool:
    ready, workload = judge.ready, judge.ready.prepared.workload
    with suppress(NotMeasured):
        with shared_probe(ready.environment, workload.timing.timeout_seconds) as probe:
            probe.load(ready.prepared.model.path, ready.target, optimise=False)
            outputs = probe.run(ruling.data_set.inputs, workload.chunk_rows)
        return judge.agrees(ruling, outputs)
    return False
