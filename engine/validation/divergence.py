"""Finding where a mismatch begins."""

from ..core.records.validation import Divergence
from ..models.graph import outline
from .checker import Checker, OutputResult
from .references.audit import audit, node_name

BY_OPTIMISATION = Divergence(optimisation=True)
_FAITHFUL = "Every node agrees with onnx.reference, so the runtime is right"
_ADVICE = {
    "stored": f"{_FAITHFUL}, and the stored output came from another model or other inputs. If the model "
    "changed,  nightlap compare OLD.onnx NEW.onnx  says where and how much; if not, check the stored output.",
    "frozen": f"{_FAITHFUL}: check the frozen output.",
}


def locate(checker: Checker, result: OutputResult) -> tuple[Divergence | None, str]:
    """The cause of a failed result, and a sentence that says it."""
    if result.expectation.own:
        return (
            BY_OPTIMISATION,
            "Graph optimisation causes it. Store the expected outputs to learn which is right.",
        )
    if not result.wrong_node and checker.unoptimised and checker.would_pass(result, checker.unoptimised):
        return BY_OPTIMISATION, "Graph optimisation causes it: with that off, the outputs are right."
    audited = (
        None if result.wrong_node else audit(checker.ready, result.data_set, optimise=False) or checker.audit
    )
    if node := result.wrong_node or (audited and audited.first_wrong):
        return (
            Divergence(node=node.name, op_type=node.op_type),
            f'The first node that diverges is "{node.name}" ({node.op_type}).',
        )
    if audited and checker.would_pass(result, audited.values):
        # OpenCV 5 can't be told not to fuse, but it fuses no node whose value is asked for.
        return (
            BY_OPTIMISATION,
            "Graph optimisation causes it: with every node kept apart, the outputs are right.",
        )
    failed = next(check.name for check in result.checks if not check.passed)
    is_audited = bool(audited and failed in audited.values)
    if is_audited and (advice := _ADVICE.get(result.expectation.reference)):
        # The damage may be in any node's weights, so naming the last one would mislead.
        return None, advice
    maker = next((n for n in outline(checker.ready.prepared.model).graph.node if failed in n.output), None)
    if maker is None:
        return None, "No node makes that output."
    where = f'The difference shows at "{node_name(maker)}" ({maker.op_type}), which makes the output'
    if is_audited:
        sentence = f"{where}, though no node is wrong by itself."
    else:
        sentence = f"{where}; the nodes before it can't be checked on this runtime."
    return Divergence(node=node_name(maker), op_type=maker.op_type), sentence
