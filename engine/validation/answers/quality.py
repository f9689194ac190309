"""A build's quality on the user's labelled data, and the paired verdict on two builds'."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....probe.values import read_values
from ...core.errors import NotMeasured
from ...core.records.answers import ClassChange, QualityChange
from ...core.records.base import fingerprint
from ...core.records.metrics import Reading
from ...models.dtypes import is_float, is_text
from ...models.prepared import Prepared, ReadyBuild
from ...models.value_cache import digest, keep_values, recall, remember
from ...stats.paired import PairedInterval, Rows, bootstrap_difference, share_difference
from ...suite.answers import Quality
from .examples import Batch, Examples, users_examples
from .metrics import Labels, Scoring, mean, scoring_for
from .outputs import check_names, model_outputs
from .running import Outputs, running

MOST_ROWS_NAMED = 100


@dataclass(frozen=True)
class Scores:
    rows: Rows
    outputs_sha256: str


class Scorer:
    """One build's scores. They are kept in the cache, by the hashes of the build and the data."""

    def __init__(self, ready: ReadyBuild, examples: Examples, quality: Quality) -> None:
        self._ready, self._examples = ready, examples
        self.scoring = _scoring(ready.prepared, examples, quality)
        # The timed inputs have no say in quality, so the points of a sweep share their scores.
        build = ready.build.model_copy(update={"inputs_sha256": ""})
        self.test_id = fingerprint([examples.id, self.scoring.metric.name, self.scoring.id])
        self._key = ["scores", build.id, self.test_id, dict(ready.prepared.workload.answers.outputs)]
        self._rows: list[Rows] = []
        self._hash = hashlib.sha256()
        kept = recall(self._key)
        self._scores = Scores(read_values(kept[1][0])["rows"], kept[0]["outputs"]) if kept else None

    def add(self, batch: Batch, outputs: Outputs) -> None:
        """For a caller that runs the build on all of the examples anyway."""
        if self._scores is None:
            self._rows.append(self.scoring.score(batch, outputs))
            self._hash.update(digest(list(outputs.values())).encode())

    def scores(self) -> Scores:
        if self._scores is None:
            if not self._rows:
                with running(self._ready) as run:
                    for batch in self._examples.batches():
                        self.add(batch, run(batch))
            self._scores = Scores(np.concatenate(self._rows), self._hash.hexdigest())
            file = keep_values({"rows": self._scores.rows})
            remember(self._key, {"outputs": self._scores.outputs_sha256}, [file])
        return self._scores

    def value(self) -> float:
        rows = self.scores().rows
        if not math.isfinite(value := self.scoring.total(rows)):
            bad = np.flatnonzero(~np.isfinite(rows).all(1))
            cause = (
                f"{len(bad):,} examples, first row {bad[0]}, score NaN or infinity"
                if len(bad)
                else "nothing is scored"
            )
            raise NotMeasured(
                "mismatch",
                f"The {self.scoring.metric.name} of {self._ready.prepared.workload.name} isn't a number: "
                f"{cause}. "
                "Check the model's outputs on those, and the data.",
            )
        return value

    def reading(self) -> Reading:
        return Reading(metric=self.scoring.metric, value=self.value())


def check_data(prepared: Prepared) -> None:
    """Raises `NotMeasured` for a workload whose data or settings can't be used. No model is run."""
    check_names(prepared, list(prepared.workload.answers.outputs), "answers.outputs")
    if quality := prepared.workload.quality:
        examples = users_examples(prepared, quality)
        _survey(examples, quality)
        if quality.scored:
            _scoring(prepared, examples, quality)


def scorers(*sides: ReadyBuild) -> list[Scorer]:
    """One for each build, all on the same batches; none if no workload has labels or a metric."""
    owner = next((side.prepared for side in reversed(sides) if side.prepared.workload.quality), None)
    if owner is None or (quality := owner.workload.quality) is None or not quality.scored:
        return []
    examples = users_examples(owner, quality)
    return [Scorer(side, examples, quality) for side in sides]


def measure_quality(ready: ReadyBuild) -> Reading | None:
    """None if the workload has no labels or metric. Raises `NotMeasured`."""
    return next((scorer.reading() for scorer in scorers(ready)), None)


def compare_quality(old: ReadyBuild, new: ReadyBuild) -> QualityChange | None:
    """None if the workloads have no labels or metric. Raises `NotMeasured`."""
    return paired_verdict(both[0], both[1]) if (both := scorers(old, new)) else None


