"""A test folder's `data.json`, where ONNX's own test loader looks for `rtol` and `atol`."""

from pathlib import Path

from pydantic import ConfigDict, ValidationError

from ..errors import NotMeasured
from ..suite.settings import Tolerance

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
            "invalid", f"Can't read {where} in {path}: {problem['msg']}. Mend the file, or remove it."
        ) from None


def write_tolerances(folder: Path, tolerances: FolderTolerances) -> None:
    if tolerances.overall or tolerances.outputs:
        (folder / FILE_NAME).write_text(tolerances.model_dump_json(indent=2, exclude_defaults=True) + "\n")
