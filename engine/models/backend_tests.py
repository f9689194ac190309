"""Reading ONNX's backend-test folders: their data sets, and the tolerances in `data.json`."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from onnx import ValueInfoProto
from pydantic import ConfigDict, ValidationError

from ...probe.values import Value
from ..core.errors import NotMeasured
from ..suite.settings import Tolerance
from .graph import fed_inputs, outline
from .pb_files import read_pb, stored_name
from .prepared import ModelFile

_NUMBERED = re.compile(r"(?:input|output)_?([0-9]+)\.pb")


def read_data_set(model: ModelFile, folder: Path) -> tuple[dict[str, Value], dict[str, Value]]:
    """One data set's inputs and expected outputs, by name. Outputs may be missing; inputs may not."""
    graph = outline(model).graph
    needed = fed_inputs(graph)

    files = _numbered_files(folder, "input")
    # Old exporters list the weights as inputs, and some of them store a file for each.
    positions = list(graph.input) if len(files) == len(graph.input) else needed
    matched = _named_files(folder, "input", needed) | _match(files, graph.input, positions)
    for index, info in enumerate(needed):
        if info.name not in matched and not info.type.HasField("optional_type"):
            held = ", ".join(file.name for file in files.values()) or "no input file"
            raise NotMeasured(
                "invalid",
                f'{folder} has no value for the input "{info.name}": it holds {held}. '
                f"Store it as input_{index}.pb, or under its name; the numbers start at 0.",
            )
    inputs = _read(files, matched, graph.input)
    for info in needed:
        if isinstance(value := inputs.setdefault(info.name, None), np.ndarray):
            _check_shape(matched[info.name], value.shape, info)

    files = _numbered_files(folder, "output")
    matched = _named_files(folder, "output", graph.output) | _match(files, graph.output, graph.output)
    return inputs, _read(files, matched, graph.output)


def _numbered_files(folder: Path, role: str) -> dict[int, Path]:
    found = ((_NUMBERED.fullmatch(file.name), file) for file in folder.glob(f"{role}*.pb"))
    return dict(sorted((int(match[1]), file) for match, file in found if match))


def _named_files(folder: Path, role: str, declared: Sequence[ValueInfoProto]) -> dict[str, Path]:
    """Files like `input_ids.pb` count only by the name stored in them, and only where no number does."""
    others = (file for file in sorted(folder.glob(f"{role}*.pb")) if not _NUMBERED.fullmatch(file.name))
    return {name: file for file in others if (name := stored_name(file, declared))}


def _match(
    files: dict[int, Path], declared: Sequence[ValueInfoProto], positions: Sequence[ValueInfoProto]
) -> dict[str, Path]:
    """A file goes to the value whose name it alone holds, or else to the value at its number."""
    names = {index: stored_name(file, declared) for index, file in files.items()}
    unique = {index: name for index, name in names.items() if name and [*names.values()].count(name) == 1}
    matched = {name: files[index] for index, name in unique.items()}
    for index, file in files.items():
        if index not in unique and index < len(positions):
            matched.setdefault(positions[index].name, file)
    return matched


def _read(
    files: dict[int, Path], matched: dict[str, Path], declared: Sequence[ValueInfoProto]
) -> dict[str, Value]:
    # A graph may list one output twice, and then has a file for each.
    repeated = {index for index, info in enumerate(declared) if info in declared[:index]}
    for index, file in files.items():
        if file not in matched.values() and index not in repeated:
            names = ", ".join(info.name for info in declared) or "none"
            raise NotMeasured(
                "invalid",
                f"{file} matches nothing in the model, by name or by number (the model has: {names}). "
                f"Remove or rename it; the numbers start at {re.sub(r'[0-9]+', '0', file.name)}.",
            )
    return {info.name: read_pb(matched[info.name], info.type) for info in declared if info.name in matched}


def _check_shape(file: Path, shape: tuple[int, ...], info: ValueInfoProto) -> None:
    if not info.type.tensor_type.HasField("shape"):
        return
    dims = info.type.tensor_type.shape.dim
    if len(dims) != len(shape) or any(0 < d.dim_value != size for d, size in zip(dims, shape, strict=True)):
        wanted = ", ".join(str(dim.dim_param or dim.dim_value or "?") for dim in dims)
        raise NotMeasured(
            "invalid",
            f'{file} has the shape {list(shape)}, but the model\'s input "{info.name}" is [{wanted}]. '
            "Store it again in that shape.",
        )


FILE_NAME = "data.json"


class FolderTolerances(Tolerance):
    # ONNX keeps a model's name and address in the same file.
    model_config = ConfigDict(extra="ignore")

    outputs: dict[str, Tolerance] = {}

    @property
    def overall(self) -> Tolerance | None:
        limits = self.model_dump(exclude={"outputs"}, exclude_none=True)
        return Tolerance(**limits) if limits else None


def read_tolerances(folder: Path) -> FolderTolerances:
    path = folder / FILE_NAME
    content = path.read_bytes() if path.is_file() else b""
    # The name is a common one, and another tool's file is none of our business.
    if not any(f'"{key}"'.encode() in content for key in Tolerance.model_fields):
        return FolderTolerances()
    try:
        return FolderTolerances.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "its tolerances"
        raise NotMeasured(
            "invalid", f"Can't read {where} in {path}: {problem['msg']}. Fix the file, or remove it."
        ) from None


def write_tolerances(folder: Path, tolerances: FolderTolerances) -> None:
    if tolerances.overall or tolerances.outputs:
        (folder / FILE_NAME).write_text(tolerances.model_dump_json(indent=2, exclude_defaults=True) + "\n")
