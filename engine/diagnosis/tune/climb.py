"""The search: change one thing at a time, keep what wins, and race the last leader against the start."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from time import monotonic
from typing import Any

from ...core.deadline import deadline
from ...core.errors import NotMeasured
from ...core.records.answers import AnswerComparison
from ...core.records.tuning import Candidate, Variant
from ...core.statuses import TIMED
from ...measure.scenarios.running import validate_scenarios
from ...models.prepared import ReadyBuild
from ...runtimes.probes import close_shared_probes
from ...stats.ratios import Estimate
from ...validation.answers.compare import compare_answers
from ...validation.answers.wording import answers_sentence, quality_sentence
from ...validation.validate import ValidationResult
from ..search import Search
from .choices import Choice, Move, Moves
from .goals import Goal, Outcome, chained
from .messages import label
from .sensitivity import most_sensitive
from .variants import LOSSY, Variants

_SCREEN_SECONDS, _DUEL_SECONDS, LAST_RACE_SECONDS = 0.5, 10, 30
_HOPELESS = 1.25
"""A change that is this far behind the leader isn't tried again on the next one."""
_ROUNDING = 1e-4
"""Outputs within this relative L2 error are the same numbers, summed in another order."""
_LEAST_PATIENCE_SECONDS, _PATIENCE_SHARE, _PATIENCE_IN_STARTS = 30, 0.25, 10
"""An install or a validation gets the most of: seconds, a share of the budget, and times the start's."""
_FLOAT_NODES_SHARE = 0.5
"""Of the time left. Each step converts the model again, and the settings are yet to be tried."""
_TOO_SLOW = "It took half of the time that was left. A larger --budget allows more."
_EVEN = Estimate(1, 1, 1)
_GUESSED = "Its sizes were guessed, and it takes no others. If they are yours, give them with --dim."
_MISSED_BEFORE = "This form of the model missed the limit on its answers with other settings."
_UNFINISHED = "The search stopped before it was done with this candidate."


@dataclass(eq=False)
class Trial:
    """A choice, and what is known of it so far."""

    choice: Choice
    row: Candidate
    ready: ReadyBuild | None = None
    ratio: Estimate | None = None
    """Against the start."""
    misses_limit: bool = False

    def note(self, **keys: Any) -> None:
        self.row = self.row.model_copy(update=keys)

    def rate(self, ratio: Estimate) -> None:
        self.ratio = ratio
        self.note(ratio=ratio.ratio, low=ratio.low, high=ratio.high)


