"""The ratios to the peers as bars, on a logarithmic scale."""

from html import escape
from math import log10

PEERS = ("TensorFlow", "tfrecord", "tfx-bsl", "TFDV")


def chart(figures: list[dict]) -> str:
    shown = sorted((figure for figure in figures if figure["peer"] in PEERS), key=lambda figure: -figure["ratio"])
    height, parts = 50 + 22 * len(shown), []
    for ratio in (1, 10, 100):
        x = 160 + 170 * log10(ratio)
        parts += [f'<path d="M{x} 40V{height - 4}" stroke="#8884"/><text x="{x - 8}" y="34">{ratio}x</text>']
    for row, figure in enumerate(shown):
        y, width = 44 + 22 * row, max(1, 170 * log10(figure["ratio"]))
        parts += [
            f'<text x="152" y="{y + 12}" text-anchor="end">{escape(figure["job"])}</text>'
            f'<rect x="160" y="{y}" width="{width:.0f}" height="16" fill="#3b7dd8"/>'
            f'<text x="{166 + width:.0f}" y="{y + 12}">{figure["ratio"]:.3g}x {figure["peer"]}</text>'
        ]
    style = 'font-family="sans-serif" font-size="13" fill="#777f8a"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" {style}>'
    return "\n".join(
        [opening, '<text x="160" y="14" font-weight="bold">Times faster than the peer</text>', *parts, "</svg>\n"]
    )
