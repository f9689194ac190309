"""A finding in one sentence, and the command to run next."""

import platform
import shlex
from collections import Counter
from collections.abc import Iterable

from ...engine.core.home import Home
from ...engine.core.records.metrics import Metric
from ...engine.measure.races.wording import factor_words
from ...engine.stats.operators import leading_changes
from ..storage.connection import literal
from .finding import KINDS, Difference, Finding

# A verb as it is now, once it is over, for drift, and in doubt.
_IS = ("is", "was", "has drifted", "may be")
_HAS = ("has", "had", "has drifted to", "may have")
# The usual words for these, for worse and for better. Any other metric is simply higher or lower.
_IDIOMS = {
    "median_ms": (_IS, "{} slower", "{} faster"),
    "p95_ms": (_IS, "{} slower at p95", "{} faster at p95"),
    "load_ms": (("loads", "loaded", "has drifted to load", "may load"), "{} slower", "{} faster"),
    "peak_memory_mb": (("uses", "used", "has drifted to use", "may use"), "{} more memory", "{} less memory"),
}
_SOURCES = {"race": "Raced", "answers": "On the same examples", "history": "From history"}
_USUAL_AGENTS = ("cpu", "gpu")
# These tell about the machine that they run on, where the others read the warehouse.
_ON_THE_AGENT = tuple(f"nightlap {name}" for name in ("bench", "validate", "bisect", "doctor"))


def sentence(finding: Finding) -> str:
    """Such as: encoder is 1.29x slower on ort since 12 March: onnxruntime 1.26.0 to 1.27.0, mostly PRelu."""
    claim = f"{finding.workload} {_claim(finding)} on {place(finding)} {_when(finding)}"
    return ": ".join(filter(None, [claim, _why(finding)]))


def place(finding: Finding) -> str:
    return place_of(finding.target, finding.agent)


def place_of(target: str, agent: str) -> str:
    """The target and, unless it goes without saying, the agent."""
    return target if agent in _USUAL_AGENTS else f"{target} ({agent})"


def tally(findings: Iterable[Finding]) -> str:
    """Counts by kind, the gravest first: `1 wrong output, 2 regressions`."""
    counts = Counter(finding.kind for finding in findings)
    return ", ".join(
        f"{counts[kind]:,} {one if counts[kind] == 1 else many}"
        for kind, (one, many, *_) in KINDS.items()
        if counts[kind]
    )


def next_step(finding: Finding, home: Home) -> str:
    """A command that tells more about the finding or, where there is no more to learn, settles it.

    It works from any folder. One that is for another machine leaves that agent to its own home.
    """
    command = _command(finding)
    return command if command.startswith(_ON_THE_AGENT) and _is_remote(finding) else command + home.flag


def advice(finding: Finding, home: Home) -> str | None:
    """What the next step's command leaves unsaid: where to run it, or what no command can see from here."""
    agent = f"agent {finding.agent}" + (f" (host {finding.host})" if finding.host else "")
    if finding.kind == "stale" and finding.is_active:
        return (
            f"See that {agent} is up, and that its service or cron job still runs this suite. "
            f"If the agent is gone for good, run `nightlap retire {shlex.quote(finding.agent)}{home.flag}`."
        )
    command = _command(finding)
    if command.startswith(_ON_THE_AGENT) and (_is_remote(finding) or command == "nightlap doctor"):
        return f"Run it on {agent}."
    return None


def _is_remote(finding: Finding) -> bool:
    return finding.host not in (None, platform.node())


def _command(finding: Finding) -> str:
    if finding.command and finding.is_active:
        return finding.command
    if finding.state == "open" and finding.kind in ("improvement", "answers_changed"):
        return f"nightlap findings accept {finding.group or finding.id}"
    if finding.is_active and finding.cause == "machine":
        return "nightlap doctor"
    names = zip(("workload", "target", "agent"), finding.series, strict=True)
    where = " AND ".join(f"{column} = {literal(name)}" for column, name in names)
    if finding.kind == "stale":
        source = f"started_at, suite, series_count FROM runs WHERE agent = {literal(finding.agent)}"
    elif finding.definition:
        source = f"measured_at, value, unit FROM metrics WHERE metric = {literal(finding.metric)} AND {where}"
    else:
        source = f"measured_at, status, reason FROM measurements WHERE {where}"
    query = f"SELECT {source} ORDER BY 1 DESC LIMIT 30"
    is_plain = query.isprintable() and not set(query) & set('"$`\\!')
    return "nightlap sql " + (f'"{query}"' if is_plain else shlex.quote(query))


