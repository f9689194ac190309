"""Explaining a wrong output, a failure or a slowdown: blame, remedies that were tried, and a reproducer."""

import math
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.errors import NotMeasured
from ..core.records.explanation import Explanation, Remedy, Reproducer
from ..core.statuses import TIMED
from ..measure.profiling import profile
from ..models.prepare import prepare
from ..models.prepared import ReadyBuild
from ..runtimes.environment import host_environment
from ..runtimes.environments.resolve import resolve_environment
from ..stats.operators import operator_changes
from ..suite.target import Target
from ..suite.workload import Workload
from ..validation.references.audit import node_name
from . import reproducer
from .faults import MOST, Failure, Fault, Slowdown, quick_times_ms
from .messages import settings_words
from .reduction import Cut, Recording, Shows, outputs_of, reduce, weight_names, with_random_weights
from .remedies import Changes, blame_optimizers, disabling, other_releases, other_settings
from .search import OutOfTime, Search
from .snippets import python_lines, suite_lines

_RACE_SECONDS, _REMEDY_RACE_SECONDS = 30, 10
_UNOPTIMISED = Target(name="unoptimised onnxruntime", options={"graph_optimization_level": "disable"})


def explain(
    search: Search, workload: Workload, bad: Target, good: Target | None, folder: Path, min_change: float
) -> Explanation:
    """Gives the best so far when the budget is spent, or on Ctrl-C.

    Raises `NotMeasured` if there is nothing to search: a target isn't usable here, or the good one fails too.
    """
    reproducer.check_folder(folder)
    try:
        with search.within_budget():
            search.step("preparing the model")
            prepared = prepare(workload)
            search.step("installing the runtimes")
            faulty = ReadyBuild(prepared, bad, resolve_environment(bad))
            other = ReadyBuild(prepared, good, resolve_environment(good)) if good else None
    except OutOfTime:
        return Explanation(workload=workload.name, target=bad.name, stopped="budget")
    return explain_build(search, faulty, other, folder, min_change)


def explain_build(
    search: Search, bad: ReadyBuild, good: ReadyBuild | None, folder: Path, min_change: float
) -> Explanation:
    found = Explanation(workload=bad.prepared.workload.name, target=bad.target.name, build=bad.build)
    with tempfile.TemporaryDirectory(prefix="nightlap-") as scratch:
        case = _Case(search, bad, good, min_change, folder, Path(scratch), found)
        try:
            with search.within_budget():
                if fault := case.diagnose():
                    case.try_settings(fault)
                    case.cut_down(fault)
                    case.try_releases(fault)
        except OutOfTime:
            case.note(stopped="budget")
        except KeyboardInterrupt:
            case.note(stopped="interrupt")
    if case.found.reproducer:
        reproducer.write_report(case.found, bad, case.figures)
    return case.found


@dataclass
class _Case:
    search: Search
    bad: ReadyBuild
    good: ReadyBuild | None
    min_change: float
    folder: Path
    scratch: Path
    found: Explanation
    fixed: list[ReadyBuild] = field(default_factory=list)
    """The builds of the remedies that hold."""
    figures: str = ""

    def note(self, **keys: Any) -> None:
        self.found = self.found.model_copy(update=keys)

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
        return Slowdown(self.search, self.bad, good, old_ms * (race.ratio - 1))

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
            if fixed and self._offer(changes):
                return
            if fixed is not None:
                self.note(tried=[*self.found.tried, words])

    def try_releases(self, fault: Fault) -> None:
        if self.bad.target.python or self.bad.target.packages:
            self.remark("No other release was tried, since the target brings a build of its own.")
            return
        try:
            for version, span in other_releases(fault, self.good):
                if not (version and self._offer({"version": version})):
                    self.note(tried=[*self.found.tried, span])
                elif self.found.reproducer and self.found.reproducer.fails_on:
                    self._run_script(self.fixed[-1])
        except NotMeasured as error:
            self.remark(f"No other release was tried. {error.reason}")

    def _offer(self, changes: Changes) -> bool:
        """Validate and race a candidate that seems to help, and list it if it does."""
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
            self.note(remedies=[*before, remedy])
        if rival:
            try:
                race = self.search.race(
                    rival, candidate, f"racing {words}", self.min_change, _REMEDY_RACE_SECONDS
                )
            except NotMeasured:
                self.note(remedies=before)
                return False
            whole = self.found.ratio or 1
            if slower and (race.high >= 1 or race.ratio * whole - 1 > (1 - MOST) * (whole - 1)):
                return False
            figures = {"ratio": race.ratio, "low": race.low, "high": race.high, "against": rival.target.name}
            self.note(remedies=[*before, remedy.model_copy(update=figures)])
        self.fixed.append(replace(candidate, target=candidate.target.model_copy(update={"name": words})))
        return True

    def cut_down(self, fault: Fault) -> None:
        try:
            sound = self._sound_build()
            control, workload = next(iter(self.fixed), sound), self.bad.prepared.workload

            def shows(cut: Cut) -> bool:
                doing = f"cutting the model down: trying {len(cut.model.graph.node)} nodes"
                return fault.shows(cut.saved(self.scratch / "cut", workload), control, doing)

            for inputs in self._inputs(fault):
                recording = Recording(sound, inputs, self.scratch)
                if cut := reduce(recording, shows, self._slow_operators(fault)):
                    self._write(fault, *self._anonymised(cut, sound, shows), control)
                    return
            self.remark("There is no reproducer: the fault goes away when the model is taken apart.")
        except NotMeasured as error:
            self.remark(f"There is no reproducer. {error.reason}")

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

    def _slow_operators(self, fault: Fault) -> list[str]:
        if isinstance(fault, Slowdown):
            with suppress(NotMeasured):
                old, new = ([profile(side)] for side in (fault.good, fault.bad))
                return [each.op_type for each in operator_changes(old, new, 1, self.found.ratio or 1)[:1]]
        return []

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
        reproducer.write_test(cut, self.folder)
        op_types = [node.op_type for node in nodes]
        self.note(
            reproducer=Reproducer(
                folder=str(self.folder), nodes=len(nodes), op_types=op_types, real_weights=real_weights
            )
        )
        if len(nodes) == 1 and not self.found.optimizers:
            self.note(node=node_name(nodes[0]), op_type=nodes[0].op_type)
        if reproducer.write_script(cut, self.bad, self.folder, limit, isinstance(fault, Slowdown)):
            self._run_script(self.bad)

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
