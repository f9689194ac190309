"""The user's examples, read a few rows at a time from `.npz`, from Parquet or from a function."""

import glob
import hashlib
import io
import math
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ....probe.values import dump_values, load_values
from ...core.cache import DRAFT, Cache
from ...core.errors import DISK_FULL, NotMeasured, suggest
from ...models.file_kinds import refuse_empty, refuse_placeholder
from ...models.model_file import file_sha256
from ...models.value_cache import digest
from ...suite.answers import split_function
from .user_code import calling, load_function

Columns = dict[str, NDArray[Any]]
"""Arrays by name, with the examples along the first axis. A scalar holds for all of them."""

MOST_YIELDED_BYTES = 32 * 2**30
MOST_YIELDED_BATCHES = 1_000_000
_CACHE = Cache("examples", keep_days=2)
"""Each run writes its batches again, so they need only outlast it."""


@dataclass(frozen=True)
class Data:
    source: str
    sha256: str
    names: Sequence[str]
    read: Callable[[Sequence[str], int], Iterator[Columns]]
    """These columns, at most so many rows at a time, in the same batches on every call."""


def open_data(source: str) -> Data:
    """Raises `NotMeasured`, and so does reading."""
    if function := split_function(source):
        return _from_function(source, *function)
    path = Path(source)
    if not path.is_file():
        nearby = suggest(path.name, [other.name for other in path.parent.glob("*")])
        problem = "is a folder" if path.is_dir() else "doesn't exist"
        raise _invalid(f"The data {path} {problem}. {nearby if nearby.endswith('?') else 'Name one file.'}")
    with _reading(path):
        refuse_empty(path)
        refuse_placeholder(path)
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"PAR1":
            return Data(source, file_sha256(path), _parquet_names(path), partial(_read_parquet, path))
        if magic.startswith(b"PK"):
            with zipfile.ZipFile(path) as archive:
                names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
            return Data(source, file_sha256(path), names, partial(_read_npz, path))
    if path.suffix == ".py":
        raise _invalid(f"Name the function that yields the batches, as in {path}:batches.")
    raise _invalid(
        f"The data {path} is neither .npz nor Parquet. Save it with  numpy.savez(file, INPUT=array, ...), "
        "or give FILE.py:FUNCTION, which reads it and yields batches."
    )


def row_count(columns: Mapping[str, NDArray[Any]], where: str) -> int:
    return _common_length({name: array.shape for name, array in columns.items()}, where)


def _common_length(shapes: Mapping[str, Sequence[int]], where: str) -> int:
    lengths = {name: shape[0] for name, shape in shapes.items() if shape}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f'"{name}" has {length:,}' for name, length in lengths.items())
        raise _invalid(
            f"The arrays of {where} have unequal lengths: {listed}. "
            "Give each one row for every example, along its first axis."
        )
    return next(iter(lengths.values()), 0)


def _invalid(reason: str) -> NotMeasured:
    return NotMeasured("invalid", reason)


@contextmanager
def _reading(path: Path, *more: type[Exception]) -> Iterator[None]:
    damage: tuple[type[Exception], ...] = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, *more)
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise
        raise _invalid(f"Can't read the data {path}: {error.strerror or error}.") from error
    except damage as error:
        raise _invalid(f"The data {path} is truncated or damaged. Save or copy it again.") from error


class _Member:
    """One array of an `.npz`. `numpy.load` would hold all of it in memory."""

    def __init__(self, stream: IO[bytes], name: str, path: Path) -> None:
        npy = np.lib.format
        header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        self.shape, by_columns, self._dtype = header(stream)
        if self._dtype.hasobject:
            raise _invalid(
                f'The array "{name}" of {path} holds pickled objects, which could run code. '
                "Save text with .astype(str), and pad rows of unequal lengths."
            )
        self._stream = stream
        # In Fortran order a row is spread over the whole file.
        self._whole = self._take(self.shape[::-1]).T if by_columns or not self.shape else None

    def rows(self, start: int, count: int) -> NDArray[Any]:
        if self._whole is not None:
            return self._whole[start : start + count] if self.shape else self._whole
        return self._take((min(count, self.shape[0] - start), *self.shape[1:]))

    def _take(self, shape: tuple[int, ...]) -> NDArray[Any]:
        content = self._stream.read(math.prod(shape) * self._dtype.itemsize)
        return np.frombuffer(content, self._dtype).reshape(shape)