def evidence_line(finding: Finding) -> str:
    """The cause and the numbers behind the sentence."""
    parts = [f"Cause: {finding.cause}."]
    metric, before, after = finding.scale.metric, finding.before, finding.after
    if before is not None and after is not None and finding.evidence in _SOURCES:
        source = _SOURCES[finding.evidence]
        if finding.scale.by_difference:
            size, form = f"{after - before:+.3g}", "+.3g"
        else:
            size, form = f"{finding.ratio:.3f}x", ".3f"
        interval = (
            "" if finding.low is None else f" (95% interval {finding.low:{form}} to {finding.high:{form}})"
        )
        parts.append(f"{source}: {size}{interval}, {level(before, metric)} to {level(after, metric)}.")
    return " ".join([*parts, f"Agent: {finding.agent}."])


def signed_change(finding: Finding, digits: int = 0) -> str:
    """Such as +12%, or by difference -0.03. Empty for a finding that isn't about a number."""
    if finding.scale.by_difference and finding.before is not None and finding.after is not None:
        return f"{finding.after - finding.before:+.3g} {finding.scale.metric.unit}".rstrip()
    return f"{finding.ratio - 1:+.{digits}%}" if finding.ratio else ""


def with_share(difference: Difference) -> str:
    """A difference between two builds and, if it was raced by itself, what came of that."""
    if difference.verdict is None or difference.ratio is None:
        return difference.text
    words = {"same": "no effect", "inconclusive": "unclear"}
    return f"{difference.text} ({words.get(difference.verdict, f'{difference.ratio - 1:+.1%}')})"


def amount(ratio: float) -> str:
    """The size of a change as `compare` gives it: the larger value over the smaller."""
    return factor_words(max(ratio, 1 / ratio))


def _excess(ratio: float) -> str:
    """How far over a budget: 2.5%, 29%, or 3.10x from a doubling on."""
    if ratio >= 2:
        return factor_words(ratio)
    percent = abs(ratio - 1) * 100
    return f"{percent:.0f}%" if percent >= 9.95 else f"{percent:.1f}%"


def level(value: float, metric: Metric) -> str:
    return f"{value:{',.0f' if abs(value) >= 999.5 else '.4g'}} {metric.unit}".rstrip()


def _claim(finding: Finding) -> str:
    past, words, metric = finding.state == "recovered", KINDS[finding.kind], finding.scale.metric
    if words.present:
        return (words.past if past else words.present).format(_excess(finding.ratio or 1))
    if finding.scale.by_difference:
        size = level(float(f"{abs((finding.after or 0) - (finding.before or 0)):.3g}"), metric)
    else:
        size = amount(finding.ratio or 1)
    is_better = finding.kind == "improvement"
    if metric.name in _IDIOMS and metric.better == "lower":
        verbs, *phrases = _IDIOMS[metric.name]
        rest = phrases[is_better].format(size)
    else:
        way = "higher" if is_better == (metric.better == "higher") else "lower"
        verbs, rest = _HAS, f"{size} {way} {metric.title or metric.name}"
    if finding.undecided:
        return f"{verbs[3]} {rest}"
    return f"{verbs[1 if past else 2 if finding.gradual else 0]} {rest}"


def _when(finding: Finding) -> str:
    year = f" {finding.since.year}" if abs(finding.found_at - finding.since).days > 300 else ""
    since = f"{finding.since.day} {finding.since:%B}{year}"
    if finding.state != "recovered" or finding.recovered_at is None:
        return f"since {since}"
    until = finding.recovered_at
    if until.date() == finding.since.date():
        return f"on {since}"
    return f"from {since} to {until.day} {until:%B}{f' {until.year}' if year else ''}"


def _why(finding: Finding) -> str:
    """What is to blame, then the operator, and last whatever else changed that a race has cleared."""
    blamed = [change for change in finding.differences if change.verdict != "same"]
    cleared = " and ".join(change.text for change in finding.differences if change.verdict == "same")
    if finding.evidence != "race" or not finding.differences:
        cause, aside = finding.detail.rstrip("."), ""
    elif not blamed:
        cause, aside = f"{cleared} together", "none of them has an effect alone"
    else:
        # A lone culprit's share would only repeat the claim's figure.
        is_alone = cleared and len(blamed) == 1 and blamed[0].verdict != "inconclusive"
        cause = blamed[0].text if is_alone else " and ".join(map(with_share, blamed))
        aside = cleared and f"{cleared} had no effect"
    doubt = "the race ended undecided" if finding.undecided else ""
    return "; ".join(filter(None, [", ".join(filter(None, [cause, _operator(finding)])), aside, doubt]))


def _operator(finding: Finding) -> str:
    """The operator behind half of the change or more, else the two that lead it."""
    whole_ms = sum(change.delta_ms for change in finding.operators)
    leading = [change for change in leading_changes(finding.operators) if change.delta_ms * finding.shift > 0]
    if not leading or not whole_ms:
        return ""
    if leading[0].delta_ms / whole_ms >= 0.5:
        return f"mostly {leading[0].op_type}"
    return f"led by {' and '.join(change.op_type for change in leading[:2])}"
