"""A release's graph optimisers, by the names that `disabled_optimizers` takes."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import onnxruntime as ort

from ..adapter import Settings, captured_log
from .options import session_options

# onnxruntime logs a level's rewrite rules as one transformer, though each can be disabled by itself. These
# are from `GenerateRewriteRules`. A release ignores those that it lacks.
REWRITE_RULES = {
    "Level1_RuleBasedTransformer": [
        "EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout",
        "ExpandElimination", "CastElimination", "CastChainElimination", "PreShapeNodeElimination",
        "NoopElimination", "DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion",
        "NotWhereFusion", "ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion",
        "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion",
    ],
    "Level2_RuleBasedTransformer": ["ClipQuantRewrite", "ReluQuantRewrite", "GemmTransposeFusion"],
}  # fmt: skip
_APPLIED = re.compile(r"GraphTransformer (\S+) modified: ([01])")
_INFO = 1


def optimizers(model: Path, settings: Settings) -> dict[str, bool]:
    """Those that ran on this model, in their order, and whether each changed it.

    A level's optimisers run in rounds, so one that changed the model stands where it last did so.
    A rewrite rule follows its transformer, and counts as having changed the model if that did.
    """
    options = session_options(settings)
    options.log_severity_level = _INFO
    disabled = set(settings.options.get("disabled_optimizers", ()))
    # A model that fails to load has still logged the passes that came before the failure.
    with captured_log() as log, suppress(Exception):
        ort.InferenceSession(str(model), options, ["CPUExecutionProvider"], disabled_optimizers=disabled)
    fired: dict[str, bool] = {}
    for transformer, modified in _APPLIED.findall("\n".join(log)):
        for name in (transformer, *REWRITE_RULES.get(transformer, ())):
            if modified == "1":
                fired.pop(name, None)
            fired.setdefault(name, modified == "1")
    return fired
