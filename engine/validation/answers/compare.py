"""Two builds on the same examples: whether their answers are the same and, with labels, which are better."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from ...core.errors import NotMeasured
from ...core.records.answers import AnswerComparison, Answers
from ...models.prepared import ReadyBuild
from ...suite.answers import AnswerLimits
from .distances import Drift
from .examples import Batch, Examples, generated_examples, users_examples
from .origin import find_origin
from .outputs import model_outputs
from .quality import Scorer, paired_verdict, scorers
from .running import side_by_side, take_rows


class _Unaligned(Exception):
    """The outputs can't be lined up."""


def compare_answers(
    old: ReadyBuild, new: ReadyBuild, *, locate: bool = True, comparisons: int = 1
) -> AnswerComparison:
    """The new side's workload gives the limits and the data; if it has no data, the old side's does.

    Raises `NotMeasured` for bad data, or for a build that can't run the user's data.
    With `locate`, changed answers say where they begin. `comparisons` of quality share the interval's 95%.
    """
    limits, both = new.prepared.workload.answers, scorers(old, new)
    answers = reason = None
    if limits.enabled:
        examples = _examples(old, new)
        try:
            answers = _answers(old, new, examples, limits, both, locate)
        except _Unaligned as error:
            reason = str(error)
        except NotMeasured as error:
            if examples.id:
                raise
            reason = f"The two can't both run the same inputs. {error.reason}"
    quality = paired_verdict(both[0], both[1], comparisons) if both else None
    return AnswerComparison(answers=answers, reason=reason, quality=quality)


def _examples(old: ReadyBuild, new: ReadyBuild) -> Examples:
    for prepared in (new.prepared, old.prepared):
        if quality := prepared.workload.quality:
            return users_examples(prepared, quality)
    return generated_examples(new.prepared, old.prepared)


def _answers(
    old: ReadyBuild,
    new: ReadyBuild,
    examples: Examples,
    limits: AnswerLimits,
    both: Sequence[Scorer],
    locate: bool,
) -> Answers:
    # Classes as labels show that an output holds scores, whatever its name.
    scored = {scorer.scoring.id for scorer in both if scorer.scoring.classes}
    drifts, missing = _paired_outputs(old, new, limits.outputs, scored)
    telling = _run_both(old, new, examples, drifts, both)
    notes = list(examples.notes)
    notes += [
        f'Output "{drift.output.name}" has a random shape, so only its size and its root mean square count.'
        for drift in drifts
        if drift.unsteady
    ]
    results = [drift.result(limits, examples.generated) for drift in drifts]
    outputs, count = [change for change, _ in results], len(results[0][1])
    if all(output.reshaped == count for output in outputs):
        raise _Unaligned(f'Output "{outputs[0].name}" has another shape or type in the new model.')
    changed = bool(missing) or any(output.beyond or output.not_finite for output in outputs)
    moved = max(
        outputs, key=lambda output: (output.rel_l2 is not None, bool(output.beyond), output.rel_l2 or 0)
    )
    return Answers(
        verdict="changed" if changed else "same",
        examples=count,
        changed=int(np.logical_or.reduce([rows for _, rows in results]).sum()),
        cosine=moved.cosine,
        rel_l2=moved.rel_l2,
        generated=examples.generated,
        outputs=outputs,
        lost_outputs=missing,
        notes=notes,
        **(find_origin(old, new, telling) if changed and locate else {}),
    )


def _paired_outputs(
    old: ReadyBuild, new: ReadyBuild, asked: Mapping[str, str], scored: Collection[str]
) -> tuple[list[Drift], list[str]]:
    """By name, and the rest by position if each side has as many; then the names that the new side lacks."""
    before, after = ({o.name: o for o in model_outputs(side.prepared, asked, scored)} for side in (old, new))
    pairs = [(output, after[name]) for name, output in before.items() if name in after]
    gone, come = (
        [o for n, o in before.items() if n not in after],
        [o for n, o in after.items() if n not in before],
    )
    if len(gone) == len(come):
        pairs, gone = [*pairs, *zip(gone, come, strict=True)], []
    if not pairs:
        listed = (", ".join(side) or "none" for side in (before, after))
        raise _Unaligned(f"The models have different outputs: {', and '.join(listed)}.")
    # A kind that either name gives away holds for both.
    drifts = [
        Drift(replace(b, name=a.name, random=a.random) if a.kind == "tensor" else a, b) for a, b in pairs
    ]
    return drifts, [output.name for output in gone]


def _run_both(
    old: ReadyBuild, new: ReadyBuild, examples: Examples, drifts: Sequence[Drift], both: Sequence[Scorer]
) -> Batch:
    """Feed the drifts and the scorers, and return the example that moved most."""
    telling, furthest = Batch({}, 0), -1.0
    random = any(drift.random for drift in drifts)
    with closing(side_by_side(old, new, examples.batches, old_twice=random)) as results:
        for batch, before, after, again in results:
            for scorer, outputs in zip(both, (before, after), strict=False):
                scorer.add(batch, outputs)
            moves = sum(
                (
                    d.add(batch, before.get(d.output.name), after.get(d.other.name), again.get(d.output.name))
                    for d in drifts
                ),
                np.zeros(batch.rows),
            )
            if moves.max() > furthest:
                # Only the user's data is sure to have its examples along the first axis.
                one = Batch(take_rows(batch.inputs, batch.rows, [int(moves.argmax())]), 1)
                telling, furthest = one if examples.id else batch, moves.max()
    return telling
