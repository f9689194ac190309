"""An explanation in words, the same for a terminal, an alert and a bug report."""

from collections.abc import Callable, Mapping
from typing import Any

from ..core.records.explanation import Explanation, Remedy
from ..measure.races.wording import change_words, factor_words
from .snippets import suite_lines

_WIDEST_INTERVAL = 10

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
    return f"It comes from the node {quote(found.node)} ({quote(found.op_type or '')})." if found.node else ""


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
