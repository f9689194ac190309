"""A tuning in words, the same for a terminal and a report."""

from collections.abc import Iterator

from ...core.records.answers import AnswerComparison, Answers, OutputChange
from ...core.records.metrics import Metric, MetricChange
from ...core.records.tuning import Candidate, Tuning
from ...core.statuses import TIMED
from ...measure.races.wording import amount_words, bounds_words
from ...validation.answers.wording import comparison_lines
from ..messages import settings_words
from .variants import LOSSY, Variants

COLUMNS = ("#", "model", "runtime", "threads", "options", "status", "against the start", "answers")
_TELLING_SHARE = 0.1
"""Up to this share of the judged examples, those that calibrated a model barely flatter it."""
_STOPPED = {
    "budget": "The budget ran out, so this is the best so far. Raise --budget to go on.",
    "interrupt": "It was interrupted, so this is the best so far.",
}


def label(candidate: Candidate) -> str:
    threads = f"{candidate.threads} thread{'s' * (candidate.threads > 1)}"
    options = f" and {settings_words(candidate.options)}" if candidate.options else ""
    return f"{form_words(candidate)} on {candidate.runtime} with {threads}{options}"


def form_words(candidate: Candidate) -> str:
    count = len(candidate.float_nodes)
    parts = [f"{count} node{'s' * (count > 1)} in float"] * bool(count) + ["fixed shapes"] * bool(
        candidate.fixed_dims
    )
    return candidate.variant + (f" ({', '.join(parts)})" if parts else "")


def gain_words(candidate: Candidate, metric: Metric) -> str:
    """As in `2.31x faster (2.06x to 2.58x faster)`."""
    change = _change(candidate, metric)
    return f"{amount_words(change)} ({bounds_words(change)})" if change else ""


def headline(found: Tuning) -> str:
    if found.best:
        subject = "" if found.goal == "latency" else f"{found.metric.title} "
        return f"Use {label(found.best)}: {subject}{gain_words(found.best, found.metric)}."
    if found.stopped and not found.has_figures:
        return "The search stopped before any candidate was timed."
    return f"Keep what you have: nothing that was tried is shown to have a better {found.metric.title}."


def best_lines(found: Tuning) -> Iterator[str]:
    if not (best := found.best):
        return
    if figures := [
        f"{each.metric.title} {each.old:.4g} to {each.new:.4g} {each.metric.unit}"
        for each in found.metrics.values()
    ]:
        yield f"In the last race: {'; '.join(figures)}."
    yield from comparison_lines(AnswerComparison(answers=best.answers, quality=best.quality), advise=False)
    if best.float_nodes:
        yield f"Left in float, the most sensitive first: {', '.join(best.float_nodes)}."


def warnings_on(best: Candidate, variants: Variants) -> Iterator[str]:
    start = variants.start
    if best.answers and best.answers.generated:
        rounds = best.variant in LOSSY or "precision" in best.options
        advice = " Before you ship it, tune with --data: real inputs may fare worse." * rounds
        yield f"The winner's answers were judged on generated inputs.{advice}"
    if best.answers and best.variant == "static int8":
        used, judged = variants.calibration_examples, best.answers.examples
        if used > _TELLING_SHARE * judged:
            yield (
                f"{used:,} of the {judged:,} examples that judged the winner also calibrated it, which "
                "flatters it. Before you ship it, run `nightlap compare` with other --data."
            )
    if best.variant != "original" and start.model.parts:
        yield f"Only the model that was named is converted, and not {' or '.join(start.model.parts)}."
    if best.fixed_dims:
        sizes = ", ".join(f"{name} = {size}" for name, size in best.fixed_dims.items())
        yield f"The winning model takes only {sizes}. If you need other sizes, tune with --keep shapes."
    if best.status == "unvalidated":
        yield f"No reference could check the winner's outputs. {best.reason}"
    if best.threads > 1 and "callers" not in start.workload.scenarios:
        yield "More threads help one call at a time. For several callers at once, use --goal throughput."


def closing_notes(found: Tuning) -> list[str]:
    unconfirmed = "No last race confirmed the gain, so the figure is rough." * bool(
        found.best and not found.confirmed
    )
    return list(filter(None, [*found.notes, _STOPPED.get(found.stopped or ""), unconfirmed]))


def ranked(found: Tuning) -> list[Candidate]:
    """The start and the candidates, the best figure first. A candidate's place here is its number."""
    sign = 1 if found.metric.better == "lower" else -1
    rows = [*filter(None, [found.start]), *found.candidates]
    return sorted(rows, key=lambda row: (row.ratio is None, row != found.best, sign * (row.ratio or 0)))


def table_rows(found: Tuning) -> Iterator[list[str]]:
    for number, row in enumerate(ranked(found), 1):
        change, is_start = _change(row, found.metric), row is found.start
        state = "start" if is_start else "best" if row == found.best else row.status
        yield [
            str(number),
            form_words(row),
            row.runtime,
            str(row.threads),
            settings_words(row.options).replace('"', ""),
            "ruled out" if row.status in TIMED and not row.eligible else state,
            amount_words(change) if change and not is_start else "",
            _answers_words(row),
        ]


def reasons(found: Tuning) -> Iterator[tuple[str, str]]:
    """Why candidates can't win: their numbers, and the reason that they share."""
    numbers: dict[str, list[str]] = {}
    for number, row in enumerate(ranked(found), 1):
        if not row.eligible and row.reason:
            numbers.setdefault(row.reason, []).append(str(number))
    return ((", ".join(own), reason) for reason, own in numbers.items())


def most_moved(answers: Answers) -> OutputChange:
    return max(answers.outputs, key=lambda o: (bool(o.beyond), o.flipped or 0, o.rel_l2 or 0))


def _answers_words(row: Candidate) -> str:
    if quality := row.quality:
        return f"{quality.metric} {quality.new:.4g} ({quality.new - quality.old:+.2g})"
    if not row.answers:
        return ""
    output, generated = most_moved(row.answers), ", on generated inputs" * row.answers.generated
    if output.flipped is not None:
        return f"{output.flipped:.1%} flipped{generated}"
    if output.kind == "embedding" and output.cosine is not None:
        return f"cosine {output.cosine:.4f}{generated}"
    return f"relative L2 {output.rel_l2:.2g}{generated}" if output.rel_l2 is not None else "not finite"


def _change(row: Candidate, metric: Metric) -> MetricChange | None:
    if not (row.ratio and row.low and row.high):
        return None
    return MetricChange(
        metric=metric, verdict="inconclusive", old=1, new=row.ratio, low=row.low, high=row.high
    )
