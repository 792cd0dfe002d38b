"""Draws an SVG bar chart of how many times faster tfrtool is than the other tools, on a logarithmic scale."""

from html import escape
from math import log10

from jobs import PEERS, Row


def chart(rows: list[Row]) -> str:
    shown = sorted((row for row in rows if row.job.peer_name in PEERS.values()), key=lambda row: -row.ratio)
    height, parts = 50 + 22 * len(shown), []
    for ratio in (1, 10, 100):
        x = 160 + 170 * log10(ratio)
        parts += [f'<path d="M{x} 40V{height - 4}" stroke="#8884"/><text x="{x - 8}" y="34">{ratio}x</text>']
    for place, row in enumerate(shown):
        y, width = 44 + 22 * place, max(1, 170 * log10(row.ratio))
        parts += [
            f'<text x="152" y="{y + 12}" text-anchor="end">{escape(row.job.name)}</text>'
            f'<rect x="160" y="{y}" width="{width:.0f}" height="16" fill="#3b7dd8"/>'
            f'<text x="{166 + width:.0f}" y="{y + 12}">{row.ratio:.3g}x {row.job.peer_name}</text>'
        ]
    style = 'font-family="sans-serif" font-size="13" fill="#777f8a"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{height}" {style}>'
    return "\n".join(
        [opening, '<text x="160" y="14" font-weight="bold">Times faster than the peer</text>', *parts, "</svg>\n"]
    )
