"""Cases: what an agent keeps of a fault that a night found, so that it can be explained with no suite.

explanations/ID/case.json       the workload, and both targets with their exact packages
explanations/ID/found.json      what the night's search had found when it ended
explanations/ID/reproducer/
explanations/failing/KEY.KIND   an empty mark for each series that is failing
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Self

from ..core.errors import UserError
from ..core.files import replacing
from ..core.home import FORMAT_VERSION, Home, refuse_newer
from ..core.records.base import FormatVersion, Record
from ..core.records.build import Build
from ..core.records.explanation import Explanation, case_id
from ..core.records.measurement import Measurement
from ..core.statuses import TIMED
from ..measure.races.baseline_files import SeriesName
from ..measure.steps import Pipeline, Setback
from ..models.prepare import prepare
from ..models.prepared import Prepared, ReadyBuild
from ..runtimes.environment import Environment
from ..runtimes.environments.resolve import restore_environment
from ..suite.target import Target
from ..suite.workload import Workload
from .explain import explain_builds
from .search import Search

_FILE = "case.json"
# Any other status is a matter of the suite or the machine, and its reason says so.
_FAULTS = ("mismatch", "crashed", "timeout", "unsupported")
_NO_PART_OF_A_TARGET = {"model_sha256", "model_source", "model_revision", "model_bytes"} | {
    "inputs_sha256",
    "dims",
    "seed",
    "chunk_rows",
}


class Installed(Record):
    target: Target
    environment: Environment

    def running(self, prepared: Prepared) -> ReadyBuild:
        return ReadyBuild(prepared, self.target, restore_environment(self.target, self.environment))


class Case(Record):
    format_version: FormatVersion = FORMAT_VERSION
    measurement_id: str
    workload: Workload
    build: Build
    bad: Installed
    good: Installed | None
    """The baseline's target, unless it has never run on these inputs."""
    min_change: float

    @classmethod
    def find(cls, home: Home, prefix: str) -> Self | None:
        paths = list(_folder(home).glob(f"{prefix}*/{_FILE}"))
        if len(paths) != 1:
            return None
        try:
            content = json.loads(paths[0].read_bytes())
            refuse_newer(content["format_version"], paths[0])
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{paths[0]} is damaged. Give explain a model and --target instead.") from error

    def folder(self, home: Home) -> Path:
        return _folder(home) / case_id(self.measurement_id)

    def write(self, home: Home) -> None:
        with replacing(self.folder(home) / _FILE) as draft:
            # A model's or a package's URL may hold credentials.
            draft.touch(mode=0o600)
            # Pydantic would turn a recipe's NaN into text.
            draft.write_text(json.dumps(self.model_dump(), default=str, indent=1))

    @property
    def unexplained(self) -> Explanation:
        return Explanation(workload=self.workload.name, target=self.bad.target.name, build=self.build)

    def explain(
        self, search: Search, folder: Path, on_found: Callable[[Explanation], None] = lambda found: None
    ) -> Explanation:
        def builds() -> tuple[ReadyBuild, ReadyBuild | None]:
            prepared = prepare(self.workload)
            search.step("installing the runtimes")
            return self.bad.running(prepared), self.good.running(prepared) if self.good else None

        return explain_builds(search, self.unexplained, builds, folder, self.min_change, on_found)


def new_cases(night: Pipeline) -> list[Case]:
    """The night's new faults that a runtime or a setting may have caused, in the order to explain them.

    That is the gravest first, as in an alert, but one of each target before any target's second.
    """
    begun = _failures_begun(night.home, night.results.measurements)
    new = [
        each
        for each in reversed(night.setbacks)
        if _is_searchable(each) and (each.measurement.status in TIMED or each.measurement.id in begun)
    ]
    new.sort(key=_gravity)
    turns: dict[tuple[str, str], int] = {}
    ranked = []
    for each in new:
        key = each.measurement.target, _kind(each.measurement)
        turns[key] = turns.get(key, 0) + 1
        ranked.append((turns[key], _case(each, night.suite.detection.min_change)))
    return [case for _, case in sorted(ranked, key=lambda pair: pair[0])]


def _failures_begun(home: Home, measurements: list[Measurement]) -> set[str]:
    """Those that open a finding. One that goes on from the night before doesn't, whatever its build."""
    folder, begun = _folder(home) / "failing", set()
    marks = {path.name for path in folder.glob("*")}
    for each in measurements:
        key = SeriesName(workload=each.workload, target=each.target, agent=each.agent).key
        if each.status in TIMED:
            for name in marks & {f"{key}.wrong_output", f"{key}.broken"}:
                (folder / name).unlink(missing_ok=True)
        elif each.status in _FAULTS and (name := f"{key}.{_kind(each)}") not in marks:
            folder.mkdir(parents=True, exist_ok=True)
            (folder / name).touch()
            begun.add(each.id)
    return begun


def _is_searchable(setback: Setback) -> bool:
    old, new, met = setback.baseline.build, setback.ready.build, setback.measurement.baseline_race
    if setback.measurement.status not in TIMED:
        return bool({"runtime", "settings"} & set(old.differences(new)))
    # Feeding a model in other chunks is a setting too, but no target's.
    targets = [each.model_dump(exclude=_NO_PART_OF_A_TARGET) for each in (old, new)]
    return met is not None and met.cause in ("runtime", "settings") and targets[0] != targets[1]


def _kind(measurement: Measurement) -> str:
    status = measurement.status
    return "slower" if status in TIMED else "wrong_output" if status == "mismatch" else "broken"


def _gravity(setback: Setback) -> tuple[int, float]:
    met = setback.measurement.baseline_race
    ratio = met.race.ratio if met and met.race else 1
    return ("wrong_output", "broken", "slower").index(_kind(setback.measurement)), -ratio


def _case(setback: Setback, min_change: float) -> Case:
    ready, baseline = setback.ready, setback.baseline
    old, new, workload = baseline.build, ready.build, ready.prepared.workload
    as_it_was = baseline.target.model_copy(update={"name": f"{ready.target.name} as it was"})
    is_comparable = setback.measurement.status in TIMED or (
        (old.inputs_sha256, old.chunk_rows) == (new.inputs_sha256, new.chunk_rows)
    )
    return Case(
        measurement_id=setback.measurement.id,
        workload=workload,
        build=new,
        bad=Installed(target=ready.target, environment=ready.environment),
        good=Installed(target=as_it_was, environment=baseline.environment) if is_comparable else None,
        min_change=workload.threshold or min_change,
    )


def _folder(home: Home) -> Path:
    return home.root / "explanations"
