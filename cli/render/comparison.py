"""A comparison for the terminal, for a pull request and for programs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ...engine.core.text import code_span
from ...engine.measure.races.wording import change_words
from ..racing import Rows, cost_rows, evidence, operator_rows, print_race
from .output import out

if TYPE_CHECKING:
    from ...engine.measure.races.compare import Comparison

Quote = Callable[[str], str]

_STYLES = {"slower": "bold red", "faster": "bold green", "same": "bold", "inconclusive": "bold yellow"}


def comparison_json(comparison: "Comparison") -> dict[str, Any]:
    """The keys are the same whether or not there was a race."""
    from ...engine.core.records.race import Race, Side

    race: dict[str, Any] = dict.fromkeys(Race.model_fields) | {"pair_ratios": [], "operators": []}
    race |= comparison.race.model_dump() if comparison.race else {}
    untimed = dict.fromkeys(Side.model_fields)
    sides = {"old": comparison.old, "new": comparison.new}
    return {
        **race,
        **{key: entrant.model_dump() | (race[key] or untimed) for key, entrant in sides.items()},
        "reason": None if comparison.race else " ".join(_problems(comparison, str)),
    }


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


def _labels(comparison: "Comparison") -> tuple[str, str]:
    """Each side's name, with only what tells it from the other."""
    old, new = comparison.old, comparison.new
    if old.target == new.target:
        return old.workload, new.workload
    if old.workload == new.workload:
        return old.target, new.target
    return f"{old.workload} on {old.target}", f"{new.workload} on {new.target}"


def _sentence(comparison: "Comparison", quote: Quote) -> str:
    race = comparison.race
    old, new = map(quote, _labels(comparison))
    if race is None:
        return f"{old} and {new} must both run, and be right, before they are timed."
    margin = f"{race.min_change * 100:g}%"
    if race.verdict == "same":
        return f"{new} is within {margin} of {old}."
    if race.verdict == "inconclusive":
        return f"time ran out before it was clear whether {new} is within {margin} of {old}. Raise --budget."
    return f"{new} is {change_words(race.ratio)} than {old}."


def _problems(comparison: "Comparison", quote: Quote) -> list[str]:
    sides = zip(_labels(comparison), (comparison.old, comparison.new), strict=True)
    lines = [
        f"{quote(name)}: {side.status}. {quote(side.reason or '')}"
        for name, side in sides
        if side.status != "ok"
    ]
    return list(dict.fromkeys(lines))


def _remarks(comparison: "Comparison", quote: Quote) -> list[str]:
    warnings = dict.fromkeys([*comparison.old.warnings, *comparison.new.warnings])
    return [*_problems(comparison, quote), *(f"Warning: {quote(warning)}" for warning in warnings)]


def _markdown_table(rows: Rows) -> str:
    header, *body = rows
    rule = ["---:" if 1 <= column <= 3 else "---" for column in range(len(header))]
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (header, rule, *body))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)
