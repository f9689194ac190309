"""An explanation in words, the same for a terminal, an alert and a bug report."""

from collections.abc import Callable, Mapping
from typing import Any

from ..core.records.explanation import Explanation, Remedy, Reproducer
from ..measure.races.wording import change_words, factor_words
from .snippets import suite_lines

_WIDEST_INTERVAL = 10
_WORTH_A_RELEASE = 1.05
"""An option is the smaller change, so it is the best remedy unless a release is surely this much faster."""

Quote = Callable[[str], str]


def problem_sentence(found: Explanation, quote: Quote = str) -> str:
    match found.problem:
        case "wrong_output":
            return f"It gives a wrong output. {quote(found.reason or '')}"
        case "broken":
            return f"It fails. {quote(found.reason or '')}"
        case "slower":
            return f"It is {_speed(found)} than the good target."
        case "none" if found.ratio:
            return f"Its outputs are right, and it is {_speed(found)} than the good target."
        case "none":
            return "It runs, and no output is wrong."
    return "The search stopped before it was known whether anything is wrong."


def blame_sentence(found: Explanation, quote: Quote = str) -> str:
    if names := found.optimizers:
        subject = f"The optimiser{'s' * (len(names) > 1)} {' and '.join(map(quote, names))}"
        return f"{subject} cause{'s' * (len(names) == 1)} it."
    sentences = []
    if found.node:
        sentences.append(f"It comes from the node {quote(found.node)} ({quote(found.op_type or '')}).")
    elif found.op_type:
        sentences.append(f"It comes mostly from {quote(found.op_type)}.")
    elif found.reproducer:
        kinds = ", ".join(dict.fromkeys(found.reproducer.op_types))
        sentences.append(f"It comes from {found.reproducer.nodes} nodes together ({quote(kinds)}).")
    if names := found.options:
        plural = "s" * (len(names) > 1)
        sentences.append(f"It depends on the option{plural} {' and '.join(map(quote, names))}.")
    return " ".join(sentences)


def best_remedy(found: Explanation) -> Remedy | None:
    fastest = min((each.high or 1 for each in found.remedies), default=1)
    return next((each for each in found.remedies if (each.low or 1) <= _WORTH_A_RELEASE * fastest), None)


def outcome_sentence(found: Explanation) -> str:
    """The best remedy and the releases that would do too, or why there is none. It says if it is partial."""
    best = best_remedy(found)
    stop = {"error": f"failed: {(found.error or '').rstrip('.')}", "interrupt": "was interrupted"}
    stopped = found.stopped and stop.get(found.stopped, "ran out of time")
    if best:
        releases = " or ".join(each.version for each in found.remedies if each.version and each is not best)
        others = f" Or take {releases}." if releases else ""
        return remedy_sentence(found, best) + others + (f" The search then {stopped}." if stopped else "")
    if stopped:
        return f"None yet, since the search {stopped}."
    if found.problem == "none":
        return "None, since the search couldn't show the fault again."
    return "Nothing that was tried helps."


def reproducer_sentence(reproducer: Reproducer, where: str) -> str:
    size = f"{reproducer.nodes} node{'s' * (reproducer.nodes != 1)}"
    return f"{size}, in {reproducer.folder} {where}." + " It holds real weights." * bool(
        reproducer.real_weights
    )


def remedy_sentence(found: Explanation, remedy: Remedy, quote: Quote = str) -> str:
    """As in "Disable Pad_Fusion: right again, and 1.004x slower (1.001x to 1.007x)."."""
    if remedy.version:
        action = f"Take {remedy.version}"
    elif found.optimizers and set(found.optimizers) <= set(
        (remedy.options or {}).get("disabled_optimizers", ())
    ):
        action = f"Disable {' and '.join(map(quote, found.optimizers))}"
    else:
        action = f"Set {quote(settings_words(remedy.model_dump(include={'options', 'threads'})))}"
    fixed = {"wrong_output": "right again", "broken": "it runs again"}.get(str(found.problem))
    unchecked = " (though nothing can check its outputs)" if remedy.status == "unvalidated" else ""
    against = f" than {quote(remedy.against)}" if remedy.against and remedy.against != found.target else ""
    effects = filter(None, [fixed, _speed(remedy) + against if remedy.ratio else None])
    return f"{action}: {', and '.join(effects)}{unchecked}."


def settings_words(keys: Mapping[str, Any]) -> str:
    return ", ".join(suite_lines(keys).splitlines())


def _speed(raced: Explanation | Remedy) -> str:
    """The interval is in the direction of the figure before it."""
    ratio, ends = raced.ratio or 1, (raced.low or 1, raced.high or 1)
    low, high = sorted(end if ratio >= 1 else 1 / end for end in ends)
    if high > _WIDEST_INTERVAL * low:
        return f"perhaps {change_words(ratio)}"
    return f"{change_words(ratio)} ({factor_words(low)} to {factor_words(high)})"
