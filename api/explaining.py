"""`explain`: the blame, remedies that were tried, and a reproducer."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ..engine.core.errors import UserError
from ..engine.core.home import Home
from ..engine.core.records.build import Build
from ..engine.core.records.explanation import Explanation, case_id
from ..engine.diagnosis import explain as searches
from ..engine.diagnosis.cases import Case
from ..engine.diagnosis.search import Search
from ..engine.diagnosis.spans import end_of
from ..engine.measure.races.race import OnProgress
from ..engine.suite.suite import Suite
from ..engine.suite.target import Target
from ..engine.suite.workload import Workload
from .arguments import Flags, Source, check_text, overrides_of, public_call, suite_of
from .racing import checked_budget, only_one, output_folder, parse_min_change

if TYPE_CHECKING:
    from ..warehouse.findings.finding import Finding

LIMIT_SECONDS = 300

Sides = tuple[Suite, Workload, Target, Target | None]


@public_call()
def explain(
    source: Source,
    /,
    *,
    good: str | None = None,
    to: Source | None = None,
    min_change: str | float | None = None,
    budget: float | None = None,
    home: Source | None = None,
    progress: OnProgress = lambda doing: None,
    **flags: Unpack[Flags],
) -> Explanation:
    """Explain a model's fault on a target, or a finding by its id, as `nightlap explain` does."""
    check_text(good=good)
    search = Search(Home.locate(home), checked_budget(budget) or LIMIT_SECONDS, progress)
    change = parse_min_change(min_change)
    is_id = isinstance(source, str) and re.fullmatch("[0-9a-f]{4,10}", source) and not Path(source).exists()
    if is_id and (good or overrides_of(flags).model_dump(exclude_defaults=True)):
        raise UserError("A finding names its own workload and targets. Give its id without those flags.")

    subject = _looked_up(str(source), search.home) if is_id else None
    if isinstance(subject, Case):
        case = subject.model_copy(update={"min_change": change or subject.min_change})
        folder = output_folder(to, "reproducer", case.workload)
        return _noting_a_new_model(case.explain(search, folder), case.build)
    sides, build = _of_finding(subject, search.home) if subject else (_named(source, good, flags), None)
    suite, workload, bad, other = sides
    min_share = change or workload.threshold or suite.detection.min_change
    folder = output_folder(to, "reproducer", workload)
    found = searches.explain(search, workload, bad, other, folder, min_share)
    return _noting_a_new_model(found, build)


def _noting_a_new_model(found: Explanation, measured: Build | None) -> Explanation:
    if not (measured and found.build) or measured.model_sha256 == found.build.model_sha256:
        return found
    note = "The model has changed since the finding, and this is about the model as it is now."
    return found.model_copy(update={"notes": [*found.notes, note]})


def _named(source: Source, good: str | None, flags: Flags) -> Sides:
    suite = suite_of([source], flags)
    workload = only_one(suite.workloads, source, "workloads", "--only")
    bad = only_one(suite.targets, source, "targets", "--target")
    if good is None:
        return suite, workload, bad, None
    if good[:1].isdigit() or good == "latest":
        return suite, workload, bad, end_of(bad, good).model_copy(update={"python": None})
    others = suite_of([source], {**flags, "targets": [good]}).targets
    return suite, workload, bad, only_one(others, source, "targets", "--good")


def _looked_up(id_: str, home: Home) -> "Case | Finding":
    """A night's own record of a fault comes first, since it has the exact packages of both sides."""
    from ..warehouse.findings.store import load_findings

    findings = load_findings(home)
    # A group is explained by its worst member, which comes first.
    groups = {each.group: each for each in reversed(findings) if each.group and each.group.startswith(id_)}
    matching = [each for each in findings if each.id.startswith(id_)] or list(groups.values())
    if not matching and (case := Case.find(home, id_)):
        return case
    if len(matching) != 1:
        many = f"{len(matching)} findings start" if matching else "There is no file, and no finding starts,"
        raise UserError(f"{many} with {id_}. `nightlap findings --all` lists the ids.")
    searched = matching[0].explanation and matching[0].explanation.measurement_id
    return (searched and Case.find(home, case_id(searched))) or matching[0]


def _of_finding(finding: "Finding", home: Home) -> tuple[Sides, Build | None]:
    """The series from its suite, with the runtime and settings of the nights before and after the change."""
    from ..warehouse.findings.subject import subject_of
    from ..warehouse.query import reading

    with reading(home) as db:
        subject = subject_of(db, finding)
    if subject.suite:
        suite = suite_of([subject.suite], {})
        series = [(w, t) for w, t in suite.pairs() if (w.name, t.name) == (finding.workload, finding.target)]
    else:
        assert subject.bad
        suite = suite_of([subject.bad.model_source], {"dims": subject.bad.dims, "targets": finding.target})
        series = suite.pairs()
    if not series:
        raise UserError(
            f"{subject.suite} no longer has {finding.workload} on {finding.target}. "
            "Give explain a model and --target instead."
        )
    workload, target = series[0]
    good = _as_built(target, subject.good, f"{target.name} as it was") if subject.good else None
    bad = _as_built(target, subject.bad, target.name) if subject.bad else target
    return (suite, workload, bad, good), subject.bad


def _as_built(target: Target, build: Build, name: str) -> Target:
    keys = build.model_dump(include={"runtime", "device", "threads", "options", "provider_options"})
    release = {} if target.python or target.packages else {"version": build.runtime_version}
    return target.model_copy(update={**keys, **release, "name": name})
