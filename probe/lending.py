"""Lending the probe single modules from nightlap's environment, while all else comes from its own."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType


def locate(module: str) -> str:
    """In the parent: the file of a module, which isn't imported for this."""
    spec = find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"No module named {module!r}")
    return spec.origin


def import_plugin(module: str, file: str) -> ModuleType:
    """In the probe: a module that may import `nightlap.probe`, and its neighbours by relative imports.

    Its package goes by another name, since that may be the very runtime whose other release is measured.
    """
    if module.startswith(f"{__package__}."):
        return import_module(module)
    path = Path(file).parent if Path(file).stem == "__init__" else Path(file)
    package = ModuleType(f"nightlap_plugin_{module.replace('.', '_')}")
    package.__path__ = [str(path.parent)]
    sys.modules.setdefault(package.__name__, package)
    return import_module(f"{package.__name__}.{path.name.partition('.')[0]}")


def borrow(module: str, file: str) -> None:
    """In the probe: make `import module` give this file."""
    spec = spec_from_file_location(module, file)
    if module not in sys.modules and spec and spec.loader:
        sys.modules[module] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[module])
