"""Telling number types apart, the ones that NumPy gets from ml_dtypes included."""

from typing import Any

import numpy as np


def is_float(dtype: np.dtype[Any]) -> bool:
    return "float" in dtype.name or dtype.kind == "c"


def is_integer(dtype: np.dtype[Any]) -> bool:
    return dtype.name.startswith(("int", "uint"))


def is_text(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "OUST"


def type_name(dtype: np.dtype[Any]) -> str:
    return "string" if is_text(dtype) else dtype.name
