"""Reading a git repository. Nothing here changes its work tree, its index or its refs."""

import os
import re
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from .errors import UserError

SYMLINK, SUBMODULE = "120000", "160000"

_LFS_POINTER = b"version https://git-lfs"
# A shallow clone follows one branch, and --unshallow alone would fetch no other.
_DEEPEN = (
    "Run  git remote set-branches origin '*' && git fetch --unshallow , "
    "or in GitHub Actions give actions/checkout  fetch-depth: 0 ."
)
# Git sets the first three for its hooks, and they would then apply to every repository that is asked about.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_LFS_SKIP_SMUDGE")


class GitFailed(UserError):
    """The message is git's own."""


@dataclass(frozen=True)
class Repository:
    top: Path

    @classmethod
    def around(cls, path: Path) -> Self:
        """The repository that holds `path`, which needn't exist."""
        folder = next(each for each in (path.absolute(), *path.absolute().parents) if each.is_dir())
        try:
            return cls(Path(_text(_git(folder, "rev-parse", "--show-toplevel"))))
        except GitFailed as error:
            raise UserError(
                f"{path} isn't in a git repository that can be read, so it has no commits to compare. "
                f"Give the path of a suite or a model in your clone. {error}"
            ) from None

    def commit(self, ref: str) -> str:
        if commit := self._find(ref):
            return commit
        if self._find(f"origin/{ref}"):
            raise UserError(f'{self.top} has "{ref}" only as the remote\'s branch. Write origin/{ref}.')
        if self._is_shallow():
            raise UserError(f'{self.top} is a shallow clone that lacks "{ref}". {_DEEPEN}')
        if self._find(start := re.split("[~^]", ref)[0]):
            raise UserError(f'{start} has no ancestor "{ref}". Pick a commit from  git log {start} .')
        raise UserError(f'{self.top} has no commit, branch or tag "{ref}". Check the spelling, or fetch it.')

    def merge_base(self, commit: str) -> str | None:
        """The last commit that HEAD shares with this one, if the clone has any."""
        with suppress(GitFailed):
            return self._ask("merge-base", "HEAD", commit)
        return None

    def history(self, start: str, end: str) -> list[str]:
        """The commits from `start` to `end`, either of which may be the older. A merge counts as one."""
        for older, newer in ((start, end), (end, start)):
            path = self._ask("rev-list", "--ancestry-path", f"{older}..{newer}").split()
            if path:
                main_line = self._ask("rev-list", "--first-parent", f"{older}..{newer}").split()
                on_path = set(path)
                newest_first = [*(commit for commit in main_line if commit in on_path), older]
                return newest_first if older == end else newest_first[::-1]
        if self._is_shallow():
            raise UserError(
                f"{self.top} is a shallow clone that lacks the commits between the two. {_DEEPEN}"
            )
        raise UserError(
            f"Neither of {start[:10]} and {end[:10]} descends from the other. "
            "Give --good the commit that  git merge-base  names for them."
        )

    def subject(self, commit: str) -> str:
        return self._ask("log", "-1", "--no-show-signature", "--format=%s", commit)

    def files(self, commit: str) -> dict[str, str]:
        """Each path's mode."""
        lines = (line.partition("\t") for line in self._list("ls-tree", "-r", "-z", commit))
        return {path: about.split()[0] for about, _, path in lines}

    def changed_since(self, commit: str) -> set[str]:
        """The tracked paths that differ between `commit` and the work tree."""
        return set(self._list("diff", "--name-only", "--no-renames", "--no-ext-diff", "-z", commit, "--"))

    def former_name(self, name: str, commit: str) -> str | None:
        """What a file was called at `commit`, if it has been moved since and has kept its suffix."""
        only = ("--diff-filter=R", "--find-renames=30%", "--name-status", "--no-ext-diff", "-z")
        words = self._list("diff", *only, commit, "--", f"*{Path(name).suffix}")
        return dict(zip(words[2::3], words[1::3], strict=True)).get(name)

    def extract(self, commit: str, paths: Iterable[str], folder: Path) -> None:
        """Write these files of `commit` under `folder`, as a checkout would, with LFS files fetched."""
        if not (paths := list(paths)):
            return
        index = folder.with_name(f"{folder.name}.index")
        folder.mkdir(parents=True, exist_ok=True)
        if not index.exists():
            _git(self.top, "read-tree", commit, GIT_INDEX_FILE=str(index))
        elsewhere = (f"--git-dir={self._ask('rev-parse', '--absolute-git-dir')}", f"--work-tree={folder}")
        listed = b"\0".join(map(os.fsencode, paths))
        command = (*elsewhere, "checkout-index", "--force", "-z", "--stdin")
        # A fetch that fails inside the checkout says only that a filter failed.
        _git(folder, *command, given=listed, GIT_INDEX_FILE=str(index), GIT_LFS_SKIP_SMUDGE="1")
        for path in paths:
            self._fetch_if_pointer(folder / path, f"{commit[:10]}:{path}")

    def _fetch_if_pointer(self, file: Path, name: str) -> None:
        if not file.is_symlink() and is_lfs_pointer(file):
            pointer = file.read_bytes()
            try:
                with file.open("wb") as content:
                    _git(self.top, "lfs", "smudge", given=pointer, into=content)
            except GitFailed as error:
                raise UserError(
                    f"{name} is in Git LFS, and couldn't be fetched. Install git-lfs, and run "
                    f" git lfs fetch  for that commit. {error}"
                ) from None

    def _find(self, ref: str) -> str | None:
        with suppress(GitFailed):
            return self._ask("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        return None

    def _is_shallow(self) -> bool:
        return self._ask("rev-parse", "--is-shallow-repository") == "true"

    def _ask(self, *arguments: str) -> str:
        return _text(_git(self.top, *arguments))

    def _list(self, *arguments: str) -> list[str]:
        return os.fsdecode(_git(self.top, *arguments)).split("\0")[:-1]


def current_commit(folder: Path) -> tuple[str | None, bool]:
    """The commit that `folder` is at, if it is in a repository, and whether tracked files differ from it."""
    with suppress(UserError):
        commit = _text(_git(folder, "rev-parse", "--verify", "HEAD"))
        return commit, bool(_git(folder, "status", "--porcelain", "--untracked-files=no"))
    return None, False


def is_lfs_pointer(file: Path) -> bool:
    return file.is_file() and file.stat().st_size <= 1024 and file.read_bytes().startswith(_LFS_POINTER)


def _text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


def _git(
    folder: Path, *arguments: str, given: bytes = b"", into: BinaryIO | None = None, **variables: str
) -> bytes:
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    quiet = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments],
            input=given,
            stdout=into or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=inherited | quiet | variables,
        )
    except FileNotFoundError:
        raise UserError("Reading commits needs git, which isn't on the PATH. Install it.") from None
    if done.returncode:
        raise GitFailed(f"git says: {' '.join(done.stderr.decode(errors='replace').split())[:500]}")
    return done.stdout or b""