@dataclass
class Climb:
    search: Search
    goal: Goal
    start: ReadyBuild
    variants: Variants
    trials: list[Trial] = field(default_factory=list)
    """The first is the start."""
    warnings: list[str] = field(default_factory=list)
    leaders: list[Trial] = field(default_factory=list)
    """All that have led, from the start to the present one."""
    _patience_seconds: float = field(init=False)
    _scenarios: set[str] = field(default_factory=set)
    """Those that the start passes."""
    _judged: list[tuple[Choice, AnswerComparison]] = field(default_factory=list)
    _absent: set[str] = field(default_factory=set)
    """The runtimes that can't be installed, or that hang."""
    _given_up: set[Variant] = field(default_factory=set)
    """The variants whose sensitive nodes couldn't be found."""

    @property
    def leader(self) -> Trial:
        return self.leaders[-1]

    def begin(self) -> None:
        """Raises `NotMeasured` if the start itself fails."""
        began = monotonic()
        checked = self._validate(self.start, f"validating {self.start.target.name}")
        self._patience_seconds = max(
            _LEAST_PATIENCE_SECONDS,
            _PATIENCE_SHARE * self.search.limit_seconds,
            _PATIENCE_IN_STARTS * (monotonic() - began),
        )
        if checked.status not in TIMED:
            advice = "" if checked.status == "invalid" else " `nightlap explain` looks for a remedy."
            raise NotMeasured(
                checked.status, f"There is nothing sound to start from. {checked.reason}{advice}"
            )
        self._scenarios = set(checked.validation.scenarios if checked.validation else ())
        self.leaders.append(self._trial(Choice.of(self.start.target)))
        self.leader.ready = self.start
        self.leader.note(
            model=str(self.start.prepared.model.path), status=checked.status, reason=checked.reason
        )
        self.leader.note(eligible=True)
        self.leader.rate(_EVEN)
        self.trials.append(self.leader)
        self.warnings += checked.warnings

    def leading_choice(self) -> Choice:
        return self.leader.choice

    def run(self, moves: Moves) -> None:
        """Ends where no single change helps, so that a search from its result finds nothing more."""
        hopeless, before = set[str](), None
        while before is not self.leader:
            before = self.leader
            for group in moves.groups():
                hopeless |= self._try_group(group, moves, hopeless)

    def confirm(self, search: Search) -> Outcome:
        """Nothing that chose the leader is in this race, so neither is the luck that did."""
        assert self.leader.ready
        close_shared_probes()
        raced = self.goal.race(
            search, self.start, self.leader.ready, "confirming the winner", LAST_RACE_SECONDS, last=True
        )
        self.leader.rate(raced.ratio)
        return raced

    def _try_group(self, group: Iterable[Move], moves: Moves, hopeless: set[str]) -> set[str]:
        """Returns the changes that aren't worth another try."""
        tried = dict[str, Trial]()
        for change, choice in group:
            if choice.runtime in self._absent or change in hopeless:
                continue
            known = next((trial for trial in self.trials if trial.choice == choice), None)
            tried[change] = trial = known or self._try(choice)
            if not known and trial.misses_limit and choice.form.variant in LOSSY:
                tried[change] = self._with_float_nodes(trial, moves)
            is_foreign = choice.runtime != self.leader.choice.runtime
            if trial.row.status == "unavailable" or (trial.row.status == "timeout" and is_foreign):
                self._absent.add(choice.runtime)
        least = self._gain(self.leader) / _HOPELESS
        return {
            change for change, trial in tried.items() if not trial.row.eligible or self._gain(trial) < least
        }

    def _try(self, choice: Choice) -> Trial:
        trial = self._trial(choice)
        try:
            self._examine(trial)
        except NotMeasured as error:
            # Having run once, a runtime that now refuses has failed, and doesn't lack a feature.
            status = (
                "crashed" if trial.row.status in TIMED and error.status == "unsupported" else error.status
            )
            trial.note(status=status, reason=error.reason, eligible=False, ratio=None, low=None, high=None)
            trial.ratio = None
        finally:
            # One that was cut short is a row only if it has a figure.
            if trial.ratio or trial.row.reason != _UNFINISHED:
                self.trials.append(trial)
        return trial

    def _examine(self, trial: Trial) -> None:
        choice, name, leader = trial.choice, label(trial.row), self.leader
        assert leader.ready
        assert leader.ratio
        trial.ready = ready = self._build(choice, name)
        trial.note(model=str(ready.prepared.model.path))
        with self._patience("validating it"):
            checked = self._validate(ready, f"validating {name}")
        if checked.status not in TIMED:
            # These reasons advise mending the export, which has passed the same checks.
            is_ours = checked.status in ("invalid", "mismatch") and ready.prepared is not self.start.prepared
            blame = "This is about the converted model, and not your export. " * is_ours
            raise NotMeasured(checked.status, f"{blame}{checked.reason}")
        if lost := self._scenarios - {*(checked.validation.scenarios if checked.validation else ())}:
            raise NotMeasured("unsupported", f"It can't do the scenario {min(lost)}, which the start can.")
        screened = self.goal.race(
            self.search, leader.ready, ready, f"screening {name}", _SCREEN_SECONDS
        ).ratio
        trial.note(status=checked.status)
        trial.rate(chained(leader.ratio, screened))
        # Small gains may add up to one that counts, but none of them is worth a loss of precision.
        share = 1 if choice.is_lossy and not leader.choice.is_lossy else 1 / 2
        gain, least = self.goal.gain(screened), 1 + share * self.goal.min_change
        if choice.form.fixed and not self.variants.given_dims:
            trial.note(reason=_GUESSED)
            return
        is_new = choice.form.variant in LOSSY and all(each.form != choice.form for each, _ in self._judged)
        if is_new and not self._keeps_answers(trial, name):
            return
        if gain.ratio >= math.sqrt(least) and gain.low < least:
            duel = self.goal.race(self.search, leader.ready, ready, f"racing {name}", _DUEL_SECONDS).ratio
            trial.rate(chained(leader.ratio, duel))
            gain = self.goal.gain(duel)
        wins = gain.low > 1 and gain.ratio >= least
        # To judge one that has lost anyway would only take time from the others.
        if wins or any(each == choice.arithmetic for each, _ in self._judged):
            if not self._keeps_answers(trial, name):
                return
        elif choice.form.variant in LOSSY and not any(
            each.form == choice.form and is_within_limit(found) for each, found in self._judged
        ):
            trial.note(reason=_MISSED_BEFORE)
            return
        trial.note(eligible=True, reason=checked.reason)
        if wins:
            self.leaders.append(trial)

    def _keeps_answers(self, trial: Trial, name: str) -> bool:
        assert trial.ready
        arithmetic = trial.choice.arithmetic
        if not (found := next((known for each, known in self._judged if each == arithmetic), None)):
            self.search.step(f"judging the answers of {name}")
            try:
                with _apart(self.start, trial.ready):
                    found = compare_answers(self.start, trial.ready, locate=False)
            except NotMeasured as error:
                trial.note(reason=f"Its answers couldn't be judged. {error.reason}")
                return False
            self._judged.append((arithmetic, found))
        trial.note(answers=found.answers, quality=found.quality)
        if is_within_limit(found):
            return True
        by_labels = found.quality and not found.quality.at_chance and not _is_damaged(found)
        trial.note(
            reason=quality_sentence(found.quality) if found.quality and by_labels else answers_sentence(found)
        )
        trial.misses_limit = found.answers is not None
        return False

    def _with_float_nodes(self, trial: Trial, moves: Moves) -> Trial:
        """Leave more and more of the most sensitive nodes in float, for as long as that could still win."""
        choice, form = trial.choice, replace(trial.choice.form, float_nodes=())
        if choice.form.float_nodes or form.variant in self._given_up:
            return trial
        ends_at = monotonic() + _FLOAT_NODES_SHARE * self.search.seconds_left
        total, nodes = len(self.variants.nodes(form)), list[str]()
        assert trial.ready
        ranking = most_sensitive(
            self.search, self.variants, form, replace(trial.ready, prepared=self.start.prepared)
        )
        while trial.misses_limit and self._gain(trial) > self._gain(self.leader) * (1 + self.goal.min_change):
            if not (more := min(max(1, len(nodes) // 2), total - 1 - len(nodes))):
                break
            try:
                with deadline(ends_at - monotonic(), _TOO_SLOW):
                    nodes += islice(ranking, more)
            except NotMeasured as error:
                self._given_up.add(form.variant)
                self.warnings.append(
                    f"The search for nodes that {form.variant} harms was stopped. {error.reason}"
                )
                break
            trial = self._try(replace(choice, form=replace(form, float_nodes=tuple(nodes))))
        if trial.row.eligible:
            moves.float_nodes[form.variant] = trial.choice.form.float_nodes
        return trial

    def _gain(self, trial: Trial) -> float:
        return self.goal.gain(trial.ratio).ratio if trial.ratio else 0

    def _trial(self, choice: Choice) -> Trial:
        row = Candidate(
            model=None,
            variant=choice.form.variant,
            fixed_dims=self.variants.fixable_dims if choice.form.fixed else {},
            float_nodes=list(choice.form.float_nodes),
            runtime=choice.runtime,
            threads=choice.threads,
            options=dict(choice.options),
            status="timeout",
            reason=_UNFINISHED,
        )
        return Trial(choice, row)

    def _build(self, choice: Choice, name: str) -> ReadyBuild:
        changes: dict[str, Any] = {"name": name, "threads": choice.threads, "options": dict(choice.options)}
        if choice.runtime != self.start.target.runtime:
            changes |= {"runtime": choice.runtime, "version": None, "packages": [], "python": None}
            changes |= {"provider_options": {}}
        with self._patience(f"installing {choice.runtime}"):
            ready = self.search.candidate(self.start, **changes)
        self.search.step(f"making {name}")
        return replace(ready, prepared=self.variants.prepared(choice.form))

    def _patience(self, doing: str) -> AbstractContextManager[None]:
        """A probe's own timeout is longer than the usual budget, all of which one hang would take."""
        seconds = self._patience_seconds
        return deadline(
            seconds, f"Gave up, as {doing} took over {seconds:.0f} s. A larger --budget allows more."
        )

    def _validate(self, ready: ReadyBuild, doing: str) -> ValidationResult:
        with _apart(ready):
            return validate_scenarios(ready, self.search.validate(ready, doing))


def is_within_limit(found: AnswerComparison) -> bool:
    """With labels a loss beyond the margin must be ruled out, or few examples would pass anything."""
    quality, answers = found.quality, found.answers
    if found.alarming or _is_damaged(found):
        return False
    if quality is None or quality.at_chance or quality.no_worse or quality.lost == 0:
        return True
    return answers is not None and not answers.changed and (answers.rel_l2 or 0) < _ROUNDING


def _is_damaged(found: AnswerComparison) -> bool:
    """No score clears NaN or infinity: it may be in an output that the labels say nothing of."""
    return found.answers is not None and any(output.not_finite for output in found.answers.outputs)


@contextmanager
def _apart(*builds: ReadyBuild) -> Iterator[None]:
    """onnxruntime reads the option for denormals once in a process, so no other build may share that."""
    is_needed = any("denormal" in str(ready.target.options) for ready in builds)
    if is_needed:
        close_shared_probes()
    try:
        yield
    finally:
        if is_needed:
            close_shared_probes()
