"""A workload's keys `answers` and `quality`."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from ..core.errors import UserError, suggest
from ..core.records.answers import OutputKind
from .settings import Table

METRICS = ("accuracy", "top_5", "f1", "auc", "mean_error", "rmse", "cosine", "spearman", "perplexity")
_TOP_K = re.compile(r"top_?([1-9]\d*)")
_FUNCTION = re.compile(r"(?P<file>.+\.py):(?P<name>\w+)")


class AnswerLimits(Table):
    """How far answers may move and still be the same. `answers = false` turns the comparison off."""

    enabled: bool = True
    """Whether answers are compared. `answers = false` is short for turning this off."""
    flipped: float = Field(0.01, ge=0, le=1)
    """The largest share of labels or top classes that may differ."""
    cosine: float = Field(0.97, ge=-1, le=1)
    """The lowest mean cosine similarity between old and new embeddings."""
    rel_l2: float = Field(0.05, ge=0)
    """The largest mean relative L2 error of any other tensor."""
    outputs: dict[str, OutputKind | Literal["ignored"]] = {}
    """The kind of an output that nightlap misjudges, by name, or `ignored` to leave it out."""

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: object) -> object:
        return {"enabled": given} if isinstance(given, bool) else given


class Quality(Table):
    data: str = Field(min_length=1)
    """A `.npz` or Parquet file, or a `FILE.py:FUNCTION` that yields batches. Required."""
    labels: str | None = None
    """The array that holds the right answers, where -100 means no label. Without labels, only answers are
    compared."""
    metric: str | None = None
    """How quality is scored. By default `accuracy` for classes, `cosine` for embeddings and `mean_error` for
    other numbers."""
    output: str | None = None
    """The output to score, if the model has several that could be."""
    margin: float | None = Field(None, ge=0)
    """The largest difference that counts as the same quality: by default 0.01 for a score from 0 to 1, and
    otherwise 1% of the old score."""
    better: Literal["higher", "lower"] = "higher"
    """Which way is better, for a metric of your own."""
    batch: int = Field(32, ge=1)
    """The most examples in one call. Large outputs get fewer, and a fixed batch size is filled."""

    @property
    def scored(self) -> bool:
        return self.labels is not None or self.metric is not None

    def located(self, root: Path, where: str) -> Self:
        """With absolute paths, and a metric that is known."""
        metric = self.metric
        if metric and split_function(metric):
            metric = _absolute(metric, root)
        elif metric is not None:
            metric = metric.lower().replace("-", "_")
            if metric not in METRICS and not top_k(metric):
                raise UserError(
                    f'{where}: there is no metric "{self.metric}". {suggest(metric, METRICS)} '
                    "A function of your own is FILE.py:FUNCTION."
                )
        if "://" in self.data:
            raise UserError(f"{where}: quality data can't be a URL. Download it, and give the file.")
        return self.model_copy(update={"data": _absolute(self.data, root), "metric": metric})


def split_function(source: str) -> tuple[Path, str] | None:
    """The file and the name in `FILE.py:FUNCTION`."""
    match = _FUNCTION.fullmatch(source)
    return (Path(match["file"]), match["name"]) if match else None


def top_k(metric: str) -> int | None:
    match = _TOP_K.fullmatch(metric)
    return int(match[1]) if match else None


def _absolute(path: str, root: Path) -> str:
    return str(Path.home() / path[2:] if path.startswith("~/") else (root / path).absolute())
