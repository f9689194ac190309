"""A model on the Hugging Face Hub: `hf://[datasets/]owner/repo[@revision]/file`."""

import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from logging import CRITICAL
from pathlib import Path
from typing import Any

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    logging,
    parse_hf_uri,
)
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
from huggingface_hub.utils.tqdm import tqdm

from ..external_data import leaves_folder
from ..prepared import Progress
from .remote import Refused, Unreachable
from .url import network_errors, status_error

_FORM = "Write hf://owner/repo/file, hf://owner/repo@revision/file or hf://datasets/owner/repo/file."
_FIXES: dict[type[Exception], str] = {
    errors.GatedRepoError: "The repository is gated: accept its terms on huggingface.co, and set HF_TOKEN",
    errors.RepositoryNotFoundError: "Check the repository's name; if it is private, set HF_TOKEN",
    errors.RevisionNotFoundError: "The repository has no such branch, tag or commit",
    errors.RemoteEntryNotFoundError: "The repository has no such file",
}

# The client reports once a chunk, and by its own 10 MiB a slow line would look stalled.
constants.DOWNLOAD_CHUNK_SIZE = 2**18


class Hub:
    def __init__(self, address: str) -> None:
        try:
            uri = parse_hf_uri(f"hf://{address.partition('://')[2]}")
        except errors.HfUriError:
            raise ValueError(f"{address} is not an address on the Hub. {_FORM}") from None
        if uri.is_bucket or not uri.path_in_repo or address.endswith("/") or leaves_folder(uri.path_in_repo):
            raise ValueError(f"{address} names no file of a repository. {_FORM}")
        self._uri, self._asked = uri, uri.revision or "main"
        self._folder, self.name = posixpath.split(uri.path_in_repo)
        self.fixed = bool(re.fullmatch(r"[0-9a-f]{40}", self._asked))
        self.revision: str | None = None

    def fetch(self, name: str, to: Path, known_version: str | None, progress: Progress) -> str | None:
        with network_errors("SSL_CERT_FILE"), _hub_errors():
            metadata = get_hf_file_metadata(hf_hub_url(**self._place(name)))
            # From here on the commit is named, so that a push can't mix two revisions' files.
            self.revision = self.revision or metadata.commit_hash
            if metadata.etag is None or metadata.etag != known_version:
                reporter = _reporter(to.name, metadata.size, progress)
                # The Hub's own cache is made of links, which ONNX refuses to follow to external data.
                with tempfile.TemporaryDirectory(dir=to.parent, ignore_cleanup_errors=True) as folder:
                    Path(hf_hub_download(**self._place(name), local_dir=folder, tqdm_class=reporter)).rename(
                        to
                    )
            return metadata.etag

    def _place(self, name: str) -> dict[str, Any]:
        return {
            "repo_id": self._uri.id,
            "repo_type": self._uri.type,
            "filename": posixpath.join(self._folder, name),
            "revision": self.revision or self._asked,
        }


def _reporter(name: str, total: int | None, progress: Progress) -> type[tqdm]:
    """The client reports only to a progress bar. This one draws nothing."""
    furthest = 0

    class Reporter(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "disable": True})  # type: ignore[no-untyped-call]

        def update(self, n: float | None = 1) -> None:
            # Xet has one bar for the bytes received, and one that lags for those written.
            nonlocal furthest
            self.n += int(n or 0)
            furthest = max(furthest, self.n)
            progress(name, min(furthest, total or furthest), total)

    return Reporter


@contextmanager
def _hub_errors() -> Iterator[None]:
    """The client's errors as ours, and its log kept off the terminal."""
    verbosity = logging.get_verbosity()
    logging.set_verbosity(CRITICAL)
    try:
        yield
    except errors.HfHubHTTPError as error:
        fix = _FIXES.get(type(error), "Check the repository's and the file's names, and HF_TOKEN")
        limit = parse_ratelimit_headers(error.response.headers)
        wait_seconds = limit.reset_in_seconds if limit and not limit.remaining else 0
        raise status_error(error.response, fix, wait_seconds) from None
    except errors.OfflineModeIsEnabled:
        raise Unreachable("HF_HUB_OFFLINE is set") from None
    except (errors.LocalEntryNotFoundError, errors.XetDownloadError, RuntimeError) as error:
        raise Unreachable(f"the transfer failed with {type(error.__cause__ or error).__name__}") from None
    except ValueError as error:
        raise Refused(str(error).rstrip(".")) from None
    finally:
        logging.set_verbosity(verbosity)
