"""Changes and bisections in words, the same for a terminal and for a flow run."""

import math
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...core.records.metrics import MetricChange
    from ...core.records.race import Bisection

_WIDEST = 100
"""An interval whose ends are further apart than this says nothing that its figures would help with."""


def change_words(ratio: float) -> str:
    """`1.031x slower` or `5.60x faster`: always the larger time over the smaller."""
    return f"{factor_words(max(ratio, 1 / ratio))} {'slower' if ratio >= 1 else 'faster'}"


def factor_words(factor: float) -> str:
    return f"{ratio_figures(factor)}x"


def ratio_figures(ratio: float) -> str:
    """Enough digits to show the change, and no more."""
    digits = 3 if abs(ratio - 1) < 0.1 else max(0, 2 - math.floor(math.log10(ratio)))
    return f"{ratio:,.{digits}f}"


def amount_words(change: "MetricChange") -> str:
    """`1.031x slower`, `2.10x higher`, or by difference `-0.032`."""
    metric = change.metric
    if metric.compare == "difference" or not change.ratio:
        return f"{change.new - change.old:+.3g} {metric.unit}".rstrip()
    if metric.unit == "ms":
        return change_words(change.ratio)
    return f"{factor_words(max(change.ratio, 1 / change.ratio))} {'higher' if change.ratio >= 1 else 'lower'}"


def metric_words(change: "MetricChange") -> str:
    verb = "moved by" if change.metric.compare == "difference" or not change.ratio else "is"
    return f"{change.metric.title or change.metric.name} {verb} {amount_words(change)}"


def interval_words(change: "MetricChange") -> str:
    if change.metric.compare == "ratio" and not change.ratio:
        return "none, as a side is 0"
    if change.metric.compare == "difference":
        return f"{change.low:+.3g} to {change.high:+.3g}"
    if change.high < _WIDEST * change.low:
        return f"{ratio_figures(change.low)} to {ratio_figures(change.high)}"
    if change.low > 1 or change.high < 1:
        return (
            f"over {ratio_figures(change.low)}" if change.low > 1 else f"under {ratio_figures(change.high)}"
        )
    return "too wide to tell"


def bounds_words(change: "MetricChange") -> str:
    """The interval in the form of the change: `2.06x to 2.58x faster`, `1.016x faster to 1.007x slower`."""
    if change.metric.compare == "difference" or not change.ratio or change.high >= _WIDEST * change.low:
        return interval_words(change)
    ends = (change.model_copy(update={"old": 1, "new": bound}) for bound in (change.low, change.high))
    low, high = map(amount_words, ends)
    if change.low >= 1:
        return f"{factor_words(change.low)} to {high}"
    return f"{factor_words(1 / change.high)} to {low}" if change.high < 1 else f"{low} to {high}"


def short(point: str) -> str:
    """A release as it is, and a commit by the start of its hash."""
    return point[:10] if re.fullmatch("[0-9a-f]{40,}", point) else point


def conclusion(bisection: "Bisection") -> list[str]:
    """The release or the commit to blame, then whatever qualifies that."""
    untested = ", ".join(map(short, bisection.untested))
    sentences = [
        _blame(bisection),
        bisection.confirmed and bisection.metric and not bisection.race and _figures(bisection.metric),
        bisection.subject and f"Its message is: {bisection.subject}",
        bisection.reason,
        untested and f"The change may have come with {untested}, which couldn't be judged.",
        bisection.mended_in and f"It is fixed in {short(bisection.mended_in)}.",
        bisection.note,
    ]
    return [sentence for sentence in sentences if sentence]


def _figures(change: "MetricChange") -> str:
    """What a race's table would say, for a metric that was measured in another way."""
    unit = f" {change.metric.unit}".rstrip()
    values = f"from {change.old:.4g} to {change.new:.4g}{unit}"
    return f"It went {values}, and the change's 95% interval is {bounds_words(change)}."


def _blame(bisection: "Bisection") -> str:
    if not bisection.confirmed:
        return f"Found no {bisection.over.removesuffix('s')} to blame."
    first_bad, last_good = short(bisection.first_bad or ""), short(bisection.last_good or "")
    if bisection.race and bisection.change in ("slower", "faster"):
        return f"{first_bad} is {change_words(bisection.race.ratio)} than {last_good}."
    if bisection.metric:
        return f"{first_bad} is {bisection.change} than {last_good}: {metric_words(bisection.metric)}."
    if bisection.change == "wrong_output":
        return f"{first_bad} gives a wrong output, and {last_good} doesn't."
    return f"{first_bad} can't run it, and {last_good} can."
