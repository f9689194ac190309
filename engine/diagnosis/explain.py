"""Explaining a wrong output, a failure or a slowdown: blame, remedies that were tried, and a reproducer."""

import math
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from packaging.version import Version

from ..core.errors import NotMeasured
from ..core.records.explanation import Explanation, Remedy, Reproducer
from ..core.statuses import TIMED
from ..measure.host_lock import host_lock
from ..measure.profiling import profile
from ..models.prepare import prepare
from ..models.prepared import Prepared, ReadyBuild
from ..runtimes.environment import host_environment
from ..runtimes.environments.resolve import resolve_environment
from ..stats.operators import operator_changes
from ..suite.target import Target
from ..suite.workload import Workload
from ..validation.references.audit import node_name
from . import reproducer
from .faults import MOST, Failure, Fault, Slowdown, quick_times_ms
from .messages import remedy_sentence, settings_words
from .reduction import (
    Cut,
    Recording,
    Shows,
    buried_weights,
    outputs_of,
    reduce,
    weight_names,
    with_random_weights,
)
from .remedies import Changes, blame_optimizers, changed_options, disabling, other_releases, other_settings
from .search import OutOfTime, Search
from .snippets import python_lines, suite_lines

_RACE_SECONDS, _REMEDY_RACE_SECONDS = 30, 10
_PROFILES = 2
_UNOPTIMISED = Target(name="unoptimised onnxruntime", options={"graph_optimization_level": "disable"})


def explain(
    search: Search, workload: Workload, bad: Target, good: Target | None, folder: Path, min_change: float
) -> Explanation:
    def builds() -> tuple[ReadyBuild, ReadyBuild | None]:
        prepared = prepare(workload)
        search.step("installing the runtimes")
        faulty = ReadyBuild(prepared, bad, resolve_environment(bad))
        return faulty, ReadyBuild(prepared, good, resolve_environment(good)) if good else None

    return explain_builds(
        search, Explanation(workload=workload.name, target=bad.name), builds, folder, min_change
    )


def explain_builds(
    search: Search,
    known: Explanation,
    builds: Callable[[], tuple[ReadyBuild, ReadyBuild | None]],
    folder: Path,
    min_change: float,
    on_found: Callable[[Explanation], None] = lambda found: None,
) -> Explanation:
    """Gives the best so far when the budget is spent, or on Ctrl-C. `on_found` hears of each advance.

    `builds` makes the faulty build and the good one, within the budget.
    Raises `NotMeasured` if there is nothing to search: a target isn't usable here, or the good one fails too.
    """
    reproducer.check_folder(folder)
    try:
        with search.within_budget():
            search.step("preparing the model")
            bad, good = builds()
    except OutOfTime:
        return known.model_copy(update={"stopped": "budget"})
    with tempfile.TemporaryDirectory(prefix="nightlap-") as scratch:
        inquiry = _Inquiry(search, bad, good, min_change, folder, Path(scratch), known, on_found)
        inquiry.note(build=bad.build)
        try:
            with search.within_budget():
                if fault := inquiry.diagnose():
                    inquiry.try_the_good_release()
                    inquiry.try_settings(fault)
                    inquiry.cut_down(fault)
                    inquiry.try_releases(fault)
        except (OutOfTime, KeyboardInterrupt) as stop:
            inquiry.note(stopped="budget" if isinstance(stop, OutOfTime) else "interrupt")
            inquiry.keep_smallest_cut()
    if inquiry.found.reproducer:
        reproducer.write_report(inquiry.found, bad, inquiry.figures)
    return inquiry.found


