"""Races and comparisons, for the terminal and for a pull request."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from ...engine.core.text import code_span
from ...engine.measure.races.wording import (
    amount_words,
    bounds_words,
    change_words,
    interval_words,
    metric_words,
    ratio_figures,
    short,
)
from .output import out, table

if TYPE_CHECKING:
    from ...api.comparing import SuiteComparisonResult
    from ...engine.core.records.metrics import MetricChange
    from ...engine.core.records.race import Race
    from ...engine.measure.races.compare import Comparison

MARKER = "<!-- nightlap compare -->"
"""By this a job finds the comment that it wrote before."""
_MOST_MARKDOWN = 60_000
"""GitHub refuses a comment of over 65,536 characters."""
_MOST_NAMED = 20
_MOST_DECIMALS = 7
_REASON_WIDTH = 400

Quote = Callable[[str], str]
Rows = list[Sequence[str]]
"""A table's header, then its body."""

_NUMBERS = {"old", "new", "old (ms)", "new (ms)", "change (ms)"}
_STYLES = {"faster": "bold green", "same": "bold", "inconclusive": "bold yellow"}


def print_comparison(found: "Comparison", strict: bool) -> None:
    from ...engine.validation.answers.wording import comparison_lines

    verdict = _opening(found, strict)
    style = "bold red" if found.exit_status(strict) else "bold yellow" if found.doubts else _STYLES[verdict]
    out.print(f"{verdict}: {_sentence(found, str)}", style=style)
    if found.race:
        print_race(found.race)
    lines = comparison_lines(found.answers) if _has_answers(found) else []
    for block in filter(None, ["\n".join(lines), *_remarks(found, strict, str)]):
        out.print(f"\n{block}")


def comparison_markdown(found: "Comparison", strict: bool) -> str:
    from ...engine.validation.answers.wording import comparison_lines

    blocks = [f"**{_opening(found, strict)}**: {_sentence(found, code_span)}", MARKER]
    blocks += comparison_lines(found.answers, code_span) if _has_answers(found) else []
    if race := found.race:
        tables = filter(None, (_metric_rows(race), _operator_rows(race, code_span)))
        blocks += [_evidence(race), *map(_markdown_table, tables)]
    return "\n\n".join([*blocks, *_remarks(found, strict, code_span)])


def print_race(race: "Race", by: str | None = None) -> None:
    """`by` is the metric that the race was about, if that isn't latency."""
    out.print(_evidence(race, by))
    for rows in filter(None, (_metric_rows(race), _operator_rows(race, str))):
        _print_table(rows)


def print_suite(result: "SuiteComparisonResult", strict: bool) -> None:
    outcome, summary = _suite_headline(result)
    out.print(
        f"{outcome}: {summary}",
        style={"failed": "bold red", "passed": "bold green"}.get(outcome, "bold yellow"),
    )
    if rows := _suite_rows(result, str):
        _print_table(rows)
    for remark in _suite_remarks(result, strict, str):
        out.print(f"\n{remark}")


