"""Bundles: one immutable file for each run, measurement and search, as gzipped JSON."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from .files import write_atomically
from .home import FORMAT_VERSION, Home, refuse_newer
from .records.explanation import Explanations
from .records.measurement import Measurement
from .records.run import Run

Bundle = Measurement | Run | Explanations
SUFFIX = ".json.gz"
_KINDS: dict[str, type[Bundle]] = {"measurement": Measurement, "run": Run, "explanations": Explanations}


class CorruptBundle(Exception):
    """The bytes aren't a whole bundle."""


def encode(bundle: Bundle) -> bytes:
    text = f'{{"format_version":{FORMAT_VERSION},"record":{bundle.model_dump_json()}}}'
    return gzip.compress(text.encode(), compresslevel=6, mtime=0)


def decode(content: bytes, name: object = "A bundle") -> Bundle:
    """Read a bundle, whose gzip checksum proves it whole. A newer format is a `UserError`."""
    try:
        envelope = json.loads(gzip.decompress(content))
        refuse_newer(envelope["format_version"], name)
        return _KINDS[envelope["record"]["kind"]].model_validate(envelope["record"])
    except ValidationError as error:
        first = error.errors()[0]
        raise CorruptBundle(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error
    except (OSError, EOFError, zlib.error, ValueError, RecursionError) as error:
        raise CorruptBundle(str(error)) from error
    except (KeyError, TypeError) as error:
        raise CorruptBundle("it holds no run or measurement") from error


def bundle_path(home: Home, bundle: Bundle) -> Path:
    if isinstance(bundle, Measurement):
        moment = bundle.measured_at
    else:
        moment = bundle.started_at if isinstance(bundle, Run) else bundle.explained_at
    return home.bundles / f"{moment.astimezone(UTC):%Y-%m-%d}" / f"{bundle.id}{SUFFIX}"


def write_bundle(home: Home, bundle: Bundle) -> Path:
    """Store a bundle. Storing the same one again changes nothing."""
    path = bundle_path(home.create(), bundle)
    if not path.exists():
        write_atomically(path, encode(bundle))
    return path


def read_bundle(path: Path) -> Bundle:
    return decode(path.read_bytes(), path)


def bundle_paths(folder: Path) -> list[Path]:
    """Every bundle below `folder`, oldest day first."""
    return sorted(folder.rglob(f"[!.]*{SUFFIX}"))


def bundle_id(path: Path) -> str:
    return path.name.removesuffix(SUFFIX)


@contextmanager
def in_progress(home: Home, run_id: str) -> Iterator[None]:
    """Tell the warehouse that more of this run's bundles are to come. A kill ends that too."""
    path = home.create().root / "running" / run_id
    with FileLock(path):
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def runs_in_progress(home: Home) -> set[str]:
    running = set()
    for path in home.root.glob("running/*"):
        try:
            with FileLock(path, blocking=False):
                path.unlink(missing_ok=True)
        except (Timeout, PermissionError):
            running.add(path.name)
    return running