@dataclass
class _Inquiry:
    search: Search
    bad: ReadyBuild
    good: ReadyBuild | None
    min_change: float
    folder: Path
    scratch: Path
    found: Explanation
    on_found: Callable[[Explanation], None]
    fixed: list[ReadyBuild] = field(default_factory=list)
    """The builds of the remedies that hold."""
    figures: str = ""
    smallest: Cut | None = None
    """The latest cut that showed the fault, while the cutting goes on."""

    def note(self, **keys: Any) -> None:
        self.found = self.found.model_copy(update=keys)
        self.on_found(self.found)

    def remark(self, sentence: str) -> None:
        self.note(notes=[*self.found.notes, sentence])

    def diagnose(self) -> Fault | None:
        search, bad, good = self.search, self.bad, self.good
        symptom = search.validate(bad, f"validating {bad.target.name}")
        if symptom.status in ("invalid", "unavailable"):
            raise NotMeasured(symptom.status, symptom.reason or "")
        if good and (other := search.validate(good, f"validating {good.target.name}")).status not in TIMED:
            raise NotMeasured(other.status, f"{good.target.name} isn't good either. {other.reason}")
        if symptom.status not in TIMED:
            self.note(
                problem="wrong_output" if symptom.status == "mismatch" else "broken", reason=symptom.reason
            )
            return Failure(search, bad, symptom)
        if symptom.status == "unvalidated":
            self.remark(f"Its outputs couldn't be checked. {symptom.reason}")
        if good:
            return self._slowdown(good)
        self.note(problem="none")
        self.remark("Its speed wasn't judged. To explain a slowdown, name the faster target with --good.")
        return None

    def _slowdown(self, good: ReadyBuild) -> Slowdown | None:
        race = self.search.race(good, self.bad, "racing the two targets", self.min_change, _RACE_SECONDS)
        self.note(ratio=race.ratio, low=race.low, high=race.high)
        if race.verdict == "inconclusive":
            self.remark(
                "The race was undecided, so a slowdown isn't ruled out. Try again on a quiet machine."
            )
        self.note(problem="slower" if race.verdict == "slower" else "none")
        if race.verdict != "slower":
            return None
        (old_ms,) = quick_times_ms(self.search, "timing the good target", good) or [race.old.median_ms]
        self.note(op_type=self._slow_operator(good, race.ratio))
        return Slowdown(self.search, self.bad, good, race.ratio, old_ms * (race.ratio - 1))

    def _slow_operator(self, good: ReadyBuild, ratio: float) -> str | None:
        """The operator type, as the runtime has fused it, that most of the slowdown is in."""
        self.search.step("profiling both targets")
        with suppress(NotMeasured), host_lock(self.search.listener):
            old, new = ([profile(side) for _ in range(_PROFILES)] for side in (good, self.bad))
            for change in operator_changes(old, new, 1, ratio)[:1]:
                return change.op_type if change.delta_ms >= MOST * (ratio - 1) else None
        return None

    def try_settings(self, fault: Fault) -> None:
        """The narrowest that holds is enough: the blamed optimisers, or else the first option that helps."""
        if (names := blame_optimizers(fault)) and self._offer(disabling(self.bad, names)):
            self.note(optimizers=names)
            return
        if self.found.problem == "wrong_output":
            located = self.search.validate(
                self.bad, "looking for the first wrong node", diagnose=True
            ).validation
            if where := located and located.divergence:
                self.note(node=where.node, op_type=where.op_type)
        for changes in other_settings(self.bad, self.good):
            words = settings_words(changes)
            fixed = fault.is_fixed(self.search.candidate(self.bad, **changes), f"trying {words}")
            if holds := fixed and self._offer(changes):
                self.note(options=changed_options(self.bad, changes))
                return
            if holds is False:
                self.note(tried=[*self.found.tried, words])

    def try_the_good_release(self) -> None:
        """It comes first, so that a search that is cut short, or has no index, still has a remedy."""
        good, bad = self.good, self.bad
        if not good or good.target.runtime != bad.target.runtime or _has_own_build(bad, good):
            return
        if (version := good.environment.runtime_version) != bad.environment.runtime_version:
            with suppress(NotMeasured):
                self._offer({"version": version})

    def try_releases(self, fault: Fault) -> None:
        if _has_own_build(self.bad):
            self.remark("No other release was tried, since the target brings a build of its own.")
            return
        try:
            for version, span in other_releases(fault, self.good):
                if any(version and version == each.version for each in self.found.remedies):
                    continue
                holds = self._offer({"version": version}) if version else False
                if holds is False:
                    self.note(tried=[*self.found.tried, f"the release {version}" if version else span])
                elif holds and self.found.reproducer and self.found.reproducer.fails_on:
                    self._run_script(self.fixed[-1])
        except NotMeasured as error:
            self.remark(f"No other release was tried. {error.reason}")

    def _offer(self, changes: Changes) -> bool | None:
        """Validate and race a candidate that seems to help, and list it if it does. None if undecided."""
        words, slower = settings_words(changes), self.found.problem == "slower"
        candidate = self.search.candidate(self.bad, **changes)
        validated = self.search.validate(candidate, f"validating with {words}")
        if validated.status not in TIMED:
            return False
        remedy = Remedy(
            **changes,
            status=validated.status,
            reason=validated.reason,
            suite=suite_lines(changes),
            python="" if "version" in changes else python_lines(candidate.target),
        )
        rival = self.bad if self.found.problem != "broken" else self.good or next(iter(self.fixed), None)
        before = self.found.remedies
        if not slower:
            # It already holds, whether or not there is time to race it.
            self.note(remedies=_in_order([*before, remedy]))
        if rival:
            try:
                ratio, low, high = self._raced(rival, candidate, words)
            except NotMeasured:
                self.note(remedies=before)
                return False
            whole = self.found.ratio or 1
            if slower and ratio * whole - 1 > (1 - MOST) * (whole - 1):
                return False
            if slower and high >= 1:
                self.remark(f"{words} may help, but its race was undecided. Try again on a quiet machine.")
                return None
            figures = {"ratio": ratio, "low": low, "high": high, "against": rival.target.name}
            self.note(remedies=_in_order([*before, remedy.model_copy(update=figures)]))
        named = candidate.target.model_copy(update={"name": f"{self.bad.target.name} with {words}"})
        self.fixed.append(replace(candidate, target=named))
        return True

    def _raced(self, rival: ReadyBuild, candidate: ReadyBuild, words: str) -> tuple[float, float, float]:
        found = self.found
        if (
            self.good
            and candidate.build.id == self.good.build.id
            and found.ratio
            and found.low
            and found.high
        ):
            # These two have just had a longer race.
            return 1 / found.ratio, 1 / found.high, 1 / found.low
        race = self.search.race(rival, candidate, f"racing {words}", self.min_change, _REMEDY_RACE_SECONDS)
        return race.ratio, race.low, race.high

    def cut_down(self, fault: Fault) -> None:
        try:
            sound = self._sound_build()
            control, workload = next(iter(self.fixed), sound), self.bad.prepared.workload

            is_slowdown = isinstance(fault, Slowdown)
            # The smallest cut keeps barely enough of a slowdown, so noise alone would keep its real weights.
            lenient = replace(fault, excess_ms=fault.excess_ms / 2) if isinstance(fault, Slowdown) else fault

            def shows(cut: Cut, fault: Fault = fault) -> bool:
                doing = f"cutting the model down: trying {len(cut.model.graph.node)} nodes"
                if holds := fault.shows(cut.saved(self.scratch / "cut", workload), control, doing):
                    self.smallest = cut
                return holds

            for inputs in self._inputs(fault):
                recording = Recording(sound, inputs, self.scratch)
                if cut := reduce(recording, shows, is_slowdown, self.found.op_type):
                    self._write(fault, *self._anonymised(cut, sound, partial(shows, fault=lenient)), control)
                    return
            self.remark("There is no reproducer: the fault goes away when the model is taken apart.")
        except NotMeasured as error:
            self.smallest = None
            self.remark(f"There is no reproducer. {error.reason}")

    def keep_smallest_cut(self) -> None:
        """After a stop in the middle of the cutting. A script would go unchecked, so none is written."""
        if self.smallest and not self.found.reproducer:
            self._write_test(self.smallest, weight_names(self.smallest.model))
            self.remark("The reproducer may have more nodes than it needs, and has no script yet.")

    def _sound_build(self) -> ReadyBuild:
        prepared, reference = self.bad.prepared, Target(name="onnx.reference", runtime="reference")
        others = [(_UNOPTIMISED, host_environment()), (reference, host_environment("reference"))]
        for ready in (
            *self.fixed,
            *filter(None, [self.good]),
            *(ReadyBuild(prepared, *each) for each in others),
        ):
            # Only these two show every inner value as ONNX defines it.
            shows_values = ready.target.runtime in (_UNOPTIMISED.runtime, reference.runtime)
            if shows_values and self.search.validate(ready, f"trying {ready.target.name}").status in TIMED:
                return ready
        raise NotMeasured(
            "unvalidated", "No runtime gets the model right, so look at the model and its expected outputs."
        )

    def _inputs(self, fault: Fault) -> list[Path]:
        prepared = self.bad.prepared
        return (
            [*prepared.timed_inputs[:1]]
            if isinstance(fault, Slowdown)
            else [s.inputs for s in prepared.data_sets]
        )

    def _anonymised(self, cut: Cut, sound: ReadyBuild, shows: Shows) -> tuple[Cut, list[str]]:
        """The cut with random weights wherever the fault survives them, and the names of the others."""
        real = weight_names(cut.model)
        for names in [real, *([name] for name in real if len(real) > 1)]:
            if set(names) & set(real):
                changed = replace(cut, model=with_random_weights(cut.model, names))
                saved = changed.saved(self.scratch / "cut", self.bad.prepared.workload)
                with suppress(NotMeasured):
                    changed = replace(
                        changed, expected=outputs_of(sound, saved.model.path, saved.timed_inputs[0])
                    )
                    if shows(changed):
                        cut, real = changed, [name for name in real if name not in names]
        return cut, real

    def _write(self, fault: Fault, cut: Cut, real_weights: list[str], control: ReadyBuild) -> None:
        nodes, saved = cut.model.graph.node, cut.saved(self.scratch / "cut", self.bad.prepared.workload)
        faulty = replace(self.bad, prepared=saved)
        if isinstance(fault, Slowdown):
            race = self.search.race(
                replace(fault.good, prepared=saved),
                faulty,
                "racing the cut",
                self.min_change,
                _REMEDY_RACE_SECONDS,
            )
            if race.low <= 1:
                raise NotMeasured("unvalidated", "A race didn't confirm that the cut model is slower.")
            self._check_the_blame(fault, saved)
            times = quick_times_ms(self.search, "timing the cut", replace(fault.good, prepared=saved))
            old_ms = times[0] if times else race.old.median_ms
            limit = old_ms * math.sqrt(race.ratio)
            self.figures = (
                f"It takes {old_ms * race.ratio:.3g} ms, and {old_ms:.3g} ms on {fault.good.target.name}."
            )
        else:
            both = [
                self.search.validate(replace(s, prepared=saved), "checking the cut")
                for s in (faulty, control)
            ]
            errors = [
                max((check.max_abs_error or 0 for check in each.validation.outputs), default=0)
                if each.validation
                else None
                for each in both
            ]
            limit, self.figures = reproducer.error_limit(cut, *errors), both[0].reason or ""
        self._write_test(cut, real_weights)
        if len(nodes) == 1 and not self.found.optimizers:
            self.note(node=node_name(nodes[0]), op_type=nodes[0].op_type)
        if reproducer.write_script(cut, self.bad, self.folder, limit, isinstance(fault, Slowdown)):
            self._run_script(self.bad)
            for ready in self.fixed:
                if ready.environment.runtime_version != self.bad.environment.runtime_version:
                    self._run_script(ready)

    def _check_the_blame(self, fault: Slowdown, cut: Prepared) -> None:
        """An option under which the cut stays slow has only hidden the slowdown, by a gain elsewhere."""
        for ready in [each for each in self.fixed if each.environment == self.bad.environment]:
            with_it = replace(fault, bad=ready, excess_ms=fault.excess_ms / 2)
            if with_it.shows(cut, ready, "timing the cut with the remedy"):
                gain, *releases = self.found.remedies
                self.fixed.remove(ready)
                self.note(optimizers=[], options=[], remedies=releases)
                self.remark(
                    f"{remedy_sentence(self.found, gain)} That is a gain elsewhere in the model, and no "
                    "remedy: the reproducer stays slow with it."
                )

    def _write_test(self, cut: Cut, real_weights: list[str]) -> None:
        reproducer.write_test(cut, self.folder)
        op_types, real = [node.op_type for node in cut.model.graph.node], buried_weights(cut.model)
        self.note(
            reproducer=Reproducer(
                folder=str(self.folder),
                nodes=len(op_types),
                op_types=op_types,
                real_weights=real_weights + real,
            )
        )

    def _run_script(self, ready: ReadyBuild) -> None:
        assert self.found.reproducer
        version = ready.environment.runtime_version
        self.search.step(f"running the reproducer on {version}")
        passes = reproducer.script_passes(ready, self.folder, ready.prepared.workload.timing.timeout_seconds)
        key = "passes_on" if passes else "fails_on"
        self.note(
            reproducer=self.found.reproducer.model_copy(
                update={key: [*getattr(self.found.reproducer, key), version]}
            )
        )
        if passes == (ready is self.bad):
            outcome = "passes on the faulty" if passes else "also fails on the good"
            self.remark(f"The reproducer's script {outcome} release {version}. Check it before you send it.")


def _has_own_build(*builds: ReadyBuild) -> bool:
    return any(ready.target.python or ready.target.packages for ready in builds)


def _in_order(remedies: list[Remedy]) -> list[Remedy]:
    releases = [each for each in remedies if each.version]
    newest_first = sorted(releases, key=lambda each: Version(str(each.version)), reverse=True)
    return [each for each in remedies if not each.version] + newest_first
