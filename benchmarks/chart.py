"""A bar chart as SVG."""

from collections.abc import Mapping
from html import escape

ROW, LABELS, BARS = 28, 250, 400


def bars(rates: Mapping[str, float], highlight: str) -> str:
    ranked = sorted(rates.items(), key=lambda pair: -pair[1])
    width, height = LABELS + BARS + 80, ROW * len(ranked) + 50
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif"'
        ' font-size="13" fill="#1f2933"><rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LABELS}" y="22" font-weight="bold">Commands a second, one worker</text>',
    ]
    for row, (label, rate) in enumerate(ranked):
        top, length = 38 + row * ROW, max(1, round(BARS * rate / ranked[0][1]))
        colour = "#2563eb" if label.startswith(highlight) else "#9aa5b1"
        parts += [
            f'<text x="{LABELS - 10}" y="{top + 14}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length}" height="19" fill="{colour}"/>',
            f'<text x="{LABELS + length + 8}" y="{top + 14}">{rate:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
