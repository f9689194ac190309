"""Values that a suite keeps in files: NumPy arrays, ONNX tensors and images."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from ....probe.values import Value
from ...core.errors import NotMeasured, suggest
from ...suite.workload import Recipe
from ..dtypes import is_float
from ..file_kinds import refuse_empty, refuse_placeholder
from ..pb_files import read_pb
from .signature import MAX_INPUT_BYTES, Input, Shape, check_size

ARRAY_SUFFIXES = (".npy", ".npz", ".pb")


def is_image(file: str) -> bool:
    return not file.lower().endswith(ARRAY_SUFFIXES)


def existing(file: str, name: str) -> Path:
    path = Path(file)
    if path.is_dir():
        raise NotMeasured("invalid", f'The file for "{name}", {path}, is a folder. Name one file in it.')
    if not path.is_file():
        nearby = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise NotMeasured(
            "invalid", f'The file for "{name}", {path}, is missing. {suggest(path.name, nearby)}'
        )
    if path.stat().st_size > MAX_INPUT_BYTES:
        limit_mib = MAX_INPUT_BYTES // 2**20
        raise NotMeasured("invalid", f"{path} is over the limit of {limit_mib:,} MiB. Use a smaller batch.")
    return path


def read_array_file(file: str, key: str | None, name: str, declared: onnx.TypeProto) -> Value:
    """The value for the input or output `name`."""
    path = existing(file, name)
    if is_image(file):
        raise NotMeasured("invalid", f'The file for "{name}", {path}, must be a .npy, .npz or .pb file.')
    if path.suffix.lower() == ".pb":
        return read_pb(path, declared)
    refuse_empty(path)
    refuse_placeholder(path)
    try:
        with path.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            return loaded if isinstance(loaded, np.ndarray) else _member(loaded, key, name, path)
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise NotMeasured(
            "invalid",
            f"{path} is truncated, damaged or holds pickled objects. Save a plain array with numpy.save.",
        ) from error


def _member(archive: Any, key: str | None, name: str, path: Path) -> NDArray[Any]:
    only = archive.files[0] if len(archive.files) == 1 else name
    if (chosen := key or only) not in archive.files:
        raise NotMeasured(
            "invalid",
            f'{path} has no array "{chosen}". {suggest(chosen, archive.files)} '
            f'Add  key = "..."  to the line for "{name}".',
        )
    return np.asarray(archive[chosen])


CHANNEL_COUNTS = (1, 3)


def read_image(spec: Input, recipe: Recipe, file: str, sizes: Mapping[str, int]) -> NDArray[Any]:
    # OpenCV takes a while to import, and most workloads have no image.
    import cv2

    dims = tuple(recipe.shape or spec.dims or (1, 3, "height", "width"))
    known = [sizes.get(dim) if isinstance(dim, str) else dim for dim in dims]
    channel_axis, (height_axis, width_axis) = _layout(spec, known)
    grey = channel_axis is None or known[channel_axis] == 1
    encoded = np.fromfile(existing(file, spec.name), np.uint8)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    image = (
        cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE if grey else cv2.IMREAD_COLOR) if encoded.size else None
    )
    if image is None:
        raise spec.invalid(
            f"is read from {file}, which is not an image that OpenCV reads, nor .npy, .npz or .pb"
        )

    own = {height_axis: image.shape[0], width_axis: image.shape[1], channel_axis: 1 if grey else 3}
    shape: Shape = tuple(size or own.get(axis, 1) for axis, size in enumerate(known))
    check_size([spec], {spec.name: shape})
    pixels = np.atleast_3d(cv2.resize(image, (shape[width_axis], shape[height_axis])))
    pixels = _normalise(spec, recipe, pixels if recipe.channels == "bgr" else pixels[..., ::-1])
    if channel_axis is None:
        return np.broadcast_to(pixels[..., 0], shape)
    return np.broadcast_to(pixels.transpose(2, 0, 1) if channel_axis < height_axis else pixels, shape)


def _layout(spec: Input, known: list[int | None]) -> tuple[int | None, tuple[int, int]]:
    """The axis of the channels, and those of the height and the width."""
    rank = len(known)
    if rank == 2:
        return None, (0, 1)
    if rank > 2 and known[-1] in CHANNEL_COUNTS and known[-3] not in CHANNEL_COUNTS:
        return rank - 1, (rank - 3, rank - 2)
    if rank > 2 and known[-3] in (*CHANNEL_COUNTS, None):
        return rank - 3, (rank - 2, rank - 1)
    raise spec.invalid(
        f"has the shape {spec.spell_dims()}, which is not an image of 1 or 3 channels", 'file = "array.npy"'
    )


def _normalise(spec: Input, recipe: Recipe, pixels: NDArray[Any]) -> NDArray[Any]:
    default_scale = 1 / 255 if is_float(spec.dtype) else 1
    scaled = pixels * (default_scale if recipe.scale is None else recipe.scale)
    mean, std = np.asarray(recipe.mean or 0), np.asarray(1 if recipe.std is None else recipe.std)
    if {mean.size, std.size} - {1, pixels.shape[2]} or not std.all():
        raise spec.invalid(
            f"needs one mean and one std above 0, or {pixels.shape[2]} of each, one for each channel"
        )
    normalised: NDArray[Any] = (scaled - mean) / std
    return normalised if is_float(spec.dtype) else np.rint(normalised)
