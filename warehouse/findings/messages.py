"""A finding in one sentence, and the command to run next."""

import re
import shlex

from ...engine.stats.operators import leading_changes
from .finding import Finding

_UNITS = {"median_ms": "ms", "p95_ms": "ms", "load_ms": "ms", "peak_memory_mb": "MB"}
# How each metric goes up, and down.
_PHRASES = {
    "median_ms": ("is {} slower", "is {} faster"),
    "p95_ms": ("is {} slower at p95", "is {} faster at p95"),
    "load_ms": ("loads {} slower", "loads {} faster"),
    "peak_memory_mb": ("uses {} more memory", "uses {} less memory"),
}
_USUAL_AGENTS = ("cpu", "gpu")
# How a race's detail marks each of several changes that were raced apart.
_CLEARED = " (no effect)"
_SHARE = re.compile(r" \([+-][\d.]+%\)$")


def sentence(finding: Finding) -> str:
    """Such as: encoder is 29% slower on ort since 12 March: onnxruntime 1.26.0 to 1.27.0, mostly PRelu."""
    claim = f"{finding.workload} {_claim(finding)} on {place(finding)} {_when(finding)}"
    return ": ".join(filter(None, [claim, _why(finding)]))


def place(finding: Finding) -> str:
    """The target and, unless it goes without saying, the agent."""
    return finding.target if finding.agent in _USUAL_AGENTS else f"{finding.target} ({finding.agent})"


def next_step(finding: Finding) -> str:
    """A command that tells more about the finding or, where there is no more to learn, settles it."""
    if finding.command and finding.is_active:
        return finding.command
    if finding.state == "open" and finding.kind == "improvement":
        return f"nightlap findings accept {finding.group or finding.id}"
    if finding.is_active and (finding.cause == "machine" or finding.kind == "stale"):
        return "nightlap doctor"
    names = zip(("workload", "target", "agent"), finding.series, strict=True)
    where = " AND ".join(f"""{column} = '{name.replace("'", "''")}'""" for column, name in names)
    columns = "status, reason" if finding.metric == "status" else finding.metric
    query = f"SELECT measured_at, {columns} FROM measurements WHERE {where} ORDER BY 1 DESC LIMIT 30"
    is_plain = query.isprintable() and not set(query) & set('"$`\\!')
    return "nightlap sql " + (f'"{query}"' if is_plain else shlex.quote(query))


def evidence_line(finding: Finding) -> str:
    """The cause and the numbers behind the sentence."""
    parts = [f"Cause: {finding.cause}."]
    if finding.ratio and finding.before and finding.after and finding.evidence in ("race", "history"):
        source = "Raced" if finding.evidence == "race" else "From history"
        interval = f" (95% interval {finding.low:.3f} to {finding.high:.3f})" if finding.low else ""
        levels = f"{level(finding.before, finding.metric)} to {level(finding.after, finding.metric)}"
        parts.append(f"{source}: {finding.ratio:.3f}x{interval}, {levels}.")
    return " ".join([*parts, f"Agent: {finding.agent}."])


def amount(ratio: float) -> str:
    """The size of a change: 2.5%, 29%, or 3.1x from a doubling or a halving on."""
    if max(ratio, 1 / ratio) >= 2:
        return f"{max(ratio, 1 / ratio):.1f}x"
    percent = abs(ratio - 1) * 100
    return f"{percent:.0f}%" if percent >= 9.95 else f"{percent:.1f}%"


def level(value: float, metric: str) -> str:
    return f"{value:,.0f} {_UNITS[metric]}" if value >= 999.5 else f"{value:.4g} {_UNITS[metric]}"


def _claim(finding: Finding) -> str:
    past = finding.state == "recovered"
    match finding.kind:
        case "wrong_output":
            return "gave wrong outputs" if past else "gives wrong outputs"
        case "broken":
            return "did not run" if past else "has not run"
        case "stale":
            return "had no result" if past else "has had no result"
        case "over_budget":
            claim = f"is {amount(finding.ratio or 1)} over its budget"
        case _:
            claim = _PHRASES[finding.metric][finding.kind == "improvement"].format(amount(finding.ratio or 1))
    verb, rest = claim.split(" ", 1)
    present, earlier, drifted = {
        "is": ("is", "was", "has drifted"),
        "loads": ("loads", "loaded", "has drifted to load"),
        "uses": ("uses", "used", "has drifted to use"),
    }[verb]
    return f"{earlier if past else drifted if finding.gradual else present} {rest}"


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
    detail = finding.detail.rstrip(".")
    changes = detail.split("; ") if finding.evidence == "race" else [detail]
    blamed = [change for change in changes if not change.endswith(_CLEARED)]
    cleared = " and ".join(change.removesuffix(_CLEARED) for change in changes if change.endswith(_CLEARED))
    if not blamed:
        cause, aside = f"{cleared} together", "none of them has an effect alone"
    else:
        # A lone culprit's share would only repeat the claim's figure.
        cause = _SHARE.sub("", blamed[0]) if cleared and len(blamed) == 1 else " and ".join(blamed)
        aside = cleared and f"{cleared} had no effect"
    return "; ".join(filter(None, [", ".join(filter(None, [cause, _operator(finding)])), aside]))


def _operator(finding: Finding) -> str:
    """The operator behind half of the change or more, else the two that lead it."""
    whole_ms = sum(change.delta_ms for change in finding.operators)
    leading = [change for change in leading_changes(finding.operators) if change.delta_ms * finding.shift > 0]
    if not leading or not whole_ms:
        return ""
    if leading[0].delta_ms / whole_ms >= 0.5:
        return f"mostly {leading[0].op_type}"
    return f"led by {' and '.join(change.op_type for change in leading[:2])}"
