"""Naming what is wrong with a file, from its first bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.errors import NotMeasured

_ZIP, _GZIP = b"PK\x03\x04", b"\x1f\x8b"
_OTHER_FORMATS = {
    _ZIP: "a zip archive or a PyTorch checkpoint. Name an archive .zip; export a checkpoint to ONNX",
    _GZIP: "compressed with gzip. Unpack it or, if it holds a folder, name it .tar.gz",
    b"\x89HDF": "an HDF5 (Keras) file. Export it to ONNX",
    b"GGUF": "a GGUF file. Give the ONNX export of the model",
    b"\x93NUMPY": "a NumPy array",
}


def refuse_placeholder(path: Path) -> None:
    """Refuse what a failed checkout or download leaves in place of a file of any kind."""
    head = _head(path)
    if head.startswith(b"version https://git-lfs"):
        cause = "is a Git LFS pointer, not the file that it points to. Run  git lfs pull  in its repository"
    elif head.lstrip().lower().startswith((b"<!doctype html", b"<html", b"<?xml")):
        cause = (
            "is a web page. Use the address of the raw file, not of a page that shows it or asks to log in"
        )
    else:
        return
    raise NotMeasured("invalid", f"{path} {cause}.")


def refuse_empty(path: Path) -> None:
    if not _head(path):
        raise NotMeasured("invalid", f"{path} is empty (0 bytes). Export, copy or download it again.")


def refuse_other_format(path: Path) -> None:
    head = _head(path)
    for magic, description in _OTHER_FORMATS.items():
        if head.startswith(magic):
            raise NotMeasured("invalid", f"{path} is not an ONNX model: it is {description}.")
    if head[4:8] == b"TFL3":
        raise NotMeasured(
            "invalid", f"{path} is in TensorFlow Lite's format. Give the model as an .onnx file."
        )


def is_compressed(path: Path) -> bool:
    return _head(path).startswith((_ZIP, _GZIP))


@contextmanager
def calling(path: Path, name: str) -> Iterator[None]:
    """Make reasons say `name`, which the user knows, in place of a path in the cache."""
    try:
        yield
    except NotMeasured as error:
        raise NotMeasured(error.status, error.reason.replace(str(path), name)) from None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)
