"""The range of values that keeps an index inside the table that it reaches."""

from dataclasses import dataclass

from ..graph import attribute
from .usage import Usage, Use

# Operator: the position of its indices, and the table's default axis. The table is input 0.
ALONG_AN_AXIS = {
    "Gather": (1, 0),
    "GatherElements": (1, 0),
    "GatherBlockQuantized": (1, 0),
    "Scatter": (1, 0),
    "ScatterElements": (1, 0),
    "ArrayFeatureExtractor": (1, -1),
    "NegativeLogLikelihoodLoss": (1, 1),
    "SoftmaxCrossEntropyLoss": (1, 1),
}
# Operator and the position of its indices: the position of the table, whose rows they index.
BY_ROW = {
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("QEmbedLayerNormalization", 0): 2,
    ("QEmbedLayerNormalization", 1): 4,
    ("RotaryEmbedding", 3): 1,
    ("RoiAlign", 2): 0,
}
# These give an index outside the table a meaning: a row of zeros, or a label to ignore.
FORGIVING = {"OneHot", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}


@dataclass(frozen=True)
class Table:
    rows: int
    low: int
    high: int
    whole: bool
    """True if every value of the input gets to it, so that one outside the range is sure to fail."""


def smallest_table(usage: Usage, name: str) -> Table | None:
    tables = [
        Table(
            rows,
            low=max(0, -(use.offset // use.scale)),
            high=(rows - 1 - use.offset) // use.scale,
            whole=use.whole and use.node.op_type not in FORGIVING,
        )
        for use in usage.uses(name)
        if (rows := _rows(usage, use))
    ]
    return min((t for t in tables if t.low <= t.high), key=lambda table: table.high, default=None)


def _rows(usage: Usage, use: Use) -> int | None:
    node = use.node
    position, axis = ALONG_AN_AXIS.get(node.op_type, (None, 0))
    if position == use.position:
        return usage.size_of(node.input[0], attribute(node, "axis", attribute(node, "gather_axis", axis)))
    if (node.op_type, use.position) in BY_ROW:
        return usage.size_of(node.input[BY_ROW[node.op_type, use.position]], 0)
    if (node.op_type, use.position) == ("OneHot", 0):
        return usage.constant(node.input[1])
    if node.op_type in ("GatherND", "ScatterND") and use.position == 1:
        first, depth = attribute(node, "batch_dims", 0), usage.size_of(node.input[1], -1) or 1
        return min(filter(None, usage.shape_of(node.input[0])[first : first + depth]), default=None)
    return None