def _read_npz(path: Path, names: Sequence[str], rows: int) -> Iterator[Columns]:
    with _reading(path), zipfile.ZipFile(path) as archive, ExitStack() as stack:
        members = {
            name: _Member(stack.enter_context(archive.open(f"{name}.npy")), name, path) for name in names
        }
        length = _common_length({name: member.shape for name, member in members.items()}, str(path))
        for start in range(0, length, rows):
            yield {name: member.rows(start, rows) for name, member in members.items()}


@contextmanager
def _parquet(path: Path, columns: str) -> Iterator[Any]:
    """A cursor over the rows."""
    import duckdb

    config = {"threads": "1", "autoinstall_known_extensions": "false", "enable_external_file_cache": "false"}
    query = f"SELECT {columns} FROM read_parquet(?, hive_partitioning = false)"
    with _reading(path, duckdb.Error), duckdb.connect(config=dict(config)) as connection:
        yield connection.execute(query, [glob.escape(str(path))])


def _parquet_names(path: Path) -> list[str]:
    with _parquet(path, "*") as cursor:
        return [column[0] for column in cursor.description]


def _read_parquet(path: Path, names: Sequence[str], rows: int) -> Iterator[Columns]:
    with _parquet(path, ", ".join('"' + name.replace('"', '""') + '"' for name in names)) as cursor:
        while records := cursor.fetchmany(rows):
            columns = zip(names, zip(*records, strict=True), strict=True)
            yield {name: _as_array(values, name, str(path)) for name, values in columns}


def _as_array(values: Any, name: str, where: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise _invalid(
            f'"{name}" in {where} has rows of unequal lengths, or isn\'t an array. Pad the rows.'
        ) from error
    if array.dtype == object and not all(isinstance(item, str) for item in array.flat):
        types = sorted({"null" if item is None else type(item).__name__ for item in array.flat})
        if set(types) <= {"int", "float", "Decimal"}:
            return array.astype(float)
        what = " and ".join(types) + " values"
        raise _invalid(f'"{name}" in {where} holds {what}. Give only numbers or only text.')
    return array


def _from_function(source: str, file: Path, name: str) -> Data:
    """The batches go to the cache as they come, so that they are made once and known by content."""
    folder, hashed, names = _CACHE.folder, hashlib.sha256(), list[str]()
    _CACHE.prune()
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=folder) as drafts:
        draft = Path(drafts, "batches")
        with draft.open("wb") as spool:
            for number, columns in enumerate(_yielded(source, file, name), start=1):
                names = names or list(columns)
                if columns.keys() != set(names):
                    raise _invalid(
                        f"Batch {number} of {source} has {', '.join(columns)}, and the first had "
                        f"{', '.join(names)}. Yield the same names each time."
                    )
                if spool.tell() > MOST_YIELDED_BYTES or number > MOST_YIELDED_BATCHES:
                    raise _invalid(
                        f"{source} yields over {MOST_YIELDED_BYTES // 2**30} GiB or "
                        f"{MOST_YIELDED_BATCHES:,} batches, the limit. Have it stop after a sample."
                    )
                hashed.update(digest(columns).encode())
                dump_values(spool, columns)
        if not names:
            raise _invalid(f"{source} yields no examples. Have it yield a dict of arrays for each batch.")
        path = draft.replace(folder / f"{hashed.hexdigest()}.values")
    return Data(source, hashed.hexdigest(), names, partial(_read_spool, source, path))


def _yielded(source: str, file: Path, name: str) -> Iterator[Columns]:
    function, end = load_function(file, name), object()
    with calling(file, name):
        given = function()
        batches = iter([given] if isinstance(given, Mapping) or given is None else given)
    while True:
        with calling(file, name):
            batch = next(batches, end)
        if batch is end:
            return
        if not isinstance(batch, Mapping):
            raise _invalid(
                f"{source} gives a {type(batch).__name__}. Have it yield a dict of arrays, by input name."
            )
        yield {str(key): _as_array(values, key, source) for key, values in batch.items()}


def _read_spool(source: str, path: Path, names: Sequence[str], rows: int) -> Iterator[Columns]:
    with _reading(path), path.open("rb") as spool:
        assert isinstance(spool, io.BufferedReader)
        while spool.peek(1):
            columns = {name: array for name, array in load_values(spool).items() if name in names}
            for start in range(0, row_count(columns, f"a batch of {source}"), rows):
                yield {
                    n: array[start : start + rows] if array.ndim else array for n, array in columns.items()
                }
