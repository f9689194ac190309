"""A comparison for the terminal, for a pull request and for programs."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from ...engine.core.text import code_span
from ...engine.measure.races.wording import change_words
from ..racing import Rows, cost_rows, evidence, operator_rows, print_race
from .output import out

if TYPE_CHECKING:
    from ...engine.measure.races.compare import Comparison

Quote = Callable[[str], str]

_STYLES = {"slower": "bold red", "faster": "bold green", "same": "bold", "inconclusive": "bold yellow"}


def print_comparison(comparison: "Comparison") -> None:
    verdict = comparison.race.verdict if comparison.race else "not raced"
    out.print(f"{verdict}: {_sentence(comparison, str)}", style=_STYLES.get(verdict, "bold red"))
    if comparison.race:
        print_race(comparison.race)
    for remark in _remarks(comparison, str):
        out.print(f"\n{remark}")


def comparison_markdown(comparison: "Comparison") -> str:
    race = comparison.race
    blocks = [f"**{race.verdict if race else 'not raced'}**: {_sentence(comparison, code_span)}"]
    if race:
        blocks += [evidence(race), _markdown_table(cost_rows(race))]
        if rows := operator_rows(race):
            header, *body = rows
            quoted = [(code_span(row[0]), *row[1:-1], code_span(row[-1])) for row in body]
            blocks.append(_markdown_table([header, *quoted]))
    return "\n\n".join([*blocks, *_remarks(comparison, code_span)])


def _sentence(comparison: "Comparison", quote: Quote) -> str:
    race = comparison.race
    old, new = map(quote, comparison.labels)
    if race is None:
        return f"{old} and {new} must both run, and be right, before they are timed."
    margin = f"{race.min_change * 100:g}%"
    if race.verdict == "same":
        return f"{new} is within {margin} of {old}."
    if race.verdict == "inconclusive":
        return f"time ran out before it was clear whether {new} is within {margin} of {old}. Raise --budget."
    return f"{new} is {change_words(race.ratio)} than {old}."


def _remarks(comparison: "Comparison", quote: Quote) -> list[str]:
    warnings = dict.fromkeys([*comparison.old.warnings, *comparison.new.warnings])
    return [*comparison.problems(quote), *(f"Warning: {quote(warning)}" for warning in warnings)]


def _markdown_table(rows: Rows) -> str:
    header, *body = rows
    rule = ["---:" if 1 <= column <= 3 else "---" for column in range(len(header))]
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (header, rule, *body))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
