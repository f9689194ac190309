"""Writing workloads as ONNX backend-test folders."""

import filecmp
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from onnx import ValueInfoProto

from ...probe.adapter import is_ort_format
from ...probe.values import Value, read_values
from ..core.errors import NotMeasured
from ..core.home import Home
from ..core.records.base import Record, fingerprint
from ..core.records.validation import Reference
from ..core.statuses import Status
from ..models.backend_tests import FolderTolerances, write_tolerances
from ..models.graph import fed_inputs, outline
from ..models.model_file import parse_model
from ..models.pb_files import write_pb
from ..models.prepare import prepare
from ..models.prepared import Prepared, Progress
from ..suite.folders import data_set_folders
from ..suite.settings import Tolerance
from ..suite.workload import Workload
from .references.expectation import Expectation
from .references.selection import expected_outputs

_UNSAFE = re.compile(r'^\.|[/\\:*?"<>|\x00-\x1f]')
_LONGEST_NAME_BYTES = 200


class Exported(Record):
    workload: str
    status: Status
    """`ok`, `unvalidated` if the folder lacks some outputs, or why there is no folder."""
    reason: str | None = None
    folder: Path | None = None
    data_sets: int = 0
    reference: Reference | None = None
    independent: bool | None = None
    warnings: list[str] = []

    @property
    def optional(self) -> bool:
        return False


def folder_names(workloads: Sequence[Workload]) -> list[str]:
    """Each workload's name, changed only where a file system would refuse it or confuse two."""
    safe = [
        _UNSAFE.sub("_", workload.name).encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")
        for workload in workloads
    ]
    counts = Counter(name.casefold() for name in safe)
    return [
        name if counts[name.casefold()] == 1 else f"{name}-{fingerprint(workload.name)[:8]}"
        for name, workload in zip(safe, workloads, strict=True)
    ]


def export(
    workload: Workload, folder: Path, home: Home, *, force: bool = False, progress: Progress | None = None
) -> Exported:
    """The folder appears whole or not at all. A workload's failure is a status, not an exception."""
    try:
        prepared = prepare(workload, progress)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as scratch:
            draft = Path(scratch) / "new"
            exported = _write_folder(prepared, draft, home)
            _put_in_place(draft, folder, force)
        return exported.model_copy(update={"folder": folder})
    except NotMeasured as error:
        return Exported(workload=workload.name, status=error.status, reason=error.reason)
    except OSError as error:
        reason = f"Can't write {folder}: {error.strerror}. Give another folder to --to."
        return Exported(workload=workload.name, status="invalid", reason=reason)


def _write_folder(prepared: Prepared, folder: Path, home: Home) -> Exported:
    model, graph = prepared.model, outline(prepared.model).graph
    _copy(model.path, folder / "model.onnx")
    if is_ort_format(model.path):
        (folder / "model.onnx").write_bytes(parse_model(model.path).SerializeToString())
    for file in model.external_data:
        _copy(file, folder / file.relative_to(model.path.parent))
    write_tolerances(folder, _tolerances(prepared))

    exported = []
    for number, data_set in enumerate(prepared.data_sets):
        inputs, expectation = read_values(data_set.inputs), expected_outputs(prepared, data_set, home)
        declared = fed_inputs(graph)
        declared += [info for info in graph.input if info.name in inputs and info not in declared]
        _write_values(folder / f"test_data_set_{number}", "input", inputs, declared)
        _write_values(folder / f"test_data_set_{number}", "output", expectation.values, graph.output)
        exported.append(_outcome(prepared, expectation, [info.name for info in graph.output]))
    return min(exported, key=lambda each: (each.status == "ok", each.independent))


def _copy(source: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, to)


def _tolerances(prepared: Prepared) -> FolderTolerances:
    """The folder needs the tolerances of the workload, or it could read back as a mismatch."""
    model, workload, keys = prepared.model, prepared.workload, set(Tolerance.model_fields)
    overall = workload.tolerance if workload.tolerance != Tolerance() else model.tolerance or Tolerance()
    own = {name: each.model_dump(include=keys, exclude_none=True) for name, each in workload.outputs.items()}
    outputs = {**model.output_tolerances, **{name: Tolerance(**own[name]) for name in own if own[name]}}
    return FolderTolerances(**overall.model_dump(), outputs=outputs)


def _write_values(
    folder: Path, role: str, values: Mapping[str, Value], declared: Sequence[ValueInfoProto]
) -> None:
    folder.mkdir(exist_ok=True)
    for index, info in enumerate(declared):
        if info.name in values:
            write_pb(folder / f"{role}_{index}.pb", values[info.name], info)


def _outcome(prepared: Prepared, expectation: Expectation, outputs: Sequence[str]) -> Exported:
    missing = ", ".join(name for name in outputs if name not in expectation.values)
    warnings = list(prepared.warnings)
    if expectation.values and not expectation.independent:
        warnings.append(
            f"The outputs are onnxruntime's own, so they can't prove it right. {expectation.note}"
        )
    return Exported(
        workload=prepared.workload.name,
        status="unvalidated" if missing else "ok",
        reason=f"No expected value was written for {missing}. {expectation.note}" if missing else None,
        data_sets=len(prepared.data_sets),
        reference=expectation.reference if expectation.values else "none",
        independent=expectation.independent and bool(expectation.values),
        warnings=warnings,
    )


def _put_in_place(draft: Path, folder: Path, force: bool) -> None:
    if folder.is_dir() and _holds(folder, draft):
        return
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        if not (folder.is_dir() and data_set_folders(folder)):
            raise NotMeasured("invalid", f"{folder} exists and is not a test folder. Give another --to.")
        if not force:
            raise NotMeasured("invalid", f"{folder} holds another export. Give --force to replace it.")
        folder.rename(draft.with_name("old"))
    draft.rename(folder)


def _holds(folder: Path, draft: Path) -> bool:
    names = [file.relative_to(draft) for file in draft.rglob("*") if file.is_file()]
    same, _, _ = filecmp.cmpfiles(folder, draft, names, shallow=False)
    return len(same) == len(names) and len(data_set_folders(folder)) == len(data_set_folders(draft))
