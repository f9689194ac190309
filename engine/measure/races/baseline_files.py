"""Baselines in the home: a file for each series, and one copy of each model that any of them needs.

baselines/series/KEY.json
baselines/models/SHA256/files/model.onnx     with its external data
baselines/models/SHA256/parts/NAME/          the same for each of its parts, such as a decoder's encoder
baselines/models/SHA256/series/KEY           an empty mark for each series that needs the model
"""

import json
import shutil
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from ...core.errors import NotMeasured
from ...core.files import replacing
from ...core.home import FORMAT_VERSION, Home, refuse_newer
from ...core.records.base import FormatVersion, Record, fingerprint
from ...core.records.build import Build
from ...models.model_file import describe_model, weight_files
from ...models.prepared import ModelFile
from ...runtimes.environment import Environment
from ...suite.target import Target


class SeriesName(Record):
    workload: str
    target: str
    agent: str

    @property
    def key(self) -> str:
        return fingerprint([self.workload, self.target, self.agent])[:32]


class Tries(Record):
    """The races between a baseline and one later build."""

    measurement_ids: list[str] = []
    decided: bool = False


class Baseline(Record):
    format_version: FormatVersion = FORMAT_VERSION
    series: SeriesName
    build: Build
    target: Target
    environment: Environment
    commit: str | None = None
    """The latest commit of the suite's repository at which this build was measured."""
    tries: dict[str, Tries] = {}
    """By the later build's id."""


class DamagedBaseline(Exception):
    """A baseline's file or model isn't what was stored."""


def read_baseline(home: Home, series: SeriesName) -> Baseline | None:
    path = _series_file(home, series)
    try:
        content = json.loads(path.read_bytes())
        refuse_newer(content["format_version"], f"The baseline {path}")
        return Baseline.model_validate(content)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedBaseline(f"its file {path} is damaged") from error


def stored_model(home: Home, build: Build) -> ModelFile:
    path = _model_path(home, build.model_sha256)
    if model := _intact(path, build):
        return model
    raise DamagedBaseline(f"its copy of the model, {path}, is missing or damaged")


def write_baseline(home: Home, baseline: Baseline, model: ModelFile | None, former: Baseline | None) -> None:
    """Put `baseline` in the place of `former`, keeping a copy of `model` if that is given.

    A model that was overwritten since it was measured can't be kept, and then nothing changes.
    """
    with baselines_lock(home):
        if not keep_model(home, model, baseline.build, baseline.series.key):
            return
        with replacing(_series_file(home, baseline.series)) as draft:
            # A package's URL may hold credentials.
            draft.touch(mode=0o600)
            draft.write_text(baseline.model_dump_json(indent=1), encoding="utf-8")
        if former and former.series != baseline.series:
            _series_file(home, former.series).unlink(missing_ok=True)
        held = baseline.build.model_sha256, baseline.series.key
        if former and (former.build.model_sha256, former.series.key) != held:
            release_model(home, former.build, former.series.key)


def baselines_lock(home: Home) -> FileLock:
    """Hold it to keep or release a model."""
    return FileLock(home.create().root / "baselines" / ".lock")


def keep_model(home: Home, model: ModelFile | None, build: Build, holder: str) -> bool:
    """Mark the build's model as needed by `holder`, and copy it in if it is given. False if that fails."""
    if model and not _copy_model(home, model, build):
        return False
    mark = _mark(home, build, holder)
    mark.parent.mkdir(parents=True, exist_ok=True)
    mark.touch()
    return True


def release_model(home: Home, build: Build, holder: str) -> None:
    mark = _mark(home, build, holder)
    mark.unlink(missing_ok=True)
    if not any(mark.parent.glob("*")):
        shutil.rmtree(mark.parent.parent, ignore_errors=True)


def _copy_model(home: Home, model: ModelFile, build: Build) -> bool:
    kept = _model_path(home, build.model_sha256)
    if _intact(kept, build):
        return True
    try:
        for name, part in model.parts.items():
            _copy_files(part.path, _parts_folder(kept) / name / kept.name)
        _copy_files(model.path, kept)
    except (NotMeasured, FileNotFoundError):
        pass
    if _intact(kept, build):
        return True
    for folder in (kept.parent, _parts_folder(kept)):
        shutil.rmtree(folder, ignore_errors=True)
    return False


def _copy_files(model: Path, kept: Path) -> None:
    copies = {kept.parent / name: model.parent / name for name in weight_files(model)}
    for copy, original in {**copies, kept: model}.items():
        with replacing(copy) as draft:
            shutil.copyfile(original, draft)


def _intact(path: Path, build: Build) -> ModelFile | None:
    try:
        files = _parts_folder(path).glob(f"*/{path.name}")
        parts = {each.parent.name: describe_model(each, build.model_source) for each in files}
        model = replace(describe_model(path, build.model_source), revision=build.model_revision, parts=parts)
    except (NotMeasured, FileNotFoundError):
        return None
    return model if model.whole_sha256 == build.model_sha256 else None


def _parts_folder(kept: Path) -> Path:
    return kept.parents[1] / "parts"


def _series_file(home: Home, series: SeriesName) -> Path:
    return home.root / "baselines" / "series" / f"{series.key}.json"


def _model_path(home: Home, sha256: str) -> Path:
    return home.root / "baselines" / "models" / sha256 / "files" / "model.onnx"


def _mark(home: Home, build: Build, holder: str) -> Path:
    return _model_path(home, build.model_sha256).parents[1] / "series" / holder
