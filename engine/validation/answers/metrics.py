"""The metrics of quality. Each keeps a few numbers for an example, and makes its figure from those."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import NotMeasured
from ...core.records.metrics import Metric
from ...models.dtypes import is_float, is_text
from ...models.model_file import file_sha256
from ...stats.paired import Rows, Statistic
from ...suite.answers import Quality, split_function, top_k
from .distances import cosines
from .examples import Batch
from .outputs import Output, class_axis
from .running import Outputs
from .user_code import calling, load_function

IGNORED_LABEL = -100
"""What PyTorch and Hugging Face put where a position has no label."""
MARGIN = 0.01
"""Of a figure from 0 to 1, one point; of any other, 1% of the old one."""
MOST_AUC_CLASSES = 32


@dataclass(frozen=True)
class Scoring:
    metric: Metric
    score: Callable[[Batch, Outputs], Rows]
    total: Statistic
    each: Callable[[Rows], NDArray[Any]] | None = None
    """Each example's own score, where it has one."""
    counts: bool = False
    """The figure moves in steps, as examples flip."""
    classes: Sequence[Any] = ()
    """Where rows are (right, answers, class, predicted class), the labels that those numbers stand for."""
    id: str = ""
    """What else the scores depend on."""


@dataclass(frozen=True)
class Labels:
    """What a pass over the data showed."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    """Of one example's."""
    values: NDArray[Any] | None
    """The distinct ones in order, if they could be classes."""


def scoring_for(quality: Quality, outputs: Sequence[Output], labels: Labels | None) -> Scoring:
    """Raises `NotMeasured` where the metric, the labels and the model don't go together."""
    if quality.metric and (function := split_function(quality.metric)):
        scoring = _users(quality, *function)
    else:
        name = quality.metric or _usual_metric(outputs, labels)
        if labels is None and name != "perplexity":
            raise _invalid(
                f"The metric {name} needs labels. Name their array with --labels, or quality.labels."
            )
        scoring = _built_in(name, outputs, labels)
    if quality.margin is None:
        return scoring
    metric = scoring.metric.model_copy(update={"compare": "difference", "min_change": quality.margin})
    return replace(scoring, metric=metric)


def _invalid(reason: str) -> NotMeasured:
    return NotMeasured("invalid", reason)


def _usual_metric(outputs: Sequence[Output], labels: Labels | None) -> str:
    kinds = {output.kind for output in outputs}
    # A table's whole numbers are often stored as floats.
    if labels is None or not is_float(labels.dtype):
        return "accuracy"
    if labels.values is not None and kinds & {"labels", "scores"}:
        return "accuracy"
    return "cosine" if "embedding" in kinds and labels.shape else "mean_error"


def _share(name: str, title: str = "") -> Metric:
    return Metric(
        name=name, title=title, better="higher", compare="difference", min_change=MARGIN, watched=False
    )


def _error(name: str, title: str = "") -> Metric:
    return Metric(name=name, title=title, better="lower", min_change=MARGIN, watched=False)


def _pick(outputs: Sequence[Output], *kinds: str) -> Output:
    return next((output for kind in kinds for output in outputs if output.kind == kind), outputs[0])


def _built_in(name: str, outputs: Sequence[Output], labels: Labels | None) -> Scoring:
    if labels is None or name == "perplexity":
        output = _pick(outputs, "scores")
        if labels:
            _check_classes(name, output, labels)
        score = partial(_surprises, output)
        return Scoring(
            _error(name), score, lambda rows: math.exp(min(mean(rows), 700)), _means, id=output.name
        )
    if name in ("accuracy", "f1", "auc") or top_k(name):
        return _of_classes(name, outputs, labels)
    if is_text(labels.dtype):
        raise _invalid(f'The metric {name} needs numbers, and the labels "{labels.name}" are text.')
    if name == "cosine":
        output = _pick(outputs, "embedding", "tensor")
        return Scoring(_share(name), partial(_cosines, output), mean, _means, id=output.name)
    if name == "spearman":
        output = _pick(outputs, "embedding", "tensor", "scores")
        return Scoring(_share(name, "Spearman"), partial(_similarities, output), spearman, id=output.name)
    output, power = _pick(outputs, "tensor", "embedding", "scores"), 2 if name == "rmse" else 1
    return Scoring(
        _error(name, "RMSE" if name == "rmse" else "mean error"),
        partial(_errors, output, power),
        lambda rows: float(mean(rows) ** (1 / power)),
        _means,
        id=output.name,
    )


