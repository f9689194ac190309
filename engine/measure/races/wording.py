"""A ratio and a bisection in words, the same for a terminal and for a flow run."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ...core.records.race import Bisection


def change_words(ratio: float) -> str:
    """`3.1% slower`, or from twice the time on, `5.60x slower`."""
    word = "slower" if ratio >= 1 else "faster"
    factor = max(ratio, 1 / ratio)
    if factor >= 2:
        return f"{factor:,.{2 if factor < 10 else 0}f}x {word}"
    return f"{abs(ratio - 1):.1%} {word}"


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
