"""Making the reproducer: cutting the model down, hiding its weights, and checking what is written."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..core.errors import NotMeasured
from ..core.records.explanation import Reproducer
from ..core.statuses import TIMED
from ..models.prepared import Prepared, ReadyBuild
from ..runtimes.environment import host_environment
from ..suite.target import Target
from ..validation.references.audit import node_name
from . import reproducer
from .faults import Fault, Slowdown, quick_times_ms
from .inquiry import Inquiry
from .messages import remedy_sentence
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

_UNOPTIMISED = Target(name="unoptimised onnxruntime", options={"graph_optimization_level": "disable"})


@dataclass
class Cutting:
    inquiry: Inquiry
    """It gives the builds and the remedies, and is told of the reproducer."""
    folder: Path
    scratch: Path
    figures: str = ""
    """How the reproducer itself fails."""
    smallest: Cut | None = None
    """The latest cut that showed the fault, while the cutting goes on."""

    def cut_down(self, fault: Fault) -> None:
        inquiry = self.inquiry
        try:
            sound = self._sound_build()
            control, workload = next(iter(inquiry.fixed), sound), inquiry.bad.prepared.workload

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
                if cut := reduce(recording, shows, is_slowdown, inquiry.found.op_type):
                    self._write(fault, *self._anonymised(cut, sound, partial(shows, fault=lenient)), control)
                    return
            inquiry.remark("There is no reproducer: the fault goes away when the model is taken apart.")
        except NotMeasured as error:
            self.smallest = None
            inquiry.remark(f"There is no reproducer. {error.reason}")

    def keep_smallest_cut(self) -> None:
        """After a stop in the middle of the cutting. A script would go unchecked, so none is written."""
        if self.smallest and not self.inquiry.found.reproducer:
            self._write_test(self.smallest, weight_names(self.smallest.model))
            self.inquiry.remark("The reproducer may have more nodes than it needs, and has no script yet.")

    def confirm_release(self, fixed: ReadyBuild) -> None:
        """Run the script on a release that is a remedy, if the script has shown the fault."""
        if (written := self.inquiry.found.reproducer) and written.fails_on:
            self._run_script(fixed)

    def _sound_build(self) -> ReadyBuild:
        inquiry = self.inquiry
        prepared, reference = inquiry.bad.prepared, Target(name="onnx.reference", runtime="reference")
        others = [(_UNOPTIMISED, host_environment()), (reference, host_environment("reference"))]
        for ready in (
            *inquiry.fixed,
            *filter(None, [inquiry.good]),
            *(ReadyBuild(prepared, *each) for each in others),
        ):
            # Only these two show every inner value as ONNX defines it.
            shows_values = ready.target.runtime in (_UNOPTIMISED.runtime, reference.runtime)
            if shows_values and inquiry.search.validate(ready, f"trying {ready.target.name}").status in TIMED:
                return ready
        raise NotMeasured(
            "unvalidated", "No runtime gets the model right, so look at the model and its expected outputs."
        )

    def _inputs(self, fault: Fault) -> list[Path]:
        prepared = self.inquiry.bad.prepared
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
                saved = changed.saved(self.scratch / "cut", self.inquiry.bad.prepared.workload)
                with suppress(NotMeasured):
                    changed = replace(
                        changed, expected=outputs_of(sound, saved.model.path, saved.timed_inputs[0])
                    )
                    if shows(changed):
                        cut, real = changed, [name for name in real if name not in names]
        return cut, real

    def _write(self, fault: Fault, cut: Cut, real_weights: list[str], control: ReadyBuild) -> None:
        inquiry = self.inquiry
        nodes, saved = cut.model.graph.node, cut.saved(self.scratch / "cut", inquiry.bad.prepared.workload)
        faulty = replace(inquiry.bad, prepared=saved)
        if isinstance(fault, Slowdown):
            race = inquiry.short_race(replace(fault.good, prepared=saved), faulty, "racing the cut")
            if race.low <= 1:
                raise NotMeasured("unvalidated", "A race didn't confirm that the cut model is slower.")
            self._check_the_blame(fault, saved)
            times = quick_times_ms(inquiry.search, "timing the cut", replace(fault.good, prepared=saved))
            old_ms = times[0] if times else race.old.median_ms
            limit = old_ms * math.sqrt(race.ratio)
            self.figures = (
                f"It takes {old_ms * race.ratio:.3g} ms, and {old_ms:.3g} ms on {fault.good.target.name}."
            )
        else:
            both = [
                inquiry.search.validate(replace(s, prepared=saved), "checking the cut")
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
        if len(nodes) == 1 and not inquiry.found.optimizers:
            inquiry.note(node=node_name(nodes[0]), op_type=nodes[0].op_type)
        if reproducer.write_script(cut, inquiry.bad, self.folder, limit, isinstance(fault, Slowdown)):
            self._run_script(inquiry.bad)
            for ready in inquiry.fixed:
                if ready.environment.runtime_version != inquiry.bad.environment.runtime_version:
                    self._run_script(ready)

    def _check_the_blame(self, fault: Slowdown, cut: Prepared) -> None:
        """An option under which the cut stays slow has only hidden the slowdown, by a gain elsewhere."""
        inquiry = self.inquiry
        for ready in [each for each in inquiry.fixed if each.environment == inquiry.bad.environment]:
            with_it = replace(fault, bad=ready, excess_ms=fault.excess_ms / 2)
            if with_it.shows(cut, ready, "timing the cut with the remedy"):
                gain, *releases = inquiry.found.remedies
                inquiry.fixed.remove(ready)
                inquiry.note(optimizers=[], options=[], remedies=releases)
                inquiry.remark(
                    f"{remedy_sentence(inquiry.found, gain)} That is a gain elsewhere in the model, and no "
                    "remedy: the reproducer stays slow with it."
                )

    def _write_test(self, cut: Cut, real_weights: list[str]) -> None:
        reproducer.write_test(cut, self.folder)
        op_types, real = [node.op_type for node in cut.model.graph.node], buried_weights(cut.model)
        self.inquiry.note(
            reproducer=Reproducer(
                folder=str(self.folder),
                nodes=len(op_types),
                op_types=op_types,
                real_weights=real_weights + real,
            )
        )

    def _run_script(self, ready: ReadyBuild) -> None:
        inquiry = self.inquiry
        assert inquiry.found.reproducer
        version = ready.environment.runtime_version
        inquiry.search.step(f"running the reproducer on {version}")
        passes = reproducer.script_passes(ready, self.folder, ready.prepared.workload.timing.timeout_seconds)
        key = "passes_on" if passes else "fails_on"
        inquiry.note(
            reproducer=inquiry.found.reproducer.model_copy(
                update={key: [*getattr(inquiry.found.reproducer, key), version]}
            )
        )
        if passes == (ready is inquiry.bad):
            outcome = "passes on the faulty" if passes else "also fails on the good"
            inquiry.remark(
                f"The reproducer's script {outcome} release {version}. Check it before you send it."
            )