def mean(rows: Rows) -> float:
    """Of rows that begin with a sum and its count."""
    return float(rows[:, 0].sum() / count) if (count := rows[:, 1].sum()) else math.nan


def _means(rows: Rows) -> NDArray[Any]:
    return np.asarray(rows[:, 0] / np.maximum(rows[:, 1], 1))


def _array(output: Output, batch: Batch, outputs: Outputs) -> NDArray[Any]:
    array = output.array(outputs.get(output.name))
    if array is None or array.shape[:1] != (batch.rows,):
        raise _invalid(
            f'Output "{output.name}" has no row for each example, so it can\'t be scored. Name another with '
            "quality.output, or give a function of your own as the metric."
        )
    return array if is_text(array.dtype) or not is_float(array.dtype) else array.astype(float)


def _like(output: Output, answers: NDArray[Any], batch: Batch) -> NDArray[Any]:
    """The batch's labels in the shape of the answers."""
    assert batch.labels is not None
    shapes = [[size for size in array.shape[1:] if size != 1] for array in (batch.labels, answers)]
    if shapes[0] != shapes[1] or len(batch.labels) != len(answers):
        raise _invalid(
            f'Output "{output.name}" answers in the shape {list(answers.shape[1:])}, and the labels '
            f"have {list(batch.labels.shape[1:])}. Give one label for each answer."
        )
    return batch.labels.reshape(answers.shape)


