"""A reproducer's folder: a backend test, a script that needs only NumPy and the runtime, and a bug report."""

import math
import shutil
import subprocess
from pathlib import Path

import numpy as np

from ..core.errors import UserError
from ..core.records.explanation import Explanation
from ..core.text import code_span
from ..measure.machine import describe_machine
from ..models.dtypes import is_text
from ..models.pb_files import write_pb
from ..models.prepared import ReadyBuild
from ..runtimes.child import probe_variables
from .messages import blame_sentence, problem_sentence, remedy_sentence
from .reduction import Cut
from .snippets import python_lines

SCRIPT, REPORT = "reproduce.py", "report.md"
_DATA_SET = "test_data_set_0"
_FILES = {"model.onnx", "inputs.npz", "expected.npz", SCRIPT, REPORT, _DATA_SET}

_OPENING = '''"""Exits with 0 where the runtime is right, and with 1 where it has the fault. See report.md."""

import time
from pathlib import Path

import numpy as np
{load}


here = Path(__file__).parent
'''
_CHECK = """
for actual, expected in zip(run(inputs), np.load(here / "expected.npz").values()):
    if expected.dtype.kind == "U":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, rtol=0, atol={limit:.3g})
print("The outputs are right.")
"""
_TIME = """
times_ms, began = [], time.perf_counter()
while len(times_ms) < 5 or time.perf_counter() - began < 1:
    start = time.perf_counter()
    run(inputs)
    times_ms.append((time.perf_counter() - start) * 1e3)
# Between the two times in report.md. On another processor, compare the printed times instead.
limit_ms = {limit:.3g}
print(f"The quickest run took {{min(times_ms):.4g}} ms, and the limit is {{limit_ms}} ms.")
raise SystemExit(min(times_ms) > limit_ms)
"""


def check_folder(folder: Path) -> None:
    """Only an earlier reproducer is ever replaced."""
    names = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    if folder.is_file() or (names and not (REPORT in names and names <= _FILES)):
        raise UserError(f"{folder} already holds other files. Give --to a new or empty folder.")


def write_test(cut: Cut, folder: Path) -> None:
    shutil.rmtree(folder / _DATA_SET, ignore_errors=True)
    for name in _FILES - {_DATA_SET}:
        (folder / name).unlink(missing_ok=True)
    (folder / _DATA_SET).mkdir(parents=True)
    (folder / REPORT).write_text("")
    (folder / "model.onnx").write_bytes(cut.model.SerializeToString())
    graph = cut.model.graph
    for role, declared, values in (
        ("input", graph.input, cut.inputs),
        ("output", graph.output, cut.expected),
    ):
        for index, info in enumerate(declared):
            write_pb(folder / _DATA_SET / f"{role}_{index}.pb", values[info.name], info)


def write_script(cut: Cut, bad: ReadyBuild, folder: Path, limit: float, timed: bool) -> bool:
    """`limit` is the largest error of a right output or, if `timed`, the milliseconds of a good run.

    False if no script can be written: for a runtime of a plug-in, or for values that NumPy can't save.
    """
    load = python_lines(bad.target, 'str(Path(__file__).with_name("model.onnx"))')
    values = [*cut.inputs.values(), *cut.expected.values()]
    if not load or not all(isinstance(each, np.ndarray) and each.dtype.isbuiltin == 1 for each in values):
        return False
    # By position, since a value's name may be anything.
    for file, own in (("inputs.npz", cut.inputs), ("expected.npz", cut.expected)):
        np.savez(folder / file, *(each.astype(str) if is_text(each.dtype) else each for each in own.values()))
    opening = _OPENING.format(load=load).replace("import time\n", "import time\n" if timed else "", 1)
    feed = f'inputs = dict(zip({list(cut.inputs)!r}, np.load(here / "inputs.npz").values()))\n'
    (folder / SCRIPT).write_text(opening + feed + (_TIME if timed else _CHECK).format(limit=limit), "utf-8")
    return True


def script_passes(ready: ReadyBuild, folder: Path, timeout_seconds: float) -> bool:
    command = [str(ready.environment.python), "-I", str((folder / SCRIPT).absolute())]
    try:
        variables = probe_variables(ready.environment.python)
        return not subprocess.run(
            command, capture_output=True, timeout=timeout_seconds, env=variables
        ).returncode
    except subprocess.TimeoutExpired:
        return False


def error_limit(cut: Cut, wrong: float | None, right: float | None) -> float:
    """A largest error well above a right output's, and below the wrong one's."""
    numbers = [
        each for each in cut.expected.values() if isinstance(each, np.ndarray) and not is_text(each.dtype)
    ]
    size = max(
        (float(np.abs(np.nan_to_num(each.astype(float))).max(initial=0)) for each in numbers), default=0
    )
    limit = max(10 * (right or 0), 1e-3 * size)
    return min(limit, wrong / 2) if wrong and math.isfinite(wrong) else limit


def write_report(found: Explanation, bad: ReadyBuild, figures: str) -> None:
    """`figures` is how the reproducer itself fails."""
    assert found.reproducer
    reproducer, machine, runtime = found.reproducer, describe_machine(), bad.target.runtime
    folder, kinds = Path(reproducer.folder), ", ".join(dict.fromkeys(reproducer.op_types))
    symptom = {"wrong_output": "Wrong output from", "broken": "Failure on", "slower": "Slowdown of"}
    steps = (
        f"Run `python {SCRIPT}`. It needs only NumPy and {runtime}."
        if (folder / SCRIPT).exists()
        else f"Run `model.onnx` on the inputs in `{_DATA_SET}`, which also holds the expected outputs."
    )
    runs = [
        f"- It {outcome} on {runtime} {', '.join(versions)}."
        for outcome, versions in (("fails", reproducer.fails_on), ("passes", reproducer.passes_on))
        if versions
    ]
    packages = ", ".join(f"{name} {version}" for name, version in bad.environment.packages.items())
    blocks = [
        f"# {symptom[str(found.problem)]} {kinds} in {runtime} {bad.environment.runtime_version}",
        f"`model.onnx` has {reproducer.nodes} node{'s' * (reproducer.nodes != 1)}, cut from a larger model. "
        + code_span(figures),
        blame_sentence(found, code_span),
        "## To reproduce",
        steps,
        "\n".join(runs),
        "## In the whole model",
        problem_sentence(found, code_span),
        "\n".join(f"- {remedy_sentence(found, remedy, code_span)}" for remedy in found.remedies),
        "## Environment",
        f"- {packages}, Python {bad.environment.python_version}\n"
        f"- {machine.system}, kernel {machine.kernel}, {machine.processor}\n"
        f"- device {bad.target.device}, threads {bad.target.threads}, "
        f"options {code_span(str(bad.target.options))}",
    ]
    (folder / REPORT).write_text("\n\n".join(filter(None, blocks)) + "\n", "utf-8")
