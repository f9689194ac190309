"""The operators on which the reference evaluator's word stands against onnxruntime's.

Their definitions are short, leave nothing open, and are a line or two of NumPy. On any other operator a
disagreement between the two may be the evaluator's fault.
"""

import onnx

from ..graph import attribute

SOUND = {
    "Abs", "Acos", "Acosh", "Add", "And", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh",
    "BatchNormalization", "Ceil", "Clip", "Concat", "Conv", "Cos", "Cosh", "CumSum", "DepthToSpace", "Div",
    "Elu", "Equal", "Erf", "Exp", "Expand", "Flatten", "Floor", "Gather", "Gelu", "Gemm",
    "GlobalAveragePool", "Greater", "GreaterOrEqual", "HardSigmoid", "HardSwish", "Identity",
    "LeakyRelu", "Less", "LessOrEqual", "Log", "MatMul", "Max",
    "Mean", "Min", "Mul", "Neg", "Not", "Or", "PRelu", "Reciprocal", "ReduceMax", "ReduceMean", "ReduceMin",
    "ReduceSum", "Relu", "Reshape", "Round", "Selu", "Shape", "Sigmoid", "Sign", "Sin", "Sinh", "Softmax",
    "Softsign", "SpaceToDepth", "Sqrt", "Squeeze", "Sub", "Sum", "Tanh", "Tile", "TopK", "Transpose",
    "Unsqueeze", "Where", "Xor",
}  # fmt: skip


def is_sound(node: onnx.NodeProto) -> bool:
    unusual = (
        attribute(node, "auto_pad", b"NOTSET") != b"NOTSET"
        or attribute(node, "sorted") == 0
        or attribute(node, "spatial") == 0
        or attribute(node, "training_mode")
    )
    return node.domain in ("", "ai.onnx") and node.op_type in SOUND and not unusual