def _row_sums(array: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(array.reshape(len(array), -1).sum(1))


# Classes


def _of_classes(name: str, outputs: Sequence[Output], labels: Labels) -> Scoring:
    k = top_k(name)
    output = _pick(outputs, "scores", "tensor") if k or name == "auc" else _pick(outputs, "labels", "scores")
    if output.width == 1 and output.cut is None:
        output = replace(output, cut=0.0)
    classes = _check_classes(name, output, labels)
    if output.rank == 2 and output.kind != "labels" and output.cut is None and math.prod(labels.shape) > 1:
        raise _invalid(
            f'The labels "{labels.name}" have the shape {list(labels.shape)} for each example, and the model '
            "picks one class. Give that class's number: of one-hot labels, their argmax."
        )
    if name in ("f1", "auc") and math.prod(labels.shape) > 1:
        raise _invalid(f"The metric {name} takes one label for each example. Use accuracy instead.")
    if (k or name == "auc") and output.kind == "labels":
        raise _invalid(
            f'The metric {name} needs scores, and output "{output.name}" holds labels. Use accuracy.'
        )
    if name == "auc":
        if not 2 <= len(classes) <= MOST_AUC_CLASSES:
            raise _invalid(
                f"AUC takes 2 to {MOST_AUC_CLASSES} classes, and the labels have {len(classes):,}. Use f1."
            )
        return Scoring(_share(name, "AUC"), partial(_class_scores, output, classes), auc, id=output.name)
    title = f"top-{k} accuracy" if k else "F1" if name == "f1" else name
    total = partial(f1, len(classes)) if name == "f1" else mean
    score = partial(_hits, output, classes, k or 1)
    return Scoring(_share(name, title), score, total, _means, True, classes.tolist(), output.name)


def _check_classes(metric: str, output: Output, labels: Labels) -> NDArray[Any]:
    if labels.values is None:
        raise _invalid(
            f'The metric {metric} needs classes, and the labels "{labels.name}" have fractions. '
            "Give whole numbers or text, or use mean_error."
        )
    values = labels.values if is_text(labels.dtype) else labels.values[labels.values != IGNORED_LABEL]
    if not len(values):
        raise _invalid(f'The labels "{labels.name}" are all {IGNORED_LABEL}, so nothing can be scored.')
    if output.classes:
        _check_known(labels.name, values, output.classes, ", ".join(map(str, output.classes[:12])))
    elif output.kind != "labels":
        _check_range(labels.name, values, 2 if output.cut is not None else output.width)
    return values


def _check_range(name: str, values: NDArray[Any], count: int | None) -> None:
    if is_text(values.dtype):
        raise _invalid(
            f'The labels "{name}" are text, and the model numbers its classes. Give their numbers.'
        )
    if count and values.size and not 0 <= values.min() <= values.max() < count:
        _check_known(name, np.unique(values), range(count), f"0 to {count - 1}")


def _check_known(name: str, values: NDArray[Any], known: Sequence[Any], listed: str) -> None:
    for value in (value for value in values.tolist() if value not in known):
        raise _invalid(
            f'The labels "{name}" hold {value!r}, which is out of range: the model\'s classes are {listed}. '
            "Label the examples as the model was trained."
        )


def _positions(labels: NDArray[Any], among: Sequence[Any] | NDArray[Any]) -> NDArray[Any]:
    """Each label's position, or -1."""
    index = {label: position for position, label in enumerate(np.asarray(among).tolist())}
    return np.array([index.get(label, -1) for label in labels.ravel().tolist()]).reshape(labels.shape)


def _hits(output: Output, classes: NDArray[Any], k: int, batch: Batch, outputs: Outputs) -> Rows:
    array = _array(output, batch, outputs)
    picks = output.picks(array)
    named = np.asarray(output.classes)[picks] if output.classes and output.kind != "labels" else picks
    labels = _like(output, picks, batch)
    if is_text(named.dtype) != is_text(labels.dtype):
        raise _invalid(f'Output "{output.name}" and the labels must both be text, or both numbers.')
    truth, answer = _positions(labels, classes), _positions(named, classes)
    counted, right = truth >= 0, truth == answer
    if output.kind != "labels" and output.cut is None:
        axis = class_axis(array)
        own = _positions(labels, output.classes) if output.classes else labels.astype(np.int64)
        _check_range("given", own[counted], array.shape[axis])
        if k > 1:
            top = np.argsort(-array, axis, kind="stable").take(range(min(k, array.shape[axis])), axis)
            right = (top == np.expand_dims(own, axis)).any(axis)
        # NumPy takes a NaN for the top score, which would make class 0 look right.
        right &= ~np.isnan(array).any(axis)
    if picks.ndim == 2 and output.cut is None and batch.real is not None and batch.real.shape == picks.shape:
        counted &= batch.real
    single = picks.size == batch.rows
    of = [side.ravel() if single else np.full(batch.rows, -1) for side in (truth, answer)]
    return np.column_stack([_row_sums(right & counted), _row_sums(counted), *of]).astype(float)


def f1(classes: int, rows: Rows) -> float:
    """Of the second class where there are two; otherwise the mean over the classes."""
    from sklearn.metrics import f1_score

    # One weighted row for each cell of the confusion matrix makes a resample's cost independent of its size.
    codes = rows[rows[:, 1] > 0, 2:].astype(np.int64) + 1
    cells, weights = np.unique(codes[:, 0] * (classes + 1) + codes[:, 1], return_counts=True)
    truth, answer = np.divmod(cells, classes + 1)
    wanted = [2] if classes == 2 else np.arange(1, classes + 1)
    return float(
        f1_score(truth, answer, labels=wanted, average="macro", sample_weight=weights, zero_division=0)
    )


def _class_scores(output: Output, classes: NDArray[Any], batch: Batch, outputs: Outputs) -> Rows:
    """Rows of the class, then the score of each class: with two, of the second alone."""
    from scipy.special import softmax

    scores = _array(output, batch, outputs).reshape(batch.rows, -1)
    truth = _positions(_like(output, scores[:, 0], batch), classes)
    if scores.shape[1] > 1:
        columns = _positions(classes, output.classes) if output.classes else classes.astype(np.int64)
        _check_range("given", columns, scores.shape[1])
        # Logits rank examples only once each row is normalised.
        shares = (scores >= 0).all() and np.allclose(scores.sum(1), 1, atol=0.02)
        scores = (scores if shares or output.cut else softmax(scores, axis=1))[
            :, columns[len(classes) == 2 :]
        ]
    return np.column_stack([truth, np.nan_to_num(scores)])


def auc(rows: Rows) -> float:
    """Each class against the rest, and the mean of those. It is Mann and Whitney's U over the pairs."""
    from scipy.stats import rankdata

    rows = rows[rows[:, 0] >= 0]
    scores = rows[:, 1:]
    own = rows[:, :1] == (np.arange(scores.shape[1]) if scores.shape[1] > 1 else 1)
    inside, outside = own.sum(0), (~own).sum(0)
    wins = (rankdata(scores, axis=0) * own).sum(0) - inside * (inside + 1) / 2
    known = inside * outside > 0
    return float(np.mean(wins[known] / (inside * outside)[known])) if known.any() else math.nan


# Numbers


def _errors(output: Output, power: int, batch: Batch, outputs: Outputs) -> Rows:
    array = _array(output, batch, outputs)
    real = output.real(array, batch)
    counted = np.broadcast_to(True if real is None else real, array.shape)
    errors = np.where(counted, np.abs(array.astype(float) - _like(output, array, batch)) ** power, 0)
    return np.column_stack([_row_sums(errors), _row_sums(counted)])


def _embeddings(output: Output, batch: Batch, outputs: Outputs) -> NDArray[Any]:
    """Token embeddings are pooled by their mean, less the padding."""
    array = _array(output, batch, outputs)
    if array.ndim == 3:
        real = output.real(array, batch)
        array = (array if real is None else np.where(real, array, 0)).sum(1)
    return array.reshape(batch.rows, -1)


def _cosines(output: Output, batch: Batch, outputs: Outputs) -> Rows:
    found = _embeddings(output, batch, outputs)
    return np.column_stack([cosines(found, _like(output, found, batch).astype(float)), np.ones(batch.rows)])


def _similarities(output: Output, batch: Batch, outputs: Outputs) -> Rows:
    """Rows of the model's similarity and the true one."""
    found = _embeddings(output, batch, outputs)
    assert batch.labels is not None
    if batch.rows == 2 * len(batch.labels):
        found = cosines(found[::2], found[1::2])
    elif found.shape[1] > 1:
        raise _invalid(
            "Spearman takes pairs of examples: give each input a second axis of 2, as in [pairs, 2, tokens], "
            "and one similarity for each pair."
        )
    return np.column_stack([found.ravel(), _like(output, found.ravel(), batch)])


def spearman(rows: Rows) -> float:
    from scipy.stats import rankdata

    # spearmanr works out a p-value too, which no resample needs.
    return float(np.corrcoef(rankdata(rows, axis=0).T)[0, 1]) if np.ptp(rows, axis=0).all() else 0.0


def _surprises(output: Output, batch: Batch, outputs: Outputs) -> Rows:
    """Rows of the negative log-likelihood of each next token, summed, and the count of those tokens."""
    from scipy.special import logsumexp

    logits = _array(output, batch, outputs)
    ids = (
        np.asarray(value)
        for name, value in batch.inputs.items()
        if "input_ids" in name or len(batch.inputs) == 1
    )
    tokens = next(ids, None) if batch.labels is None else batch.labels
    if tokens is None or logits.ndim != 3 or tokens.shape != logits.shape[:2]:
        raise _invalid(
            f'Perplexity needs logits for each token, and output "{output.name}" has the shape '
            f"{list(logits.shape)}. Name the logits with quality.output, and the tokens with labels."
        )
    logits, targets = logits[:, :-1], tokens[:, 1:].astype(np.int64)
    counted = targets != IGNORED_LABEL
    if batch.real is not None and batch.real.shape == tokens.shape:
        counted &= batch.real[:, 1:] & batch.real[:, :-1]
    _check_range("given", targets[counted], logits.shape[2])
    own = np.take_along_axis(logits, np.where(counted, targets, 0)[..., None], 2)[..., 0]
    return np.column_stack([np.where(counted, logsumexp(logits, axis=2) - own, 0).sum(1), counted.sum(1)])


def _users(quality: Quality, file: Path, name: str) -> Scoring:
    function = load_function(file, name)

    def score(batch: Batch, outputs: Outputs) -> Rows:
        given = {**batch.inputs, **({quality.labels: batch.labels} if quality.labels else {})}
        with calling(file, name):
            scores = np.asarray(function(outputs, given), float)
        if scores.shape not in ((batch.rows,), (batch.rows, 1)):
            raise _invalid(
                f"{file}:{name} gives the shape {list(scores.shape)} for {batch.rows} examples. "
                "Have it return one number for each example."
            )
        return np.column_stack([scores, np.ones(batch.rows)])

    metric = Metric(name=name, better=quality.better, min_change=MARGIN, watched=False)
    return Scoring(metric, score, mean, _means, id=file_sha256(file))
