"""A suite and its files as they were at a commit, in a folder of their own."""

import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..core.errors import NotMeasured, UserError
from ..core.git import SUBMODULE, SYMLINK, Repository, is_lfs_pointer
from ..core.home import cache_folder
from ..suite.folders import is_archive, model_in
from ..suite.sources import Overrides, is_suite, suite_from_sources
from ..suite.suite import Suite
from .model_file import weight_files

_STAGE = re.compile("(en|de)coder_")


@contextmanager
def snapshot_folder() -> Iterator[Path]:
    """In the cache, since the temporary folder is often memory, and too small for models."""
    with tempfile.TemporaryDirectory(dir=cache_folder("commits"), ignore_cleanup_errors=True) as folder:
        yield Path(folder).resolve()


def repository_of(source: str) -> Repository:
    if "://" in source:
        raise UserError(
            "Commits are read from a clone, and this source is a URL. Give a suite or a model in git."
        )
    return Repository.around(_real_folder(source))


def export_parts(model: Path, neighbours: Iterable[Path]) -> list[Path]:
    """The neighbours that decoding reads with a model: its settings, and an export's other stages."""
    names = {each.name: each for each in neighbours if each != model}
    is_staged = "genai_config.json" in names or _STAGE.match(model.name)
    stages = [name for name in names if is_staged and name.endswith(".onnx")]
    wanted = stages if "genai_config.json" in names else filter(_STAGE.match, stages)
    return [names[name] for name in sorted({*wanted, "config.json", "genai_config.json"} & names.keys())]


def settings_above(model: Path) -> list[Path]:
    """A copy of a hub's repository has its models in onnx/, and their settings above that."""
    return [model.parents[1] / "config.json"] if model.parent.name == "onnx" else []


class UnreadableSuite(UserError):
    """The commit has the source, but it can't be used as it is there."""


