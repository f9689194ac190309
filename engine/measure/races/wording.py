"""A ratio and a bisection in words, the same for a terminal and for a flow run."""

import math
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...core.records.race import Bisection


def change_words(ratio: float) -> str:
    """`1.031x slower` or `5.60x faster`: always the larger time over the smaller."""
    return f"{factor_words(max(ratio, 1 / ratio))} {'slower' if ratio >= 1 else 'faster'}"


def factor_words(factor: float) -> str:
    """Enough digits to show the change, and no more."""
    digits = 3 if abs(factor - 1) < 0.1 else max(0, 2 - math.floor(math.log10(factor)))
    return f"{factor:,.{digits}f}x"


def conclusion(bisection: "Bisection") -> list[str]:
    """The release to blame, then whatever qualifies that."""
    untested = ", ".join(bisection.untested)
    sentences = [
        _blame(bisection),
        bisection.reason,
        untested and f"The change may have come with {untested}, which couldn't be judged.",
        bisection.mended_in and f"It is fixed in {bisection.mended_in}.",
        bisection.note,
    ]
    return [sentence for sentence in sentences if sentence]


def _blame(bisection: "Bisection") -> str:
    first_bad, last_good = bisection.first_bad, bisection.last_good
    if not bisection.confirmed:
        return "Found no release to blame."
    if bisection.race:
        return f"{first_bad} is {change_words(bisection.race.ratio)} than {last_good}."
    if bisection.change == "wrong_output":
        return f"{first_bad} gives a wrong output, and {last_good} doesn't."
    return f"{first_bad} can't run it, and {last_good} can."
