"""Unpacking tar and zip archives into the cache."""

import errno
import posixpath
import stat
import tarfile
import zipfile
from collections.abc import Iterator
from copy import copy
from functools import cache, partial
from pathlib import Path

from ...core.errors import NotMeasured, suggest
from ...suite.folders import ARCHIVE_DAMAGE, find_models, is_archive
from ..external_data import leaves_folder
from ..file_kinds import is_compressed, refuse_empty, refuse_placeholder
from ..model_cache import cached_entry
from ..model_file import file_sha256

MAX_UNPACKED_BYTES = 64 * 2**30
MAX_MEMBERS = 100_000
_BAD_LAYOUT = (errno.EINVAL, errno.EEXIST, errno.ENOTDIR, errno.EISDIR)
"""An offset outside the file, or one name for both a file and a folder."""


def is_packed(file: Path) -> bool:
    """By its name or, for a download whose address gave it none, by its content."""
    return is_archive(file) or (not file.suffix and is_compressed(file))


def unpack(archive: Path, inner: str | None = None) -> Path:
    """The model or test folder in an archive: the only one, or the one at the path `inner`."""
    refuse_empty(archive)
    refuse_placeholder(archive)
    root = cached_entry(f"unpacked-{file_sha256(archive)}", partial(_extract, archive))
    found = {str(path.relative_to(root)): path for path in find_models(root) if not is_archive(path)}
    if not found:
        raise NotMeasured("invalid", f"The archive {archive} holds no .onnx file.")
    if inner:
        if inner.rstrip("/") not in found:
            raise NotMeasured("invalid", f'{archive} holds no model "{inner}". {suggest(inner, found)}')
        return found[inner.rstrip("/")]
    if len(found) > 1:
        raise NotMeasured(
            "invalid",
            f"{archive} holds {len(found)} models. Unpack it and give the folder, or choose one in a suite "
            f"by ending its model with  #{next(iter(found))}",
        )
    return next(iter(found.values()))


def _extract(archive: Path, folder: Path) -> None:
    """Only plain files are made: ONNX follows no link, and no member can be written through one."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tarred:
                tarred.extraction_filter = lambda member, _: member
                tarred.extractall(folder, _tar_files(archive, tarred))
                # tarfile takes a cut-off header for the end, and a checksum is only tested at the true end.
                while tarred.fileobj.read(2**20):
                    pass
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder, _zip_files(archive, zipped))
    except (*ARCHIVE_DAMAGE, OSError, UnicodeError) as error:
        # gzip and bz2 report damage as an OSError, but with no number from the system.
        if isinstance(error, OSError) and error.errno not in (None, *_BAD_LAYOUT):
            raise
        raise NotMeasured(
            "invalid", f"The archive {archive} is truncated or damaged. Copy or download it again."
        ) from error
    except RuntimeError as error:
        raise NotMeasured(
            "invalid", f"Can't unpack {archive}: {error}. Unpack it yourself and give the folder."
        ) from error


def _tar_files(archive: Path, tarred: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
    limits = _Limits(archive)
    by_name = cache(lambda: {posixpath.normpath(member.name): member for member in tarred.getmembers()})
    for member in tarred:
        name, source = _inside(archive, member.name), member
        if member.issym() or member.islnk():
            # A hard link's target is relative to the archive's top, a symbolic link's to its own folder.
            target = _link_target(archive, name if member.issym() else "", member.linkname)
            source = by_name().get(target, member)
        limits.count(source.size)
        if source.isfile():
            file = tarfile.TarInfo(name)
            file.size, file.offset_data, file.sparse = source.size, source.offset_data, source.sparse
            yield file


def _zip_files(archive: Path, zipped: zipfile.ZipFile) -> Iterator[zipfile.ZipInfo]:
    limits = _Limits(archive)
    for member in zipped.infolist():
        name, file = _inside(archive, member.filename), copy(member)
        if stat.S_ISLNK(member.external_attr >> 16):
            target = _link_target(archive, name, zipped.open(member).read(4096).decode(errors="replace"))
            if target not in zipped.NameToInfo:
                continue
            file = copy(zipped.NameToInfo[target])
        limits.count(file.file_size)
        file.filename = name
        yield file


class _Limits:
    def __init__(self, archive: Path) -> None:
        self._archive, self._members, self._bytes = archive, 0, 0

    def count(self, size_bytes: int) -> None:
        self._members += 1
        self._bytes += size_bytes
        if self._members > MAX_MEMBERS or self._bytes > MAX_UNPACKED_BYTES:
            raise NotMeasured(
                "invalid",
                f"{self._archive} is over the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} "
                "GiB unpacked. Unpack it yourself and give the folder.",
            )


def _link_target(archive: Path, name: str, link: str) -> str:
    return _inside(archive, posixpath.normpath(posixpath.join(posixpath.dirname(name), link)))


def _inside(archive: Path, name: str) -> str:
    if leaves_folder(name):
        raise NotMeasured(
            "invalid",
            f'{archive} has a member or a link "{name}", which is outside the archive\'s folder. '
            "Pack it again with relative paths and no links to other places.",
        )
    return name.replace("\\", "/")