def suite_markdown(result: "SuiteComparisonResult", strict: bool) -> str:
    outcome, summary = _suite_headline(result)
    lines, remarks = (
        _markdown_table(_suite_rows(result, code_span)).splitlines(),
        _suite_remarks(result, strict, code_span),
    )
    shown = _fitting(lines, _MOST_MARKDOWN * 3 // 4)
    more = (
        f"{len(lines) - len(shown):,} more rows didn't fit. `--json` has them all." if shown != lines else ""
    )
    blocks = [
        f"**{outcome}**: {summary}",
        MARKER,
        "\n".join(shown),
        more,
        *_fitting(remarks, _MOST_MARKDOWN // 4),
    ]
    return "\n\n".join(filter(None, blocks))


def filled_columns(rows: Sequence[Sequence[str]]) -> Rows:
    """The table without the columns that have only a header."""
    filled = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return list(zip(*filled, strict=True))


def _fitting(parts: Sequence[str], characters: int) -> list[str]:
    kept = []
    for part in parts:
        if (characters := characters - len(part) - 2) < 0:
            break
        kept.append(part)
    return kept


def _verdict(found: "Comparison") -> str:
    if found.race and found.answers.worse:
        return "worse"
    return found.race.verdict if found.race else found.state


def _opening(found: "Comparison", strict: bool) -> str:
    """A failed job must not begin with good news."""
    verdict = _verdict(found)
    return "failed" if verdict in ("same", "faster") and found.exit_status(strict) else verdict


def _suite_verdict(found: "Comparison") -> str:
    """A series that fails the suite must not read like one that was merely added, or not raced."""
    return "failing" if found.new.failed and found.exit_status(False, in_suite=True) else _verdict(found)


def _has_answers(found: "Comparison") -> bool:
    return bool(found.race or found.answers.answers or found.answers.quality)


def _sentence(found: "Comparison", quote: Quote) -> str:
    old, new = map(quote, found.labels)
    if (race := found.race) is None:
        moved = [f" {metric_words(each).capitalize()}." for each in _moved(found)]
        return "".join([f"{old} and {new} must both run, and be right, before their runs are timed.", *moved])
    margin = f"{race.min_change * 100:g}%"
    speed = {
        "same": f"{new} is within {margin} of {old}.",
        "inconclusive": f"time ran out before it was clear whether {new} is within {margin} of {old}. "
        "Raise --budget.",
    }.get(race.verdict, f"{new} is {change_words(race.ratio)} than {old}.")
    worse = [metric_words(each) for each in race.metrics.values() if each.verdict == "worse"]
    worse += _unproven(found, quote)
    if found.answers.worse:
        worse.insert(0, f"{new}'s quality is worse than {old}'s")
        latency = "undecided" if race.verdict == "inconclusive" else change_words(race.ratio)
        return f"{', and '.join(worse)}. Latency is {'the same' if race.verdict == 'same' else latency}."
    if found.answers.answers and found.answers.unexplained:
        worse.insert(0, "the answers changed")
    # Beside a slower run, the table says enough of the rest.
    return f"{speed} But {', and '.join(worse)}." if worse and race.verdict != "slower" else speed


def _moved(found: "Comparison") -> list["MetricChange"]:
    return [each for each in found.metrics.values() if each.verdict in ("worse", "better")]


def _unproven(found: "Comparison", quote: Quote) -> list[str]:
    unraced = found.race.unraced_scenarios if found.race else []
    return [
        *(f"{metric_words(each)} (inconclusive)" for each in found.suspects),
        *(f"{quote(key)} couldn't be raced" for key in unraced),
    ]


def _remarks(found: "Comparison", strict: bool, quote: Quote) -> list[str]:
    sides = zip((found.old, found.new), found.labels, strict=True)
    unsaid = dict.fromkeys(side.latest for side, label in sides if side.latest and side.latest not in label)
    latest = [f"`latest` is {quote(release)}." for release in unsaid]
    failure = [f"--strict fails this: {'; '.join(found.doubts)}."] if strict and found.doubts else []
    return [
        *latest,
        *found.problems(quote),
        *(f"Warning: {quote(each)}" for each in found.warnings),
        *failure,
    ]


def _evidence(race: "Race", by: str | None = None) -> str:
    change = race.metrics.get(by or "") or next(iter(race.changes.values()))
    return (
        f"Ratio {ratio_figures(change.ratio or race.ratio)}, 95% interval {interval_words(change)}, "
        f"from {len(race.pair_ratios)} pairs of processes in {race.seconds:.1f} s."
    )


def _metric_rows(race: "Race") -> Rows:
    rows: Rows = [("", "old", "new", "change", "95% interval", "verdict")]
    for index, change in enumerate(race.changes.values()):
        metric = change.metric
        digits = _digits(min((abs(value) for value in (change.old, change.new) if value), default=0))
        label = (metric.title or metric.name) + (f" ({metric.unit})" if metric.unit else "")
        values = (f"{value:,.{digits}f}" for value in (change.old, change.new))
        verdict = change.verdict if index else race.verdict
        rows.append((label, *values, amount_words(change), bounds_words(change), verdict))
    return rows


def _operator_rows(race: "Race", quote: Quote) -> Rows:
    """Empty where no operator can be named."""
    from ...engine.stats.operators import leading_changes

    digits = _digits(max(race.old.median_ms, race.new.median_ms))
    body: Rows = [
        (
            quote(change.op_type),
            f"{change.old_ms:,.{digits}f}",
            f"{change.new_ms:,.{digits}f}",
            f"{change.delta_ms:+,.{digits}f}",
            quote(", ".join(change.nodes[:3])),
        )
        for change in leading_changes(race.operators)
    ]
    return [("operator", "old (ms)", "new (ms)", "change (ms)", "nodes"), *body] if body else []


def _suite_headline(result: "SuiteComparisonResult") -> tuple[str, str]:
    found = [each.record for each in result.comparisons]
    counts = ", ".join(f"{count:,} {word}" for word, count in Counter(map(_suite_verdict, found)).items())
    against = f" against {short(result.base)}" if result.base else ""
    doubted = sum(bool(each.doubts) for each in found)
    outcome = "failed" if result.exit_status else "not cleared" if doubted else "passed"
    doubt = f" {doubted:,} {'is' if doubted == 1 else 'are'} not shown to be fine." if doubted else ""
    return outcome, f"{len(found):,} series{against}: {counts}.{doubt}"


def _suite_rows(result: "SuiteComparisonResult", quote: Quote) -> Rows:
    from ...engine.validation.answers.wording import difference

    header = ("workload", "target", "verdict", "latency", "95% interval", "answers", "quality", "notes")
    body: Rows = []
    for found in (each.record for each in result.comparisons if each.record.state != "unchanged"):
        race, answers, quality = found.race, found.answers.answers, found.answers.quality
        targets = dict.fromkeys(quote(side.target_label) for side in (found.old, found.new))
        body.append(
            (
                quote(found.new.workload),
                " to ".join(targets),
                _suite_verdict(found),
                change_words(race.ratio) if race else "",
                bounds_words(next(iter(race.changes.values()))) if race else "",
                answers.verdict if answers else "not compared" if race else "",
                f"{quality.verdict}: {quote(quality.metric)} {difference(quality)}" if quality else "",
                _joined(_notes(found, quote)),
            )
        )
    return filled_columns([header, *body])


def _notes(found: "Comparison", quote: Quote) -> list[str]:
    from ...engine.stats.operators import leading_changes
    from ...engine.validation.answers.wording import answers_clause

    notes = []
    if race := found.race:
        notes += [f"mostly {quote(each.op_type)}" for each in leading_changes(race.operators)[:1]]
    notes += [*map(metric_words, _moved(found)), *_unproven(found, quote)]
    if (answers := found.answers.answers) and answers.verdict == "changed":
        notes.append(answers_clause(answers, quote))
    old, new = found.old, found.new
    alike = (old.status, old.reason) == (new.status, new.reason)
    sides = {"both sides": new} if alike else {"the old side": old, "the new side": new}
    notes += [
        f"{subject} ended as {side.status}"
        + (f": {quote((side.reason or '')[:_REASON_WIDTH])}" if side.failed else "")
        for subject, side in sides.items()
        if side.status not in ("ok", None)
    ]
    return notes + [quote(text[:_REASON_WIDTH]) for text in (found.obstacle, found.answers.reason) if text]


def _joined(notes: Sequence[str]) -> str:
    """A note may be a whole sentence, whose full stop then gives way to the semicolon."""
    return "; ".join([*(note.removesuffix(".") for note in notes[:-1]), *notes[-1:]])


def _suite_remarks(result: "SuiteComparisonResult", strict: bool, quote: Quote) -> list[str]:
    def named(each: "Comparison") -> str:
        return f"{quote(each.new.workload)} on {quote(each.new.target_label)}"

    found = [each.record for each in result.comparisons]
    unchanged = [named(each) for each in found if each.state == "unchanged"]
    raced = sum(each.race is not None for each in found)
    remarks = [f"The intervals hold at 95% for the {raced} races together."] if raced > 1 else []
    if result.exit_status and not any(each.exit_status for each in result.comparisons):
        remarks.append("This fails because no series could be compared.")
    if unchanged:
        rest = f", and {len(unchanged) - _MOST_NAMED:,} more" if unchanged[_MOST_NAMED:] else ""
        remarks.append(f"Skipped, since the build is unchanged: {', '.join(unchanged[:_MOST_NAMED])}{rest}.")
    verb = "fails" if strict else "would fail"
    doubted = [each for each in found if each.doubts and not each.exit_status(strict=False, in_suite=True)]
    remarks += [f"--strict {verb} {named(each)}: {'; '.join(each.doubts)}." for each in doubted]
    return [*remarks, *_advice(doubted), *(f"Warning: {quote(warning)}" for warning in result.warnings)]


def _advice(doubted: Sequence["Comparison"]) -> list[str]:
    """How to settle each kind of doubt, once for the whole suite."""
    advice = []
    if any(each.may_be_slower or each.suspects for each in doubted):
        advice.append("Where time ran out, raise --budget, or --min-change if so small a change is fine.")
    # Labels can't clear a series that wasn't raced, such as one whose old side is wrong.
    compared = [each.answers for each in doubted if each.race]
    if any(each.answers and each.unexplained and not each.quality for each in compared):
        advice.append("To show that changed answers are as good, give the workload labelled `quality` data.")
    return advice


def _print_table(rows: Rows) -> None:
    header, *body = rows
    grid = table(*header, right=_NUMBERS)
    for row in body:
        grid.add_row(*row)
    out.print()
    out.print(grid)


def _markdown_table(rows: Rows) -> str:
    if not rows:
        return ""
    header, *body = rows
    rule = ["---:" if column in _NUMBERS else "---" for column in header]
    cells = ([cell.replace("|", r"\|") for cell in row] for row in (header, rule, *body))
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def _digits(value: float) -> int:
    """The decimals that give four significant figures."""
    return min(max(0, 3 - math.floor(math.log10(value))), _MOST_DECIMALS) if value > 0 else 0
