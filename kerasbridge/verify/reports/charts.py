"""Errors on a logarithmic axis, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape

import numpy as np

from kerasbridge.verify.result import Row
from reference_engine.utils.text import printable

_LOWEST, _HIGHEST = -9, 1  # powers of ten; zero and infinity sit at the ends
_WIDTH, _POINTS = 920, 400


def _share(error: float) -> float:
    """Where an error lies on the axis, from 0 to 1."""
    power = math.log10(error) if error > 0 else _LOWEST
    return (min(max(power, _LOWEST), _HIGHEST) - _LOWEST) / (_HIGHEST - _LOWEST)


def _tick(power: int) -> str:
    return {_LOWEST: "≤1e-9", 0: "1", _HIGHEST: "≥10"}.get(power, f"1e{power}")


def _label(name: str, length: int) -> str:
    name = printable(name)
    return escape(name if len(name) <= length else "…" + name[1 - length :])


def _svg(width: int, height: int, description: str, parts: Sequence[str]) -> str:
    head = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{description}">'
    return "\n".join([head, *parts, "</svg>"])


def by_layer(rows: Sequence[Row], narrow: bool) -> str:
    """A line for each row: a dot for its own error, a ring for end to end, and its tolerance."""
    width, left, letters = (380, 130, 13) if narrow else (_WIDTH, 220, 26)
    right, top, pitch = width - 20, 30, 24
    bottom = top + pitch * len(rows)

    def x(error: float) -> float:
        return round(left + (right - left) * _share(error), 1)

    parts = []
    for power in range(_LOWEST, _HIGHEST + 1, 3 if narrow else 1):
        at = x(10.0**power)
        parts.append(f'<path class="grid" d="M{at} {top - 4}V{bottom}"/>')
        parts.append(f'<text x="{at}" y="16" text-anchor="middle">{_tick(power)}</text>')
    for index, row in enumerate(rows):
        y, limit = top + pitch * index + pitch // 2, x(row.tolerance)
        parts += [
            f'<g class="{row.status}">',
            f'<text class="name" x="{left - 16}" y="{y + 4}" text-anchor="end">'
            f"{_label(row.name, letters)}</text>",
            f'<path class="beyond" d="M{limit} {y - pitch // 2}H{right}v{pitch}H{limit}z"/>',
            f'<path class="limit" d="M{limit} {y - pitch // 2}v{pitch}"/>',
        ]
        for mark, radius, error in (("ring", 6.5, row.end_to_end), ("dot", 4, row.alone)):
            if error:
                parts.append(
                    f'<circle class="{mark}" cx="{x(error.relative)}" cy="{y}" r="{radius}">'
                    f"<title>{error.relative:.2e}</title></circle>"
                )
        parts.append("</g>")
    return _svg(width, bottom + 6, "Relative error by layer", parts)


def by_step(row: Row) -> str:
    """One row's error along the sequence. Of a long one, each point is the worst of a stretch."""
    width, left, right, top, bottom = _WIDTH // 2, 50, _WIDTH // 2 - 16, 30, 160
    stretches = np.array_split(row.by_step, min(len(row.by_step), _POINTS))
    places = np.linspace(left, right, len(stretches))

    def y(error: float) -> float:
        return round(bottom - (bottom - top) * _share(error), 1)

    parts = [f'<g class="{row.status}">']
    parts.append(f'<text class="name" x="{left}" y="16">{_label(row.name, 50)}</text>')
    for power in range(_LOWEST, _HIGHEST + 1, 2):
        at = y(10.0**power)
        parts.append(f'<path class="grid" d="M{left} {at}H{right}"/>')
        parts.append(f'<text x="{left - 6}" y="{at + 4}" text-anchor="end">{_tick(power)}</text>')
    points = " ".join(f"{x:.1f},{y(s.max())}" for x, s in zip(places, stretches, strict=True))
    parts += [
        f'<path class="beyond" d="M{left} {top}H{right}V{y(row.tolerance)}H{left}z"/>',
        f'<path class="limit" d="M{left} {y(row.tolerance)}H{right}"/>',
        f'<polyline class="line" points="{points}"/>',
        f'<text x="{left}" y="{bottom + 18}">step 0</text>',
        f'<text x="{right}" y="{bottom + 18}" text-anchor="end">{len(row.by_step) - 1}</text></g>',
    ]
    return _svg(width, bottom + 30, "Relative error by time step", parts)
