"""How two builds' answers differ, and whether they got worse."""

from typing import Literal

from .base import Record
from .build import Build, Cause
from .metrics import Metric, MetricVerdict

AnswersVerdict = Literal["same", "changed"]
OutputKind = Literal["labels", "scores", "embedding", "tensor"]
Distance = Literal["flipped", "cosine", "rel_l2"]


class OutputChange(Record):
    """One output of two builds, over all examples."""

    name: str
    kind: OutputKind
    changed: int
    """How many examples got another answer: another label, or values beyond the limit."""
    flipped: float | None = None
    """The share of labels that differ. On generated inputs, near ties don't count."""
    cosine: float | None = None
    rel_l2: float | None = None
    """Like `cosine`, the mean over the examples. Both are None if one side has NaN or infinity."""
    beyond: dict[Distance, float] = {}
    """The limits that the change went past."""
    random: bool = False
    """The model draws random numbers, so only what goes beyond its own variation counts."""
    reshaped: int = 0
    """How many examples got an output of another shape."""
    not_finite: int = 0
    """How many examples have NaN or infinity on one side where the other has a number."""


class WeightChange(Record):
    name: str
    node: str
    rel_l2: float | None
    """None if its shape or type changed."""
    zeroed: float = 0
    """The share of its values that became zero."""


class Answers(Record):
    verdict: AnswersVerdict
    examples: int
    changed: int
    """How many examples got another answer, in any output."""
    cosine: float | None = None
    rel_l2: float | None = None
    """With `cosine`, that of the output which moved most. None if no output holds numbers."""
    generated: bool = False
    """True if the inputs were drawn at random, for want of the user's data."""
    outputs: list[OutputChange] = []
    lost_outputs: list[str] = []
    """Those that the new model lacks."""
    first_node: str | None = None
    """Where the values of changed answers begin to part, by its name in the new model."""
    first_op_type: str | None = None
    weights: list[WeightChange] = []
    """Those that differ most, of `weights_changed` in all."""
    weights_changed: int | None = None
    """None if they weren't compared: the answers are the same, or the networks are different ones."""
    added: dict[str, int] = {}
    removed: dict[str, int] = {}
    """With `added`, counts of nodes by operator type."""
    notes: list[str] = []


class ClassChange(Record):
    label: str
    examples: int
    old: float
    new: float
    """With `old`, the class's recall."""
    significant: bool = False
    """The fall is beyond luck, even as the largest among all of the classes."""


class QualityChange(Record):
    """Two builds on the same labelled examples."""

    metric: str
    better: Literal["lower", "higher"]
    examples: int
    old: float
    new: float
    low: float
    high: float
    """With `low`, a 95% interval of new minus old."""
    margin: float
    """`same` needs the whole interval within this of zero."""
    verdict: MetricVerdict
    lost: int | None
    gained: int | None
    """With `lost`, how many examples scored worse and better. None if no example has a score by itself."""
    p_value: float | None = None
    """Exact McNemar's, where each example is right or wrong."""
    lost_rows: list[int] = []
    gained_rows: list[int] = []
    """With `lost_rows`, positions in the data from 0: those that moved furthest, up to a hundred."""
    worst_class: ClassChange | None = None
    """The class whose recall fell most, allowing for how few examples some classes have."""
    at_chance: bool = False
    """Neither build does better than guessing, so the labels or the inputs don't fit the model."""

    @property
    def no_worse(self) -> bool:
        """Whether a loss beyond the margin is ruled out."""
        return not self.at_chance and (-self.low if self.better == "higher" else self.high) <= self.margin


class AnswerComparison(Record):
    answers: Answers | None = None
    reason: str | None = None
    """Why the outputs couldn't be lined up. With neither this nor `answers`, there was nothing to compare."""
    quality: QualityChange | None = None

    @property
    def worse(self) -> bool:
        return self.quality is not None and self.quality.verdict == "worse"

    @property
    def better(self) -> bool:
        return self.quality is not None and self.quality.verdict == "better" and not self.quality.at_chance

    @property
    def unexplained(self) -> bool:
        """The answers changed or couldn't be compared, and no labels show that to be harmless."""
        differ = self.reason is not None or (self.answers is not None and self.answers.verdict == "changed")
        return differ and not (self.quality and self.quality.no_worse)

    @property
    def alarming(self) -> bool:
        return self.worse or self.unexplained


class AgainstKept(AnswerComparison):
    """Tonight's build against one whose answers the agent keeps."""

    kept: Build
    cause: Cause = "unknown"
    unrestored: str | None = None
    """Why the kept build's runtime couldn't be installed again, so that only its model was compared."""

    @property
    def incomplete(self) -> bool:
        """Whether another try might tell more: the index may have been down, or a process have died."""
        return self.unrestored is not None or self.reason is not None


class AnswerCheck(Record):
    """Where a series' answers stand on one night.

    The agent can't know which changes were accepted, as that happens at the warehouse. So it compares
    with each build that may be the accepted one, and the warehouse picks.
    """

    id: str
    """The same for as long as the build, the data and the limits are."""
    stands_with: str | None
    """The id of the kept build whose answers these are: tonight's own if they are new, none if unwatched."""
    comparisons: list[AgainstKept] = []
    metric: Metric | None = None
    new_build: list[Cause] = []
    """What differs from the series' last run."""
    data_id: str | None = None
    new_data: bool = False
    """The quality data, or how it is scored, differs from the last run's."""
