"""Choosing the best reference that there is, and finding out whether the evaluator can be believed."""

from dataclasses import replace

from ....probe.values import read_values
from ...core.errors import NotMeasured
from ...core.home import Home
from ...models.graph import outline
from ...models.prepared import DataSet, Prepared, ReadyBuild
from ...models.value_cache import keep_values, recall, remember
from ..outputs import compare
from ..tolerances import fitted
from ..traits import output_traits
from .audit import audit
from .evaluator import evaluated, evaluation_key, is_sound
from .expectation import Expectation
from .frozen import frozen
from .randomness import varying_outputs
from .second_opinion import second_opinion, unoptimised_outputs

ROUNDING_APART = "Rounding alone takes onnx.reference and onnxruntime apart on these inputs."


def expected_outputs(prepared: Prepared, data_set: DataSet, home: Home) -> Expectation:
    """Every output from the best reference. Random ones are left out, as are any that none can give."""
    stored = read_values(data_set.expected) if data_set.expected else {}
    traits, second = output_traits(outline(prepared.model)), second_opinion(prepared)
    if stored.keys() >= traits.keys():
        return Expectation(stored, "stored")
    expectation = computed(second, data_set, home, None)
    if expectation.reference == "onnx.reference" and (why := doubt(second, data_set)):
        expectation = frozen(second, data_set, home, why, None)
    random = varying_outputs(second, data_set, {name for name, own in traits.items() if own.random})
    values = {name: value for name, value in expectation.values.items() if name not in random}
    note = "The model is random." if random else expectation.note
    return replace(expectation, values=values | stored, note=note)


def computed(second: ReadyBuild, data_set: DataSet, home: Home, run_id: str | None) -> Expectation:
    """A generator's NumPy outputs, else the evaluator's, else those frozen from the second opinion."""
    prepared = second.prepared
    if oracle := prepared.model.oracle:
        key = evaluation_key("numpy", prepared, data_set)
        if cached := recall(key):
            return Expectation(read_values(cached[1][0]), "numpy")
        values = oracle(read_values(data_set.inputs))
        remember(key, {}, [keep_values(values)])
        return Expectation(values, "numpy")
    expectation = evaluated(prepared, data_set)
    return expectation if expectation.values else frozen(second, data_set, home, expectation.note, run_id)


def doubt(second: ReadyBuild, data_set: DataSet) -> str | None:
    """Why the evaluator can't judge this model: it may be wrong where the second opinion differs."""
    key = evaluation_key("doubt", second.prepared, data_set)
    key += [second.environment.runtime_version, second.target.options]
    if cached := recall(key):
        why: str | None = cached[0]["why"]
        return why
    why = _doubt(second, data_set)
    remember(key, {"why": why}, [])
    return why


def _doubt(second: ReadyBuild, data_set: DataSet) -> str | None:
    model = outline(second.prepared.model)
    unsound = sorted(
        {node.op_type for node in model.graph.node if node.op_type != "Constant" and not is_sound(node)}
    )
    try:
        outputs = unoptimised_outputs(second, data_set)
    except NotMeasured:
        return f"onnx.reference may be wrong on {', '.join(unsound[:5])}." if unsound else None
    expected, traits = evaluated(second.prepared, data_set).values, output_traits(model)
    apart = {
        name
        for name, own in traits.items()
        if not compare(name, outputs[name], expected.get(name), fitted(own, second.target)).passed
    }
    apart -= varying_outputs(second, data_set, {name for name in apart if traits[name].random})
    if not apart:
        return None
    audited = audit(second, data_set, optimise=False)
    if audited and (node := audited.first_wrong):
        dispute = f'onnx.reference and onnxruntime disagree on the {node.op_type} node "{node.name}".'
        return None if node.certain else dispute
    if audited and apart <= audited.values.keys():
        return ROUNDING_APART
    return f'onnx.reference and onnxruntime disagree on the output "{min(apart)}".'
