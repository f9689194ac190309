"""Keeping a copy of a remote model, with its external data, up to date in the cache."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from ...core.errors import NotMeasured, UserError
from ...core.files import sha256_of, write_atomically
from ...core.plugins import load_plugin, registered
from ...core.records.base import Record, fingerprint
from ...core.text import redact
from ..file_kinds import calling
from ..model_cache import draft_folder, find_entry, keep_entry, note_path
from ..model_file import check_sha256, weight_files
from ..prepared import Progress
from .archives import is_packed
from .remote import Refused, Remote, Unreachable
from .transfer import transfer


@dataclass(frozen=True)
class Fetched:
    path: Path
    revision: str | None
    warnings: tuple[str, ...] = ()


class _Copy(Record):
    """What was last downloaded from a source."""

    folder: Path
    revision: str | None
    versions: dict[str, str | None]
    """What the server said of each file, by the file's name."""


def fetch(source: str, sha256: str | None, progress: Progress | None) -> Fetched:
    """The source's file. Unless a checksum or a commit fixes its content, the server is asked each time."""
    remote, shown = _remote(source), redact(source)
    # A signed address changes with each signing, and the checksum says that the file is the same.
    note = note_path(fingerprint([shown, sha256.lower()] if sha256 else source))
    copy = _recall(note)
    if copy and (remote.fixed or (sha256 and len(copy.versions) == 1)):
        return Fetched(copy.folder / remote.name, copy.revision)
    try:
        with draft_folder() as draft, calling(draft / remote.name, shown):
            copy = _refresh(remote, copy, draft, sha256, progress)
        write_atomically(note, copy.model_dump_json())
    except (Unreachable, Refused, OSError) as error:
        if copy and isinstance(error, Unreachable):
            warning = f"Can't check {shown} for a newer model ({error}), so the last download was used."
            return Fetched(copy.folder / remote.name, copy.revision, (warning,))
        cause = getattr(error, "strerror", None) or error
        raise NotMeasured("fetch_failed", f"Can't download {shown}: {redact(str(cause))}.") from None
    return Fetched(copy.folder / remote.name, copy.revision)


def _remote(source: str) -> Remote:
    scheme = source.partition("://")[0].lower()
    if scheme not in registered("source"):
        known = ", ".join(f"{name}://" for name in sorted(registered("source")))
        raise NotMeasured(
            "invalid",
            f"Can't fetch {redact(source)} by that scheme. Use a path or one of {known}, or install a "
            f"plug-in for {scheme}://.",
        )
    try:
        remote: Remote = load_plugin("source", scheme)(source)
    except (UserError, ValueError) as error:
        raise NotMeasured("invalid", redact(str(error))) from None
    except Exception as error:
        raise NotMeasured(
            "fetch_failed", f"Can't download {redact(source)}: {redact(repr(error))}."
        ) from None
    return remote


def _recall(note: Path) -> _Copy | None:
    try:
        copy = _Copy.model_validate_json(note.read_bytes())
    except (OSError, ValidationError):
        return None
    note.touch()
    return copy if find_entry(copy.folder.name) == copy.folder else None


def _refresh(
    remote: Remote, old: _Copy | None, draft: Path, sha256: str | None, progress: Progress | None
) -> _Copy:
    """Download into `draft` the files that changed. If any did, the draft becomes a new entry."""
    versions: dict[str, str | None] = {}

    def current(name: str) -> Path:
        to = draft / name
        to.parent.mkdir(parents=True, exist_ok=True)
        known = old.versions.get(name) if old else None
        versions[name] = transfer(remote, name, to, known, progress or (lambda *_: None))
        return old.folder / name if old and not to.exists() else to

    files = {remote.name: (model := current(remote.name))}
    check_sha256(model, sha256)
    for name in () if is_packed(model) else weight_files(model):
        try:
            files[name] = current(name)
        except Refused as error:
            raise Refused(f'for its external data "{name}", {error}') from None
    if old and not any(file.is_relative_to(draft) for file in files.values()):
        return _Copy(folder=old.folder, revision=remote.revision, versions=versions)
    for name in (name for name, file in files.items() if not file.is_relative_to(draft)):
        shutil.copyfile(files[name], draft / name)
    key = fingerprint({name: sha256_of(draft / name) for name in files})
    return _Copy(folder=keep_entry(f"downloaded-{key}", draft), revision=remote.revision, versions=versions)
