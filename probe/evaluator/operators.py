"""Operators that the reference evaluator lacks, gets wrong or runs too slowly."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun


class Loop(OpRun):
    """The evaluator's own never starts without a condition, and stacks only vectors rightly."""

    op_domain = ""

    def need_context(self) -> bool:
        return True

    def _run(self, trips: Any = None, going: Any = None, *carried: Any, **given: Any) -> tuple[Any, ...]:
        body, steps = given["body"], list[Any]()
        names, count = body.input_names, len(carried)
        # With no condition to begin with, the specification ignores the body's, but runtimes obey it.
        going = np.array(True) if going is None else going
        while going and (trips is None or len(steps) < trips):
            own = dict(zip(names, (np.array(len(steps), np.int64), going, *carried), strict=False))
            going, *results = body.run(None, given["context"] | own, attributes=given.get("attributes"))
            carried = tuple(results[:count])
            steps.append(results[count:])
        if not steps and len(body.output_names) > 1 + count:
            raise NotImplementedError("It can't tell the shape of what a Loop with no steps gathers.")
        return (*carried, *map(np.stack, zip(*steps, strict=False)))


class MatMulInteger(OpRun):
    """NumPy has no BLAS for integers, which takes a transformer past the time limit. float64 is as exact."""

    op_domain = ""

    def _run(self, a: Any, b: Any, a_zero_point: Any = None, b_zero_point: Any = None) -> tuple[Any]:
        a, b = a.astype(np.float64), b.astype(np.float64)
        if a_zero_point is not None:
            by_row = a_zero_point.ndim == 1 and a.ndim > 1
            a -= a_zero_point[:, None] if by_row else a_zero_point
        if b_zero_point is not None:
            b -= b_zero_point
        return (np.asarray(a @ b).astype(np.int64).astype(np.int32),)


class DictVectorizer(OpRun):
    """The evaluator's own leaves out the batch axis, and gives float64."""

    op_domain = "ai.onnx.ml"

    def _run(self, row: Any, int64_vocabulary: Any = None, string_vocabulary: Any = None) -> tuple[Any]:
        values = np.array([[row.get(key, 0) for key in string_vocabulary or int64_vocabulary]])
        return (values.astype(np.float32) if values.dtype.kind == "f" else values,)


class ZipMap(OpRun):
    op_domain = "ai.onnx.ml"

    def _run(
        self, scores: Any, classlabels_int64s: Any = None, classlabels_strings: Any = None
    ) -> tuple[Any]:
        labels = classlabels_strings or classlabels_int64s
        return ([dict(zip(labels, row, strict=False)) for row in np.atleast_2d(scores).tolist()],)


class CategoryMapper(OpRun):
    op_domain = "ai.onnx.ml"

    def _run(self, x: Any, cats_strings: Any = (), cats_int64s: Any = (), **defaults: Any) -> tuple[Any]:
        return (_translated(x, cats_strings, cats_int64s, defaults),)


class FirstLabelEncoder(OpRun):
    """LabelEncoder-1, whose attributes the later versions dropped."""

    op_domain = "ai.onnx.ml"

    def _run(self, x: Any, classes_strings: Any = (), **defaults: Any) -> tuple[Any]:
        return (_translated(x, classes_strings, range(len(classes_strings)), defaults),)


def _translated(x: Any, strings: Any, numbers: Any, defaults: dict[str, Any]) -> Any:
    """Strings to numbers or back, by the type of `x`."""
    if x.dtype.kind in "OU":
        table, default, dtype = (
            dict(zip(strings, numbers, strict=False)),
            defaults.get("default_int64", -1),
            "int64",
        )
    else:
        table, default, dtype = (
            dict(zip(numbers, strings, strict=False)),
            defaults.get("default_string", "_Unused"),
            "O",
        )
    return np.array([table.get(key, default) for key in x.flat], dtype).reshape(x.shape)


OPERATORS: list[type[OpRun]] = [CategoryMapper, DictVectorizer, Loop, MatMulInteger, ZipMap]
