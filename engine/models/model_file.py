"""Checking and hashing a model file. Whether a runtime can run it is for that runtime to say."""

import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto

from ...probe.adapter import is_ort_format
from ..core.errors import NotMeasured
from ..core.files import sha256_of
from ..core.records.base import fingerprint
from .external_data import check_external_file, external_extents
from .file_kinds import refuse_empty, refuse_other_format, refuse_placeholder
from .ort_format import read_ort_model
from .prepared import ModelFile

MAX_MODEL_BYTES = 2**31 - 1
"""Protobuf's limit for one message."""
DEEPEST_SUBGRAPH = 31
"""Protobuf reads messages 100 deep, and each subgraph takes three levels."""
_CLOCK_TICK_SECONDS = 2
"""The coarsest file times in use (FAT). A younger file could change again and keep its time."""

T = TypeVar("T")


def describe_model(path: Path, source: str) -> ModelFile:
    """The checked model with its hash. Weights in external files are hashed in pieces, never loaded."""
    files = {name: check_external_file(path, name, size) for name, size in weight_files(path).items()}
    hashes = {name: file_sha256(file) for name, file in files.items()}
    own_hash = file_sha256(path)
    return ModelFile(
        path=path,
        sha256=fingerprint([own_hash, hashes]) if files else own_hash,
        size_bytes=sum(file.stat().st_size for file in (path, *files.values())),
        source=source,
        external_data=tuple(files.values()),
    )


def weight_files(path: Path) -> dict[str, int]:
    """The relative paths of a model's external data, each with the fewest bytes that it must have."""
    return _while_unchanged(_read_weight_files, path)


def file_sha256(path: Path) -> str:
    return _while_unchanged(sha256_of, path)


def check_sha256(path: Path, expected: str | None) -> None:
    if expected and (actual := file_sha256(path)) != expected.lower():
        raise NotMeasured(
            "invalid",
            f"The checksum of {path} differs: its sha256 is {actual}, and the suite says "
            f'{expected.lower()}. If the file was meant to change, set  sha256 = "{actual}".',
        )


def read_model(path: Path) -> ModelProto:
    """The model, without its external data."""
    refuse_empty(path)
    refuse_placeholder(path)
    refuse_other_format(path)
    if (size := path.stat().st_size) > MAX_MODEL_BYTES:
        raise NotMeasured(
            "invalid", f"{path} is over ONNX's limit of 2 GiB for one file. Save it with external data."
        )
    try:
        model = parse_model(path)
    except DecodeError as error:
        if "MaxDepth" in str(error):
            raise NotMeasured(
                "invalid",
                f"{path} is nested too deeply: protobuf, and so every runtime, reads If, Loop and Scan at "
                f"most {DEEPEST_SUBGRAPH} deep. Flatten its control flow, and export it again.",
            ) from None
        model = ModelProto()
    if _is_damaged(model):
        raise NotMeasured(
            "invalid",
            f"{path} ({size:,} bytes) is truncated, damaged or not an ONNX model. "
            "Export, copy or download it again.",
        )
    if not model.graph.output:
        raise NotMeasured("invalid", f"{path} has no outputs, so there is nothing to run. Export it again.")
    if lost := _never_made(model.graph):
        raise NotMeasured(
            "invalid", f'{path} is a broken graph: no node, input or weight gives "{lost}". Export it again.'
        )
    return model


def parse_model(path: Path) -> ModelProto:
    """Like `read_model`, for a file that has been checked."""
    return read_ort_model(path) if is_ort_format(path) else ModelProto.FromString(path.read_bytes())


def _never_made(graph: GraphProto) -> str | None:
    made = {"", *(name for node in graph.node for name in node.output)}
    made |= {value.name for value in graph.input} | {tensor.name for tensor in graph.initializer}
    made |= {tensor.values.name for tensor in graph.sparse_initializer}
    read = [*(name for node in graph.node for name in node.input), *(value.name for value in graph.output)]
    return next((name for name in read if name not in made), None)


def _is_damaged(model: ModelProto) -> bool:
    # A file cut off between two fields still parses. The opsets, which IR 3 added, come after the graph.
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        return True
    graph = model.graph
    names = [info.name for info in (*graph.input, *graph.output)]
    names += [name for node in graph.node for name in (node.op_type, node.name, *node.input, *node.output)]
    # Protobuf gives bytes for text that isn't UTF-8.
    return not all(isinstance(name, str) for name in names)


def _read_weight_files(path: Path) -> dict[str, int]:
    return external_extents(read_model(path), path)


def _while_unchanged(read: Callable[[Path], T], path: Path) -> T:
    """`read(path)`, remembered: every point of a sweep asks about the same file, which may be large."""
    stat = path.stat()
    if time.time() - stat.st_ctime < _CLOCK_TICK_SECONDS:
        return read(path)
    result: T = _remembered(read, path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return result


@lru_cache(maxsize=256)
def _remembered(read: Callable[[Path], Any], path: Path, _version: tuple[int, ...]) -> Any:
    return read(path)
