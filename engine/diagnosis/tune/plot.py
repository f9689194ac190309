"""The gain against quality, as an SVG that needs no script."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from ...core.records.tuning import Candidate, Tuning
from ...core.text import printable
from ...suite.answers import AnswerLimits
from .messages import label, most_moved, ranked

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 720, 440, 80, 44, 696, 384
_RED = "#c8492b"
_COLOURS = {"best": "#0a7d4f", "start": "#222222", "within the limit": "#3b76c4", "ruled out": _RED}


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    begins: float
    ends: float

    @classmethod
    def around(cls, values: Sequence[float], begins: float, ends: float) -> "_Axis":
        margin = (max(values) - min(values)) * 0.08 or 0.01
        return cls(min(values) - margin, max(values) + margin, begins, ends)

    def at(self, value: float) -> float:
        return round(self.begins + (value - self.low) / (self.high - self.low) * (self.ends - self.begins), 1)

    def ticks(self) -> list[float]:
        power = 10 ** math.floor(math.log10((self.high - self.low) / 3))
        step = next(size * power for size in (5, 2, 1) if 3 * size * power <= (self.high - self.low) * 1.001)
        return [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def plot(found: Tuning, limits: AnswerLimits) -> str:
    """A dot for the start and for each candidate whose answers were judged, with its number in the table."""
    title, of_start, limit, key = _quality_axis(found, limits)
    dots = [
        (number, row, row.ratio if found.metric.better == "higher" else 1 / row.ratio, value)
        for number, row in enumerate(ranked(found), 1)
        if row.ratio and (value := of_start if row is found.start else _quality(row, key)) is not None
    ]
    across = _Axis.around([gain for _, _, gain, _ in dots], _LEFT, _RIGHT)
    up = _Axis.around([limit, *(value for *_, value in dots)], _BOTTOM, _TOP)
    better = {"latency": "faster", "throughput": "the throughput", "memory": "less memory"}[found.goal]
    parts = [
        f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>',
        *_grid(across, up),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 14, f"times {better}, against the start"),
        _text(-(_TOP + _BOTTOM) / 2, 18, title, 'transform="rotate(-90)" text-anchor="middle"'),
        f'<path d="M{_LEFT} {up.at(limit)}H{_RIGHT}" stroke="{_RED}" stroke-dasharray="5 4"/>',
        _text(_RIGHT, up.at(limit) - 5, "limit", f'text-anchor="end" fill="{_RED}"'),
        *(
            _text(_LEFT + 140 * index, 24, f"\u25cf {name}", f'fill="{colour}"')
            for index, (name, colour) in enumerate(_COLOURS.items())
        ),
    ]
    for number, row, gain, value in reversed(dots):
        kind = "within the limit" if row.eligible else "ruled out"
        colour = _COLOURS["start" if row is found.start else "best" if row == found.best else kind]
        parts += [
            f'<g fill="{colour}"><title>{escape(printable(label(row)))}</title>'
            f'<circle cx="{across.at(gain)}" cy="{up.at(value)}" r="9" stroke="white"/>',
            _text(
                across.at(gain),
                up.at(value) + 4,
                str(number),
                'text-anchor="middle" fill="white" font-size="11"',
            )
            + "</g>",
        ]
    size = f'width="{_WIDTH}" height="{_HEIGHT}" font-family="sans-serif" font-size="13"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])


def _quality_axis(found: Tuning, limits: AnswerLimits) -> tuple[str, float, float, str]:
    """Its title, the start's value, the limit, and the figure to read from each candidate."""
    if quality := next((row.quality for row in found.candidates if row.quality), None):
        sign = 1 if quality.better == "higher" else -1
        return quality.metric, quality.old, quality.old - sign * quality.margin, "quality"
    answers = next((row.answers for row in found.candidates if row.answers), None)
    kind = most_moved(answers).kind if answers else "tensor"
    where = ", on generated inputs" * bool(answers and answers.generated)
    if kind == "embedding":
        return f"cosine to the start's embeddings{where}", 1, limits.cosine, "cosine"
    if kind == "tensor":
        return f"relative L2 error{where}", 0, limits.rel_l2, "rel_l2"
    return f"share of answers flipped{where}", 0, limits.flipped, "flipped"


def _quality(row: Candidate, key: str) -> float | None:
    if key == "quality":
        return row.quality.new if row.quality else None
    values = [getattr(output, key) for output in (row.answers.outputs if row.answers else ())]
    worst = min if key == "cosine" else max
    return worst((value for value in values if value is not None and math.isfinite(value)), default=None)


def _grid(across: _Axis, up: _Axis) -> Iterator[str]:
    for tick in across.ticks():
        yield f'<path d="M{across.at(tick)} {_TOP}V{_BOTTOM}" stroke="#e4e4e4"/>'
        yield _text(across.at(tick), _BOTTOM + 18, f"{tick:g}x")
    for tick in up.ticks():
        yield f'<path d="M{_LEFT} {up.at(tick)}H{_RIGHT}" stroke="#e4e4e4"/>'
        yield _text(_LEFT - 8, up.at(tick) + 4, f"{tick:g}", 'text-anchor="end"')


def _text(x: float, y: float, words: str, style: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(printable(words))}</text>'
