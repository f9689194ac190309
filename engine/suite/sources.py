"""From the command line's sources and flags to one `Suite`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..core.errors import UserError
from .answers import Quality
from .errors import checked
from .loading import BUILTIN, parse_suite, read_toml
from .names import matches, source_names
from .settings import Timing
from .suite import Suite
from .target import DEFAULT_TARGET, Target, parse_target
from .workload import Workload


class Overrides(BaseModel, frozen=True, defer_build=True):
    """The flags that measuring commands share."""

    targets: list[str] = []
    threads: int | None = None
    dims: dict[str, int] = {}
    runs: int | None = None
    warmup: int | None = None
    min_seconds: float | None = None
    data_set: int | None = None
    only: list[str] = []
    data: Path | None = None
    labels: str | None = None
    metric: str | None = None

    def given(self, *keys: str) -> dict[str, Any]:
        return self.model_dump(include=set(keys), exclude_defaults=True)


_TIMING = ("runs", "warmup", "min_seconds")
_QUALITY = ("data", "labels", "metric")


def suite_from_sources(sources: Sequence[str], overrides: Overrides | None = None) -> Suite:
    """One suite from suite files, models, folders and URLs; with no source, the built-in one."""
    overrides = overrides or Overrides()
    _check_flags(overrides)
    files = [Path(source) for source in dict.fromkeys(sources) if is_suite(source)]
    suites = [_from_file(path, overrides) for path in files]
    if models := [source for source in sources if not is_suite(source)]:
        suites.append(_from_models(models, overrides))
    if not sources:
        # Trying nightlap once mustn't leave series that go stale.
        suites.append(replace(_from_file(BUILTIN, overrides), schedule=None))
    return _with_workload_flags(_merged(suites).narrow(workloads=overrides.only), overrides)


def is_suite(source: str) -> bool:
    return "://" not in source and source.lower().endswith(".toml")


def _check_flags(overrides: Overrides) -> None:
    flags: list[tuple[Any, dict[str, Any], Sequence[str]]] = [
        (Timing, {}, _TIMING),
        (Target, {"name": "-"}, ["threads"]),
        (Workload, {"name": "-"}, ["data_set"]),
    ]
    for kind, required, keys in flags:
        for key, value in overrides.given(*keys).items():
            checked(kind, {**required, key: value}, f"--{key.replace('_', '-')}")


def _from_file(path: Path, overrides: Overrides) -> Suite:
    data, root = read_toml(path), path.absolute().parent
    suite = parse_suite(data, root, str(path))
    if overrides.dims or overrides.threads:
        suite = parse_suite(_with_sweeps_replaced(data, overrides), root, str(path))
    suite = replace(suite, ad_hoc=bool(overrides.given(*_TIMING, *_QUALITY, "threads", "dims", "data_set")))
    own = {text: [t for t in suite.targets if matches(text, t.name)] for text in overrides.targets}
    if all(own.values()):
        return suite.narrow(targets=overrides.targets)
    targets = {t.name: t for text, found in own.items() for t in found or [_flag_target(text, overrides)]}
    return replace(
        suite, series=tuple((w, t) for w in suite.workloads for t in targets.values()), ad_hoc=True
    )


def _with_sweeps_replaced(data: Mapping[str, Any], overrides: Overrides) -> dict[str, Any]:
    """A flag replaces a swept list before it is expanded, so names say what is measured."""
    workloads = [
        {**table, **{group: _resized(table.get(group, {}), overrides.dims) for group in ("dims", "params")}}
        for table in data["workload"]
    ]
    targets = [{**table, **overrides.given("threads")} for table in data.get("target") or [{}]]
    exclusions = [rule for rule in data.get("exclude", []) if not _names_replaced_key(rule, overrides)]
    return {**data, "workload": workloads, "target": targets, "exclude": exclusions}


def _resized(sizes: Mapping[str, Any], dims: Mapping[str, int]) -> dict[str, Any]:
    """A generator's `batch` is both a param and a dimension of its model."""
    return {name: dims.get(name, size) for name, size in sizes.items()}


def _names_replaced_key(rule: Mapping[str, str], overrides: Overrides) -> bool:
    """Such a rule speaks of points that the flags have taken out of the sweep."""
    keys = [*overrides.dims, *overrides.given("threads")]
    return any(f"{key}=" in pattern for key in keys for pattern in rule.values())


def _from_models(sources: Sequence[str], overrides: Overrides) -> Suite:
    """Here the flags are the suite, so they override nothing and the run isn't ad hoc."""
    models = list(dict.fromkeys(model for source in sources for model in _models_at(source)))
    workloads = [
        Workload(name=name, model=model) for name, model in zip(source_names(models), models, strict=True)
    ]
    targets = [_flag_target(text, overrides) for text in dict.fromkeys(overrides.targets or [DEFAULT_TARGET])]
    root = next((Path(model).parent for model in models if "://" not in model), None)
    return Suite(name="command line", root=root, series=tuple((w, t) for w in workloads for t in targets))


def _models_at(source: str) -> list[str]:
    if "://" in source:
        return [source]
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    if not path.is_dir():
        return [str(path)]
    from .folders import find_models

    if found := find_models(path):
        return [str(model) for model in found]
    raise UserError(f"{source} holds no .onnx file, test folder or archive. Name one of those, or a suite.")


def _flag_target(text: str, overrides: Overrides) -> Target:
    return parse_target(text).model_copy(update=overrides.given("threads"))


def _merged(suites: Sequence[Suite]) -> Suite:
    """Several sources as one suite, with the settings of the first."""
    if len(suites) == 1:
        return suites[0]
    for what in ("workloads", "targets"):
        known: dict[str, object] = {}
        for item in (item for suite in suites for item in getattr(suite, what)):
            if known.setdefault(item.name, item) != item:
                raise UserError(f'Two sources have different {what} called "{item.name}". Rename one.')
    series = {(w.name, t.name): (w, t) for suite in suites for w, t in suite.series}
    chosen = {(w.name, t.name): (w, t) for suite in suites for w, t in suite.pairs()}
    return replace(
        suites[0],
        name=" + ".join(sorted({suite.name for suite in suites})),
        source=None,
        path=None,
        series=tuple(series.values()),
        chosen=tuple(chosen.values()),
        ad_hoc=any(suite.ad_hoc for suite in suites),
    )


def _with_workload_flags(suite: Suite, overrides: Overrides) -> Suite:
    shared = len({workload.model or workload.generate for workload in suite.workloads}) > 1
    changed = {
        workload.name: workload.model_copy(
            update={
                "dims": workload.dims | overrides.dims,
                "spare_dims": [name for name in overrides.dims if shared and name not in workload.dims],
                "timing": workload.timing.model_copy(update=overrides.given(*_TIMING)),
                "quality": _quality(workload, overrides),
                **overrides.given("data_set"),
            }
        )
        for workload in suite.workloads
    }
    return replace(
        suite, chosen=tuple((changed[workload.name], target) for workload, target in suite.pairs())
    )


def _quality(workload: Workload, overrides: Overrides) -> Quality | None:
    if not (flags := overrides.given(*_QUALITY)):
        return workload.quality
    if "data" in flags:
        flags["data"] = str(flags["data"])
    elif workload.quality is None:
        raise UserError(f"--{next(iter(flags))} needs examples to work on. Add --data FILE.")
    own = workload.quality.model_dump() if workload.quality else {}
    return checked(Quality, own | flags, "The flags").located(Path.cwd(), workload.name)
