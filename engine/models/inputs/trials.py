"""Trying plans on onnxruntime until one runs, and saying what to add when none does."""

import shlex
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ....probe.values import Value, write_values
from ...core.errors import NotMeasured
from ...runtimes.probes import Probe
from ...runtimes.reasons import says_unsupported
from ...runtimes.unoptimised import unoptimised_reference
from ...suite.workload import Workload
from ..dtypes import is_float, is_integer
from ..prepared import ModelFile, Watcher
from .dims import SMALL_SIZES
from .guesses import POSITIVE
from .plans import InputPlan
from .signature import toml_key

RUN_SECONDS = 10
"""A plan that has run this long without an error is taken: the target may be far quicker than a trial."""
SLOW_SECONDS = 1
SHARE_OF_TIMEOUT = 1 / 30
SEARCH_RUNS = 30
"""All trials together may take as long as this many runs."""
SUGGESTED_SHRINKAGE = 16


@dataclass(frozen=True)
class ChosenPlan:
    plan: InputPlan
    cut_short: bool = False
    """The clock ended its trial, so an idler machine may yet find fault with it."""
    warnings: tuple[str, ...] = ()


def first_that_runs(
    plans: Iterator[InputPlan], model: ModelFile, workload: Workload, watcher: Watcher | None = None
) -> ChosenPlan:
    """Where onnxruntime can't run the model at all, the first plan is left for the targets to try."""
    first, seconds = next(plans), run_seconds(workload)
    try:
        with unoptimised_reference(model.path, workload) as probe:
            trials = _InputTrials(probe, workload.seed, seconds, watcher)
            try:
                found = trials.search(chain([first], plans))
            finally:
                probe.timeout_seconds = workload.timing.timeout_seconds
    except _TooSlow as slow:
        if not _may_shrink(slow.plan):
            return ChosenPlan(slow.plan, cut_short=True)
        advice = _advice_on_speed(slow.plan, f"over {seconds:g} s")
        if watcher:
            watcher.advise(advice)
        return ChosenPlan(slow.plan, cut_short=True, warnings=(advice,))
    except NotMeasured:
        return ChosenPlan(first)
    if found or not trials.failure or says_unsupported(trials.failure):
        return ChosenPlan(found or first, trials.skipped_sets or trials.gave_up)
    if trials.gave_up:
        limit = f"The search for inputs was stopped after {SEARCH_RUNS * seconds:g} s."
        raise NotMeasured("timeout", f"{limit} {_advice(first, trials.failure)}")
    raise NotMeasured("invalid", _advice(first, trials.failure))


def run_seconds(workload: Workload) -> float:
    timeout = workload.timing.timeout_seconds
    return max(min(timeout, RUN_SECONDS), SHARE_OF_TIMEOUT * timeout)


class _TooSlow(Exception):
    def __init__(self, plan: InputPlan) -> None:
        self.plan = plan


