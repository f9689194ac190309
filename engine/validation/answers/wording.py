"""Answers and quality in words, for the terminal, Markdown and findings alike."""

import math
from collections.abc import Callable, Mapping

from ...core.records.answers import AnswerComparison, Answers, OutputChange, QualityChange, WeightChange

Quote = Callable[[str], str]
"""How a name from the user's model is set off, so that it stays text."""

_SHOWN = 3


def _quoted(name: str) -> str:
    return f'"{name}"'


def _prose(text: str, quote: Quote) -> str:
    """A sentence that holds such names."""
    return text if quote is _quoted else quote(text)


def comparison_lines(comparison: AnswerComparison, quote: Quote = _quoted, advise: bool = True) -> list[str]:
    """All that there is to say, a sentence to a line. `advise` adds how to get a surer verdict."""
    answers, quality = comparison.answers, comparison.quality
    lines = [answers_sentence(comparison, quote)]
    if answers and (origin := origin_clauses(answers, quote)):
        lines.append(_sentence("; ".join(origin)))
    if quality:
        is_cleared = answers and answers.verdict == "changed" and not comparison.alarming
        lines.append(
            quality_sentence(quality, quote) + " That clears the changed answers." * bool(is_cleared)
        )
    if not advise:
        return lines
    if answers and answers.generated:
        lines.append(
            "The inputs were generated. To judge on your own examples, give --data, or quality in a suite."
        )
    return lines + [_prose(note, quote) for note in (answers.notes if answers else [])]


def answers_sentence(comparison: AnswerComparison, quote: Quote = _quoted) -> str:
    if (answers := comparison.answers) is None:
        if comparison.reason is None:
            return "Answers weren't compared: the workload turns that off."
        return f"Answers couldn't be compared. {_prose(comparison.reason, quote)}"
    verdict = "Answers changed" if answers.verdict == "changed" else "Same answers"
    return f"{verdict}: {answers_clause(answers, quote)}."


def answers_clause(answers: Answers, quote: Quote = _quoted) -> str:
    output = max(answers.outputs, key=lambda o: (bool(o.beyond or o.not_finite), o.changed, o.rel_l2 or 0))
    examples = (
        f"{answers.examples:,} {'generated ' * answers.generated}example{'s' * (answers.examples != 1)}"
    )
    where = f" in {quote(output.name)}" if len(answers.outputs) > 1 else ""
    allowed = ", allowing for the model's own randomness" if output.random else ""
    what = f"{answers.changed:,} of {examples} differ"
    if output.kind in ("scores", "embedding") and list(output.beyond) == ["rel_l2"]:
        # The second limit decided, and the count may well be 0.
        what = f"the values moved on {examples}"
    return f"{what} ({_figures(output, answers.generated)}{where}){allowed}"


def _figures(output: OutputChange, generated: bool) -> str:
    def limit(name: str, spell: str = "g") -> str:
        return "".join(
            f", past the limit of {bound:{spell}}" for key, bound in output.beyond.items() if key == name
        )

    figures = [f"NaN or infinity in {output.not_finite:,}"] if output.not_finite else []
    figures += [f"another shape in {output.reshaped:,}"] if output.reshaped else []
    if output.flipped is not None:
        ties = " beyond near ties" if generated and output.kind == "scores" else ""
        figures.append(f"{output.flipped:.1%} flipped{ties}{limit('flipped', '.1%')}")
    if output.kind == "embedding" and output.cosine is not None:
        figures.append(f"cosine {output.cosine:.4f}{limit('cosine')}")
    if output.rel_l2 is not None and (output.kind == "tensor" or "rel_l2" in output.beyond):
        figures.append(f"relative L2 {output.rel_l2:.2g}{limit('rel_l2')}")
    return "; ".join(figures)


def origin_clauses(answers: Answers, quote: Quote = _quoted) -> list[str]:
    clauses = [f"the output {quote(name)} is gone" for name in answers.lost_outputs]
    if answers.first_node is not None:
        clauses.append(
            f"the change begins at {quote(answers.first_node)} ({_operator(answers.first_op_type, quote)})"
        )
    if count := answers.weights_changed:
        shown = ", ".join(_weight(weight, quote) for weight in answers.weights[:_SHOWN])
        most = ", most of all" if count > _SHOWN else ":"
        clauses.append(f"{count:,} weight{'s differ' if count > 1 else ' differs'}{most} {shown}")
    for word, counts in (("added", answers.added), ("removed", answers.removed)):
        if counts:
            clauses.append(f"{word} {_nodes(counts, quote)}")
    return clauses


def _operator(op_type: str | None, quote: Quote) -> str:
    return op_type if op_type and op_type.isalnum() else quote(op_type or "")


def _weight(weight: WeightChange, quote: Quote) -> str:
    if weight.rel_l2 is None:
        return f"{quote(weight.name)} (another shape)"
    share = f"{weight.rel_l2:,.0%}" if weight.rel_l2 >= 1 else f"{100 * weight.rel_l2:.3g}%"
    how = f"{weight.zeroed:.0%} zeroed" if weight.zeroed >= 0.05 else f"by {share}"
    return f"{quote(weight.name)} ({how})"


def _nodes(counts: Mapping[str, int], quote: Quote) -> str:
    listed = [f"{count:,} {_operator(op_type, quote)}" for op_type, count in counts.items()]
    rest = sum(list(counts.values())[_SHOWN + 1 :])
    return ", ".join(listed[: _SHOWN + 1]) + (f" and {rest:,} other nodes" if rest else "")


def quality_sentence(quality: QualityChange, quote: Quote = _quoted) -> str:
    verdict = {"same": "Same quality", "worse": "Quality is worse", "better": "Quality is better"}
    opening = verdict.get(
        quality.verdict, "Quality is no worse" if quality.no_worse else "Quality is undecided"
    )
    needed = (
        "" if quality.verdict != "inconclusive" or quality.no_worse else " More examples would decide it."
    )
    if quality.at_chance and quality.verdict != "worse":
        opening, needed = "Quality can't be judged", ""
    return (
        f"{opening}: {quality_figures(quality, quote)}; {'; '.join(quality_clauses(quality, quote))}.{needed}"
    )


def quality_figures(quality: QualityChange, quote: Quote = _quoted) -> str:
    name = quality.metric if quality.metric.replace("_", "").isalnum() else quote(quality.metric)
    return f"{name} {quality.old:.4g} to {quality.new:.4g} ({difference(quality)})"


def difference(quality: QualityChange) -> str:
    if not math.isfinite(quality.high - quality.low):
        return f"{quality.new - quality.old:+.2g}, too few examples for an interval"
    return f"{quality.new - quality.old:+.2g}, 95% interval {quality.low:+.2g} to {quality.high:+.2g}"


def quality_clauses(quality: QualityChange, quote: Quote = _quoted) -> list[str]:
    examples = f"{quality.examples:,} examples"
    clauses = [
        f"on {examples}"
        if quality.lost is None
        else f"{quality.lost:,} lost and {quality.gained:,} gained of {examples}"
    ]
    if quality.verdict in ("same", "inconclusive"):
        clauses.append(f"the margin is {quality.margin:.2g}")
    if quality.at_chance:
        clauses.append("neither does better than guessing, so check the labels and how the inputs are scaled")
    elif (fell := quality.worst_class) and (fell.significant or not quality.no_worse):
        label = fell.label if fell.label.isdecimal() else quote(fell.label)
        clauses.append(f"class {label} fell most, from {fell.old:.2f} to {fell.new:.2f}")
    return clauses


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
