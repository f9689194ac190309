"""The threads of NumPy's own matrix products, which are all that the reference evaluator runs in parallel."""

from __future__ import annotations

import ctypes
from pathlib import Path

import numpy as np

from .adapter import Refusal

# NumPy's wheels have renamed OpenBLAS's functions twice.
_SETTERS = ("scipy_openblas_set_num_threads64_", "openblas_set_num_threads64_", "openblas_set_num_threads")


def set_threads(threads: int) -> None:
    """A probe starts with one."""
    for path in Path(np.__file__).parent.with_name("numpy.libs").glob("*openblas*"):
        library = ctypes.CDLL(str(path))
        if setters := [name for name in _SETTERS if hasattr(library, name)]:
            getattr(library, setters[0])(threads)
            return
    if threads > 1:
        raise Refusal("unsupported", "This NumPy isn't from a wheel with OpenBLAS, so it runs on one thread.")
