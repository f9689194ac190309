"""A model on the Hugging Face Hub: `hf://owner/repo/file`, or `hf://owner/repo@revision/file`."""

import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from logging import CRITICAL
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import httpx2
from huggingface_hub import errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, logging
from huggingface_hub.utils.tqdm import tqdm

from ...core.errors import NotMeasured
from ..external_data import leaves_folder
from ..prepared import Progress
from .remote import Refused, Unreachable, root_cause, status_error

_ADDRESS = re.compile(r"hf://(?P<repo>[\w.-]+/[\w.-]+)(@(?P<revision>[^/]+))?/(?P<file>.*[^/])")
_FIXES: dict[type[Exception], str] = {
    errors.GatedRepoError: "The repository is gated: accept its terms on huggingface.co, and set HF_TOKEN",
    errors.RepositoryNotFoundError: "Check the repository's name; if it is private, set HF_TOKEN",
    errors.RevisionNotFoundError: "The repository has no such branch, tag or commit",
    errors.RemoteEntryNotFoundError: "The repository has no such file",
}


class Hub:
    def __init__(self, address: str) -> None:
        parts = _ADDRESS.fullmatch(address)
        if not parts or leaves_folder(parts["file"]):
            raise NotMeasured(
                "invalid",
                f"{address} names no file. Write hf://owner/repo/file, or hf://owner/repo@revision/file.",
            )
        self._repo, self._asked = parts["repo"], unquote(parts["revision"] or "main")
        self._folder, self.name = posixpath.split(parts["file"])
        self.fixed = bool(re.fullmatch(r"[0-9a-f]{40}", self._asked))
        self.revision: str | None = None

    def fetch(self, name: str, to: Path, known_version: str | None, progress: Progress | None) -> str | None:
        file = posixpath.join(self._folder, name)
        with _plain_errors():
            url = hf_hub_url(self._repo, file, revision=self.revision or self._asked)
            metadata = get_hf_file_metadata(url)
            # From here on the commit is named, so that a push can't mix two revisions' files.
            self.revision = self.revision or metadata.commit_hash
            if metadata.etag is None or metadata.etag != known_version:
                self._download(file, to, _reporter(to.name, metadata.size, progress))
            return metadata.etag

    def _download(self, file: str, to: Path, reporter: type[tqdm]) -> None:
        # The Hub's own cache is made of links, which ONNX refuses to follow to external data.
        with tempfile.TemporaryDirectory(dir=to.parent) as folder:
            downloaded = hf_hub_download(
                self._repo,
                file,
                revision=self.revision or self._asked,
                local_dir=folder,
                tqdm_class=reporter,
            )
            Path(downloaded).rename(to)


def _reporter(name: str, total: int | None, progress: Progress | None) -> type[tqdm]:
    """The client reports only to a progress bar. This one draws nothing."""

    class Reporter(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            self.n += int(n or 0)
            if progress:
                progress(name, self.n, total)

    return Reporter


@contextmanager
def _plain_errors() -> Iterator[None]:
    """The client's errors as ours, and its log kept off the terminal."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(CRITICAL)
    try:
        yield
    except errors.HfHubHTTPError as error:
        fix = _FIXES.get(type(error), "Check the repository's and the file's names, and HF_TOKEN")
        raise status_error(error.response.status_code, fix) from None
    except errors.OfflineModeIsEnabled:
        raise Unreachable("HF_HUB_OFFLINE is set") from None
    except (httpx2.HTTPError, errors.LocalEntryNotFoundError, errors.XetDownloadError, RuntimeError) as error:
        raise Unreachable(root_cause(error)) from None
    except ValueError as error:
        raise Refused(str(error).rstrip(".")) from None
    finally:
        logging.set_verbosity(verbosity)
