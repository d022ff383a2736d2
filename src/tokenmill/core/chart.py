"""A histogram as a small SVG picture, which a page and a markdown artifact can both hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape

WIDE, NARROW, _HEIGHT = 760, 320, 240
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 24, 26, 44
_INK, _GRID, _BAR, _MARK = "#57606a", "#e4e7eb", "#3b7dd8", "#c2410c"
_DROPPED_BAR = "#e8845a"
_HIDDEN_SHARE = 0.01


@dataclass(frozen=True)
class Histogram:
    """Bar i counts the values from `edges[i]` to `edges[i + 1]`. `marks` are named values to draw a line at.

    Bars beyond a mark named `min` or `max` have another colour.
    """

    edges: Sequence[float]
    counts: Sequence[int]
    x_label: str
    y_label: str
    log: bool = False
    marks: Sequence[tuple[str, float]] = ()
    caption: str = ""
    width: int = WIDE

    @cached_property
    def _range(self) -> tuple[float, float]:
        shown = [self.edges[0], self.edges[-1], *(value for _, value in self._marks)]
        return min(shown), max(shown)

    @property
    def _marks(self) -> list[tuple[str, float]]:
        return [(name, value) for name, value in self.marks if math.isfinite(value) and (value > 0 or not self.log)]

    def _x(self, value: float) -> float:
        low, high = self._range
        low, high, at = (math.log(low), math.log(high), math.log(value)) if self.log else (low, high, value)
        return _LEFT + (self.width - _LEFT - _RIGHT) * (at - low) / (high - low or 1)

    def _x_ticks(self) -> list[float]:
        low, high = self._range
        if not self.log or high < 5 * low:
            return [tick for tick in _ticks(low, high, 8 if self.width == WIDE else 4) if low <= tick <= high]
        factors = (1,) if high > (3000 if self.width == WIDE else 30) * low else (1, 2, 5)
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return [tick for power in powers for factor in factors if low <= (tick := factor * 10.0**power) <= high]

    def narrow(self) -> "Histogram":
        """The same for a phone, on which a picture that was only scaled down could not be read."""
        return replace(self, width=NARROW)

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {self.width} {_HEIGHT}" width="{self.width}" '
            f'role="img" aria-label="{escape(self.y_label)} by {escape(self.x_label)}" '
            'font-family="system-ui, sans-serif" '
            f'font-size="12" fill="{_INK}"><rect width="100%" height="100%" rx="6" fill="#fff"/>'
            + "".join(self._shapes())
            + "</svg>"
        )

    @cached_property
    def has_long_tail(self) -> bool:
        """Whether most bars would be too low to compare. Beside a threshold, those are the ones that matter."""
        counts = [count for count in self.counts if count]
        has_threshold = any(name in ("min", "max") for name, _ in self.marks)
        hidden = _HIDDEN_SHARE * max(counts, default=0)
        return has_threshold and 2 * sum(count < hidden for count in counts) >= len(counts) > 0

    def height_of(self, count: float) -> float:
        return math.log1p(count) if self.has_long_tail else count

    def _y_ticks(self) -> list[float]:
        if not self.has_long_tail:
            return [tick for tick in _ticks(0, max(*self.counts, 1)) if tick == int(tick)]
        return [0, *(10.0**power for power in range(1, math.floor(math.log10(max(self.counts))) + 1))]

    def _is_dropped(self, low: float, high: float) -> bool:
        return any((name == "min" and high <= at) or (name == "max" and low >= at) for name, at in self.marks)

    def _shapes(self) -> Iterator[str]:
        floor, y_ticks = _HEIGHT - _BOTTOM, self._y_ticks()
        scale = (floor - _TOP) / self.height_of(max(y_ticks[-1], *self.counts))
        for tick in y_ticks:
            y = floor - self.height_of(tick) * scale
            yield f'<path d="M{_LEFT} {y:.1f}H{self.width - _RIGHT}" stroke="{_GRID}"/>'
            yield _text(_LEFT - 8, y + 4, _figure(tick), "end")
        for low, high, count in zip(self.edges, self.edges[1:], self.counts, strict=False):
            if count:
                x, width = self._x(low), max(self._x(high) - self._x(low) - 1, 1)
                height, fill = (
                    max(self.height_of(count) * scale, 1),
                    _DROPPED_BAR if self._is_dropped(low, high) else _BAR,
                )
                yield (
                    f'<rect x="{x:.1f}" y="{floor - height:.1f}" width="{width:.1f}" height="{height:.1f}" '
                    f'fill="{fill}"><title>{_figure(low)} to {_figure(high)}: {count:,}</title></rect>'
                )
        for tick in self._x_ticks():
            yield f'<path d="M{self._x(tick):.1f} {floor}v4" stroke="{_INK}"/>'
            yield _text(self._x(tick), floor + 17, _figure(tick))
        for number, (name, value) in enumerate(self._marks):
            x, y = self._x(value), _TOP - 10 + 14 * number
            yield f'<path d="M{x:.1f} {_TOP - 6}V{floor}" stroke="{_MARK}" stroke-dasharray="4 3" stroke-width="1.5"/>'
            yield _text(x, y, f"{name} {_figure(value)}", "end" if x > self.width / 2 else "start", _MARK)
        yield _text((_LEFT + self.width - _RIGHT) / 2, _HEIGHT - 8, self.x_label)
        y_label = self.y_label + " (log scale)" * self.has_long_tail
        yield f'<g transform="rotate(-90)">{_text(-(_TOP + floor) / 2, 16, y_label)}</g>'


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = _INK) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def _ticks(low: float, high: float, most: int = 4) -> list[float]:
    """Round numbers that span a range, in about `most` steps or fewer."""
    rough = (high - low) / most or 1
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _figure(value: float) -> str:
    for unit, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= unit:
            return f"{value / (1e3 if suffix == 'k' else unit):.3g}{suffix}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
