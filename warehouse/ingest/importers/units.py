"""What a unit measures, how it converts, and which way is better."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal

Better = Literal["lower", "higher"]
TIME, SIZE = "ms", "bytes"

_MS = {
    "s|sec(ond)?s?": "1e3",
    "ms(ecs?)?|millis(ec(ond)?s?)?": "1",
    "us(ecs?)?|micros(ec(ond)?s?)?": "1e-3",
    "ns(ecs?)?|nanos(ec(ond)?s?)?": "1e-6",
}
_LONG_MS = {"min(ute)?s?": "6e4", "h|hr|hours?": "3.6e6"}
"""Not looked for in headings, where `min` is the minimum."""
_RATES = {"fps": "frames/s", "qps": "queries/s", "rps": "requests/s", "hz": "calls/s"}
_RATES |= {f"{prefix}bps": f"{prefix}bit/s" for prefix in "kmg"}
_CALLS = r"1|it|iters?|iterations?|ops?|operations?|calls?|runs?|loops?|inferences?"
_NOUNS = {"it|iters?|iteration": "iterations", "op|operations?": "ops", "1?|call": "calls", "%": "percent"}
_TIME_WORDS = {"time", "latency", "duration", "median", "mean", "min", "max", "elapsed"}
_LOWER = {*_TIME_WORDS, "loss", "error", "errors", "wer", "perplexity", "memory", "size", "allocs"}
_HIGHER = {"accuracy", "acc", "f1", "recall", "precision", "auc", "bleu", "throughput", "speedup"}


@dataclass(frozen=True)
class Unit:
    text: str
    dimension: str
    """The same for units that convert into each other, and a name for what they measure."""
    scale: Decimal
    better: Better | None


@lru_cache(1024)
def parse_unit(text: str) -> Unit:
    plain = unicodedata.normalize("NFKC", text).replace("\u03bc", "u").strip()
    plain = re.sub("(?<=[kKMG]B)ps$", "/s", plain)
    top, *under = re.split(r"\s*/\s*|[ _]?\bper[ _]|_per_", _RATES.get(plain.lower(), plain), maxsplit=1)
    # A rate in Mb is in bits, though people do write a size in Mb for bytes.
    dimension, scale = _quantity(f"{top}it" if under and re.fullmatch("[KMGT]i?b", top) else top)
    better: Better | None = "lower" if dimension in (TIME, SIZE) else None
    if not under or (dimension == TIME and re.fullmatch(_CALLS, under[0].lower())):
        return Unit(text, dimension if plain else "", scale, better)
    if (per_ms := _ms(under[0], _MS | _LONG_MS)) is None:
        return Unit(text, f"{dimension}_per_{slug(under[0])}", scale, better or _by_word(dimension))
    return Unit(
        text, f"{dimension}_per_second", scale * 1000 / per_ms, "lower" if dimension == TIME else "higher"
    )


def heading_unit(heading: str) -> str | None:
    """The unit that ends `latency_us`, `Time (seconds)`, `realTimeNs`, `items_per_second` or `QPS`."""
    words = ["", "", *_words(heading.replace("/", " per "))]
    noun, link, last = words[-3:] if words[2:] else ("", "", "")
    # "Time / s" is a quantity over its unit.
    if link == "per" and noun not in _TIME_WORDS and (_ms(last, _MS) or _ms(noun, _MS)):
        return f"{noun}/{last}"
    return last if last in _RATES or _ms(last, _MS) else None


def better_by_name(name: str) -> Better | None:
    """Only the last word counts: `accuracy_loss` is a loss."""
    unit = heading_unit(name)
    return parse_unit(unit).better if unit else _by_word(slug(name).rpartition("_")[2])


def slug(text: str) -> str:
    return re.sub(r"\W+", "_", text.lower()).strip("_")


def _by_word(word: str) -> Better | None:
    return "higher" if word in _HIGHER else "lower" if word in _LOWER else None


def _words(heading: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", heading).replace("\u03bc", "u")
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", plain)]


def _quantity(text: str) -> tuple[str, Decimal]:
    if ms := _ms(text, _MS | _LONG_MS):
        return TIME, ms
    if size := re.fullmatch(r"(?:([kmgt])(i?))?b(?:ytes?|(its?))?", text.lower()):
        scale = Decimal(1024 if size[2] else 1000) ** " kmgt".index(size[1] or " ")
        return "bits" if size[3] else SIZE, scale
    noun = next((noun for spelling, noun in _NOUNS.items() if re.fullmatch(spelling, text.lower())), None)
    return noun or slug(text), Decimal(1)


def _ms(word: str, scales: dict[str, str]) -> Decimal | None:
    return next(
        (Decimal(ms) for spelling, ms in scales.items() if re.fullmatch(spelling, word.lower())), None
    )
