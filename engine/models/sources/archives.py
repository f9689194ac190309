"""Unpacking tar and zip archives into the cache."""

import errno
import posixpath
import shutil
import stat
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO

from ...core.errors import NotMeasured, suggest
from ...suite.folders import ARCHIVE_DAMAGE, find_models, is_archive
from ..external_data import leaves_folder
from ..model_cache import cached_entry
from ..model_file import file_sha256
from ..signatures import is_compressed, refuse_empty, refuse_placeholder

MAX_UNPACKED_BYTES = 64 * 2**30
MAX_MEMBERS = 100_000
_BAD_LAYOUT = (errno.EINVAL, errno.EEXIST, errno.ENOTDIR, errno.EISDIR)
"""An offset outside the file, or one name for both a file and a folder."""


@dataclass(frozen=True)
class _Member:
    name: str
    size_bytes: int
    open: Callable[[], IO[bytes] | None]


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
    total_bytes = 0
    try:
        for count, member in enumerate(_members(archive), 1):
            total_bytes += member.size_bytes
            if count > MAX_MEMBERS or total_bytes > MAX_UNPACKED_BYTES:
                raise NotMeasured(
                    "invalid",
                    f"{archive} is over the limit of {MAX_MEMBERS:,} files or {MAX_UNPACKED_BYTES >> 30} GiB "
                    "unpacked. Unpack it yourself and give the folder.",
                )
            _write(member, folder)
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


def _write(member: _Member, folder: Path) -> None:
    """Only plain files are ever made, so no later member can be written through a link."""
    if (content := member.open()) is None:
        return
    path = folder / member.name.replace("\\", "/")
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, path.open("wb") as file:
        shutil.copyfileobj(content, file)


def _members(archive: Path) -> Iterator[_Member]:
    is_zip = archive.suffix.lower() == ".zip" or (not archive.suffix and zipfile.is_zipfile(archive))
    return _zip_members(archive) if is_zip else _tar_members(archive)


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as opened:
        for info in opened.infolist():
            _refuse_outside(archive, info.filename)
            if stat.S_ISLNK(info.external_attr >> 16):
                target = _link_target(archive, info.filename, opened.read(info).decode(errors="replace"))
                if linked := opened.NameToInfo.get(target):
                    yield _Member(info.filename, linked.file_size, partial(opened.open, linked))
            elif not info.filename.endswith(("/", "\\")):
                yield _Member(info.filename, info.file_size, partial(opened.open, info))


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive) as opened:
        by_name = cache(lambda: {posixpath.normpath(info.name): info for info in opened.getmembers()})
        for info in opened:
            _refuse_outside(archive, info.name)
            source = info
            if info.issym() or info.islnk():
                # A hard link's target is relative to the archive's top, a symbolic link's to its own folder.
                target = _link_target(archive, info.name, info.linkname, from_top=info.islnk())
                source = by_name().get(target, info)
            if source.isfile():
                yield _Member(info.name, source.size, partial(opened.extractfile, source))
        # tarfile takes a cut-off header for the end, and a checksum is only tested at the true end.
        while opened.fileobj.read(2**20):
            pass


def _link_target(archive: Path, name: str, link: str, *, from_top: bool = False) -> str:
    target = posixpath.normpath(posixpath.join("" if from_top else posixpath.dirname(name), link))
    _refuse_outside(archive, target, shown=f"{name} -> {link}")
    return target


def _refuse_outside(archive: Path, name: str, shown: str | None = None) -> None:
    if leaves_folder(name):
        raise NotMeasured(
            "invalid",
            f'{archive} has the member "{shown or name}", which is outside the archive\'s folder. '
            "Pack it again with relative paths and no links to other places.",
        )
