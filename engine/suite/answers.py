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
    flipped: float = Field(0.01, ge=0, le=1)
    """The largest share of labels that may differ."""
    cosine: float = Field(0.97, ge=-1, le=1)
    """The least mean cosine between old and new embeddings."""
    rel_l2: float = Field(0.05, ge=0)
    """The largest mean relative L2 error of other tensors."""
    outputs: dict[str, OutputKind | Literal["ignored"]] = {}
    """What an output is, where the model misleads."""

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, given: object) -> object:
        return {"enabled": given} if isinstance(given, bool) else given


class Quality(Table):
    data: str = Field(min_length=1)
    """A `.npz` or Parquet file, or `FILE.py:FUNCTION`, which yields batches."""
    labels: str | None = None
    metric: str | None = None
    """One of `METRICS`, or `FILE.py:FUNCTION`, which scores each example."""
    output: str | None = None
    """The output to score, where several could be."""
    margin: float | None = Field(None, ge=0)
    """The largest difference that is the same quality, in the metric's own unit."""
    better: Literal["higher", "lower"] = "higher"
    """For a function of the user's."""
    batch: int = Field(32, ge=1)
    """The most examples in one call."""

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
