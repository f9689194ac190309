"""Calling a function in a Python file of the user's."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from ...core.errors import NotMeasured, suggest
from ...models.inputs.files import existing


def load_function(file: Path, name: str) -> Callable[..., Any]:
    source = existing(str(file), name).read_bytes()
    module = ModuleType(f"nightlap_user_{file.stem}")
    module.__file__ = str(file)
    # Dataclasses and pickle look a class's module up by its name.
    sys.modules[module.__name__] = module
    with calling(file, name):
        exec(compile(source, file, "exec"), vars(module))
    functions: dict[str, Callable[..., Any]] = {
        key: value for key, value in vars(module).items() if callable(value)
    }
    if name not in functions:
        raise NotMeasured("invalid", f'{file} has no function "{name}". {suggest(name, functions)}')
    return functions[name]


@contextmanager
def calling(file: Path, name: str) -> Iterator[None]:
    """The code finds its neighbours, as a script does, and what it prints stays out of `--json`."""
    sys.path.insert(0, str(file.parent))
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        where = f" at line {lines[-1]}" if lines else ""
        fix = "Install it where nightlap runs" if isinstance(error, ImportError) else "Fix the function"
        said = " ".join(str(error).split()).rstrip(".")[:300]
        raise NotMeasured(
            "invalid", f"{file}:{name} raised {type(error).__name__}{where}: {said}. {fix}."
        ) from error
    finally:
        sys.path.remove(str(file.parent))