def paired_verdict(old: Scorer, new: Scorer, comparisons: int = 1) -> QualityChange:
    scoring, metric = new.scoring, new.scoring.metric
    before, after, old_value, new_value = old.scores(), new.scores(), old.value(), new.value()
    margin = (metric.min_change or 0) * (abs(old_value) if metric.compare == "ratio" else 1)
    difference = _difference(scoring, before, after, comparisons)
    moves = None
    if scoring.each:
        moves = (scoring.each(after.rows) - scoring.each(before.rows)) * (
            1 if metric.better == "higher" else -1
        )
    return QualityChange(
        metric=metric.name,
        better=metric.better,
        examples=len(after.rows),
        old=old_value,
        new=new_value,
        low=difference.low,
        high=difference.high,
        margin=margin,
        verdict=difference.verdict(margin, metric.better == "higher"),
        lost=None if moves is None else int((moves < 0).sum()),
        gained=None if moves is None else int((moves > 0).sum()),
        p_value=difference.p_value,
        lost_rows=[] if moves is None else _furthest(-moves),
        gained_rows=[] if moves is None else _furthest(moves),
        worst_class=_worst_class(scoring.classes, before.rows, after.rows),
        at_chance=metric.name == "accuracy" and _at_chance(scoring, max(old_value, new_value), after.rows),
    )


def _at_chance(scoring: Scoring, accuracy: float, rows: Rows) -> bool:
    if len(scoring.classes) < 2:
        return False
    chance = 1 / len(scoring.classes)
    return bool(accuracy <= chance + 2 * math.sqrt(chance * (1 - chance) / rows[:, 1].sum()))


def _difference(scoring: Scoring, old: Scores, new: Scores, comparisons: int) -> PairedInterval:
    if old.outputs_sha256 == new.outputs_sha256:
        # Not one bit differs, which a sample of any size shows better than its scores do.
        return PairedInterval(0.0, 0.0)
    count, both = len(new.rows), np.concatenate([old.rows, new.rows])
    if scoring.total is mean and (both[:, 1] == 1).all() and np.isin(both[:, 0], (0, 1)).all():
        moves = new.rows[:, 0] - old.rows[:, 0]
        return share_difference(int((moves < 0).sum()), int((moves > 0).sum()), count, comparisons)
    step = 1 / new.rows[:, 1].sum() if scoring.counts else 0
    return bootstrap_difference(scoring.total, old.rows, new.rows, step, comparisons)


def _furthest(moves: NDArray[Any]) -> list[int]:
    order = np.argsort(-moves, kind="stable")[:MOST_ROWS_NAMED]
    return [int(row) for row in order if moves[row] > 0]


def _worst_class(classes: Sequence[Any], old: Rows, new: Rows) -> ClassChange | None:
    if not classes or not (known := old[:, 2] >= 0).any():
        return None
    codes = old[known, 2].astype(np.int64)
    sizes, before, after = (np.bincount(codes, w, len(classes)) for w in (None, old[known, 0], new[known, 0]))
    # In standard errors, since a class of three can fall by a third on one flip.
    worst = int(np.argmax((before - after) / np.sqrt(np.maximum(sizes, 1))))
    if after[worst] >= before[worst]:
        return None
    size, moves = sizes[worst], (new[known, 0] - old[known, 0])[codes == worst]
    own = share_difference(int((moves < 0).sum()), int((moves > 0).sum()), int(size))
    return ClassChange(
        label=str(classes[worst]),
        examples=size,
        old=before[worst] / size,
        new=after[worst] / size,
        significant=(own.p_value or 0) < 0.05 / len(classes),
    )


def _scoring(prepared: Prepared, examples: Examples, quality: Quality) -> Scoring:
    check_names(prepared, [quality.output] if quality.output else [], "quality.output")
    asked = {name: kind for name, kind in prepared.workload.answers.outputs.items() if kind != "ignored"}
    outputs = [output for output in model_outputs(prepared, asked) if quality.output in (None, output.name)]
    return scoring_for(quality, outputs, _survey(examples, quality))


_surveyed: dict[str, Labels | None] = {}


def _survey(examples: Examples, quality: Quality) -> Labels | None:
    """Read all of the data, which checks it, and say what the labels are."""
    if examples.id not in _surveyed:
        labels, start = None, 0
        for batch in examples.batches():
            if quality.labels and batch.labels is not None:
                labels = _with_labels(labels, quality.labels, batch.labels, start)
                start += len(batch.labels)
        _surveyed[examples.id] = labels
    return _surveyed[examples.id]


def _with_labels(earlier: Labels | None, name: str, more: NDArray[Any], start: int) -> Labels:
    if not more.ndim or (earlier and is_text(earlier.dtype) != is_text(more.dtype)):
        raise NotMeasured("invalid", f'The labels "{name}" need one row for each example, all of one type.')
    if is_float(more.dtype) and not np.isfinite(more).all():
        row = start + np.argwhere(~np.isfinite(more))[0, 0]
        raise NotMeasured(
            "invalid", f'The labels "{name}" have NaN or infinity in row {row}. Drop such rows.'
        )
    values = None
    if (earlier is None or earlier.values is not None) and not (is_float(more.dtype) and (more % 1).any()):
        flat = more.ravel().astype(str if is_text(more.dtype) else np.int64)
        values = (
            np.unique(flat) if earlier is None or earlier.values is None else np.union1d(earlier.values, flat)
        )
    return Labels(name, more.dtype, more.shape[1:], values)