class _InputTrials:
    def __init__(self, probe: Probe, seed: int, run_seconds: float, watcher: Watcher | None) -> None:
        self._probe, self._seed, self._watcher = probe, seed, watcher
        self._run_seconds = probe.timeout_seconds = run_seconds
        self.failure: str | None = None
        """Why the first plan didn't run."""
        self.skipped_sets = self.gave_up = False

    def search(self, plans: Iterator[InputPlan]) -> InputPlan | None:
        """The first plan that runs. One whose outputs are all empty serves only if no other does."""
        hollow, ends_at = None, time.monotonic() + SEARCH_RUNS * self._run_seconds
        for number, plan in enumerate(plans, 1):
            if number > 1 and time.monotonic() > ends_at:
                self.gave_up = True
                break
            if self._watcher:
                sizes = f" with {_guessed_sizes(plan)}" if plan.guessed_dims else ""
                self._watcher.step(
                    f"trying inputs{sizes} (guess {number}, up to {self._run_seconds:g} s a run)"
                )
            try:
                outputs = self._try(plan)
                positive = plan.with_positive_floats()
                if _has_nan(outputs) and not _has_nan(self._run(positive)):
                    return positive
            except NotMeasured as error:
                if error.status != "unsupported":
                    raise
                self.failure = self.failure or error.reason
            else:
                if not plan.guessed_dims or not all(map(_is_empty, outputs.values())):
                    return plan
                hollow = hollow or plan
        return hollow

    def _try(self, plan: InputPlan) -> dict[str, Value]:
        """The first set's outputs. Random integers may fail in another set, so try those that time allows."""
        start, outputs = time.monotonic(), self._run(plan)
        if (seconds := time.monotonic() - start) > SLOW_SECONDS and self._watcher and _may_shrink(plan):
            self._watcher.advise(_advice_on_speed(plan, f"{seconds:.1f} s"))
        for set_number in range(1, plan.set_count if plan.drawn_integers else 1):
            if time.monotonic() - start > self._run_seconds / 2:
                self.skipped_sets = True
                break
            self._run(plan, set_number)
        return outputs

    def _run(self, plan: InputPlan, set_number: int = 0) -> dict[str, Value]:
        with tempfile.TemporaryDirectory(prefix="nightlap-") as folder:
            write_values(Path(folder, "inputs"), plan.values(self._seed, set_number))
            try:
                return self._probe.run(Path(folder, "inputs"))
            except NotMeasured as error:
                raise _TooSlow(plan) if error.status == "timeout" else error from None


def _may_shrink(plan: InputPlan) -> bool:
    return any(plan.dims[dim] > max(SMALL_SIZES) for dim in plan.guessed_dims)


def _guessed_sizes(plan: InputPlan) -> str:
    return ", ".join(f"{dim} = {plan.dims[dim]}" for dim in plan.guessed_dims)


def _advice_on_speed(plan: InputPlan, took: str) -> str:
    longest = max(plan.guessed_dims, key=plan.dims.__getitem__)
    smaller = max(plan.dims[longest] // SUGGESTED_SHRINKAGE, 1)
    settings = [spec.line("fill = 1") for spec in plan.guessed if plan.recipes[spec.name] == POSITIVE]
    also = f" Values were guessed too, and may set how much work is done:  {settings[0]}." if settings else ""
    flag, line = shlex.quote(f"{longest}={smaller}"), f"dims = {{ {toml_key(longest)} = {smaller} }}"
    return (
        f"One run on guessed inputs ({_guessed_sizes(plan)}) took {took} on the CPU, and timing takes many. "
        f"To shorten it, choose the sizes with  --dim {flag}  or  {line}  in the suite.{also}"
    )


def _is_empty(value: Value) -> bool:
    return isinstance(value, np.ndarray) and not value.size


def _has_nan(outputs: dict[str, Value]) -> bool:
    arrays = (value for value in outputs.values() if isinstance(value, np.ndarray) and is_float(value.dtype))
    return any(np.isnan(array).any() for array in arrays)


def _advice(plan: InputPlan, failure: str) -> str:
    """Whatever was guessed may be at fault, and so may whatever the user set."""
    integers = [spec for spec in plan.guessed if is_integer(spec.dtype)]
    to_set = [spec.line("values = [...]") for spec in integers]
    if plan.guessed_dims:
        sizes = ", ".join(f"{toml_key(dim)} = SIZE" for dim in plan.guessed_dims)
        to_set.insert(0, f"dims = {{ {sizes} }}  (--dim {plan.guessed_dims[-1]}=SIZE)")
    to_check = [f"{dim} = {size}" for dim, size in plan.dims.items() if dim not in plan.guessed_dims]
    to_check += [f"inputs.{toml_key(name)}" for name in plan.given.recipes]
    if not to_set and not to_check:
        to_set = [spec.line("file = ...") for spec in plan.inputs]
    fixes = [f"check {', '.join(to_check)}"] if to_check else []
    fixes += [f"set  {'  or  '.join(to_set)}  in the suite"] if to_set else []
    fix = ", or ".join(fixes) or "export it again"
    return f"The model runs on none of the inputs tried: {fix}. {failure}"
