"""Bar charts as SVG."""

from collections.abc import Iterator, Mapping
from html import escape

ROW, LABELS, BARS = 28, 320, 400


def bars(groups: Mapping[str, Mapping[str, float]], highlight: str) -> str:
    """A chart under each group's title, to its own scale, since only rates within a group are of the same work."""
    parts, top = [], 38
    for title, rates in groups.items():
        parts += _group(title, rates, highlight, top)
        top += ROW * (len(rates) + 1) + 12
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + BARS + 80}" height="{top}" font-family="sans-serif"'
        ' font-size="13" fill="#1f2933"><rect width="100%" height="100%" fill="#fff"/>'
        '<text x="10" y="22" font-size="15" font-weight="bold">Commands a second, one worker</text>'
    )
    return "\n".join([opening, *parts, "</svg>\n"])


def _group(title: str, rates: Mapping[str, float], highlight: str, top: int) -> Iterator[str]:
    yield f'<text x="10" y="{top + 14}" font-weight="bold">{escape(title)}</text>'
    for label, rate in sorted(rates.items(), key=lambda pair: -pair[1]):
        top += ROW
        length = max(1, round(BARS * rate / max(rates.values())))
        colour = "#2563eb" if label == highlight else "#9aa5b1"
        yield f'<text x="{LABELS - 10}" y="{top + 14}" text-anchor="end">{escape(label)}</text>'
        yield f'<rect x="{LABELS}" y="{top}" width="{length}" height="19" fill="{colour}"/>'
        yield f'<text x="{LABELS + length + 8}" y="{top + 14}">{rate:,.0f}</text>'