class Snapshot:
    """Only what a suite names is taken from git, and only if the work tree's copy differs."""

    def __init__(self, repository: Repository, commit: str, folder: Path) -> None:
        self.commit = commit
        self.untracked: set[str] = set()
        """Paths that git doesn't have, for which the work tree's files stand in."""
        self.origins: dict[str, str] = {}
        """The work tree's path for each copy."""
        self._repository, self._top = repository, repository.top
        # A model.onnx is named after its folder, so the copy is called what the work tree is.
        self._root = folder / commit / self._top.name
        self._modes = repository.files(commit)
        self._extracted: set[str] = set()
        self._located: dict[str, str] = {}
        self._built = False
        self._extract({name for name, mode in self._modes.items() if mode == SYMLINK})

    def build(self, command: str) -> None:
        """Check out every file, and run a shell command in the copy of the current folder."""
        self._extract({name for name, mode in self._modes.items() if mode != SUBMODULE})
        here = Path.cwd()
        folder = self._root / here.relative_to(self._top) if here.is_relative_to(self._top) else self._root
        folder.mkdir(parents=True, exist_ok=True)
        done = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env={**os.environ, "NIGHTLAP_COMMIT": self.commit},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if done.returncode:
            lines = done.stdout.decode(errors="replace").strip().splitlines()[-2:]
            # An indented line before the last is a traceback's code, or the carets under it.
            last_words = " ".join(lines[-1:] if lines and lines[0][:1].isspace() else lines)[-300:]
            raise NotMeasured("unavailable", f"--build exited with status {done.returncode}. {last_words}")
        self._built = True

    def suite(self, source: str, overrides: Overrides) -> Suite | None:
        """What `source` was at this commit; None if it wasn't there."""
        path, spelt = _real_folder(source), Path(os.path.normpath(Path(source).expanduser().absolute()))
        # A link on the way to a model may have led elsewhere at this commit.
        path = spelt if not is_suite(source) and spelt.is_relative_to(self._top) else path
        copy = self._root / path.relative_to(self._top)
        self._take(copy.resolve())
        if not copy.exists():
            return None
        try:
            suite = suite_from_sources([str(copy)], overrides)
        except UserError as error:
            words, commit = self.plain(str(error)), self.commit[:10]
            raise UnreadableSuite(words if commit in words else f"At {commit}: {words}") from None
        if not is_suite(source):
            models = (str(workload.model) for workload in suite.workloads)
            self.origins |= {model: model.replace(str(copy), str(spelt), 1) for model in models}
            return suite

        def moved(text: str) -> str:
            is_relative = Path(text).is_relative_to(copy.parent)
            return self._locate(
                str(path.parent / Path(text).relative_to(copy.parent)) if is_relative else text
            )

        pairs = [
            (_with_paths(workload, moved), _with_paths(target, moved)) for workload, target in suite.pairs()
        ]
        return replace(suite, series=tuple(pairs), chosen=None)

    def former_source(self, source: str) -> str:
        """Where a suite was at this commit, if it has been moved since."""
        if not (is_suite(source) and self.is_added(source)):
            return source
        former = self._repository.former_name(str(_real_folder(source).relative_to(self._top)), self.commit)
        return str(self._top / former) if former else source

    def is_added(self, source: str) -> bool:
        """Whether git has a file now that it didn't at this commit."""
        return str(_real_folder(source).relative_to(self._top)) in self._changed - self._modes.keys()

    def plain(self, text: str) -> str:
        """Paths of this snapshot as git spells them, since its folder will be gone when they are read."""
        return text.replace(f"{self._root}/", f"{self.commit[:10]}:")

    def _locate(self, text: str) -> str:
        archive, mark, inner = text.rpartition("#")
        if is_archive(Path(archive)):
            return self._locate(archive) + mark + inner
        if text not in self._located:
            self._located[text] = self._copy_of(text)
            self.origins[self._located[text]] = text
        return self._located[text]

    def _copy_of(self, text: str) -> str:
        path = _real_folder(text)
        spelt = Path(os.path.normpath(text))
        inside = next((each for each in (spelt, path) if each.is_relative_to(self._top)), None)
        if inside is None:
            return text
        copy = (self._root / inside.relative_to(self._top)).resolve()
        if not copy.is_relative_to(self._root):
            # A link leads out of the repository. A relative one does so from the work tree.
            outside = copy if copy.exists() else (self._top / os.path.relpath(copy, self._root)).resolve()
            return text if outside == path.resolve() else str(outside)
        name = copy.relative_to(self._root)
        if self._built and copy.exists():
            return str(copy)
        names = self._tracked(copy)
        if not names and str(name) not in self._changed:
            submodule = next((str(up) for up in name.parents if self._modes.get(str(up)) == SUBMODULE), None)
            if submodule is None or submodule in self._changed:
                self.untracked.add(text)
            return text
        if path.resolve() == self._top / name and path.exists() and not self._differs(name, names):
            if self._has_ignored_files(self._top / name):
                self.untracked.add(text)
            return text
        self._take(copy)
        return str(copy)

    def _differs(self, name: Path, names: set[str]) -> bool:
        changed = [Path(each) for each in self._changed if Path(each).is_relative_to(name.parent)]
        parts = self._with_parts(self._root / name)
        names = names | {str(part.relative_to(self._root)) for part in parts}
        if names & self._changed or any(each.is_relative_to(name) for each in changed):
            return True
        # Reading a model for the names of its weight files is slow, so only if a neighbour has changed.
        weights = [file for part in parts for file in self._weights_of(part)] if changed else []
        return any(self._tracked(file) & self._changed for file in weights)

    def _weights_of(self, copy: Path) -> list[Path]:
        """Those of a model that hasn't changed, which the work tree has unless LFS files were skipped."""
        own = self._top / copy.relative_to(self._root)
        if is_lfs_pointer(own):
            self._extract(self._tracked(copy))
            return _weights(copy)
        return [self._root / file.relative_to(self._top) for file in _weights(own)]

    def _has_ignored_files(self, path: Path) -> bool:
        """Whether git lacks a model's weights, or the model of a folder whose settings it has."""

        def is_ignored(file: Path) -> bool:
            return str(file.relative_to(self._top)) not in self._modes

        folder = path if path.is_dir() else path.parent
        strays = [each for each in folder.iterdir() if each.name[0] != "." and is_ignored(each)]
        # Reading a model for the names of its weight files is slow, so only if there might be one.
        with suppress(NotMeasured):
            if strays:
                model = model_in(path) if path.is_dir() else path
                parts = [model, *(each for each in export_parts(model, strays) if each.suffix == ".onnx")]
                return any(is_ignored(file) for part in parts for file in (part, *_weights(part)))
        return False

    def _take(self, copy: Path) -> None:
        for part in self._with_parts(copy):
            self._extract(self._tracked(part))
            self._extract({name for file in _weights(part) for name in self._tracked(file.resolve())})

    def _with_parts(self, copy: Path) -> list[Path]:
        if copy.suffix.lower() != ".onnx" or not copy.is_relative_to(self._root):
            return [copy]
        folder = str(copy.relative_to(self._root)).rpartition("/")[0]
        names = (name for name in (*self._modes, *self._changed) if name.rpartition("/")[0] == folder)
        above = settings_above(copy) if folder else []
        return [copy, *export_parts(copy, (self._root / name for name in names)), *above]

    def _tracked(self, copy: Path) -> set[str]:
        """The files of the commit at or under this path, with those that their links lead to."""
        found, waiting = set[str](), [copy]
        while waiting:
            if (path := waiting.pop()).is_relative_to(self._root):
                name = str(path.relative_to(self._root))
                prefix = "" if path == self._root else f"{name}/"
                under = [name] if name in self._modes else [n for n in self._modes if n.startswith(prefix)]
                new = {each for each in under if self._modes[each] != SUBMODULE} - found
                found |= new
                waiting += [Path(os.path.realpath(self._root / n)) for n in new if self._modes[n] == SYMLINK]
        return found

    def _extract(self, names: set[str]) -> None:
        self._repository.extract(self.commit, names - self._extracted, self._root)
        self._extracted |= names

    @cached_property
    def _changed(self) -> set[str]:
        return self._repository.changed_since(self.commit)


def _real_folder(text: str) -> Path:
    """Links are resolved in the folder, as git does. The last part may itself be a tracked link."""
    path = Path(text).expanduser().absolute()
    return path.resolve() if path.name == ".." else path.parent.resolve() / path.name


def _weights(path: Path) -> list[Path]:
    with suppress(NotMeasured, OSError):
        if path.suffix.lower() == ".onnx":
            return [path.parent / name for name in weight_files(path)]
    return []


def _with_paths(value: Any, moved: Callable[[str], str]) -> Any:
    """A copy with each absolute path moved, whichever key holds it."""
    match value:
        case BaseModel():
            fields = {key: _with_paths(item, moved) for key, item in value if key not in ("name", "was")}
            return value.model_copy(
                update={k: item for k, item in fields.items() if item != getattr(value, k)}
            )
        case dict():
            return {key: _with_paths(item, moved) for key, item in value.items()}
        case list():
            return [_with_paths(item, moved) for item in value]
        case str() if value.startswith("/"):
            return moved(value)
    return value
