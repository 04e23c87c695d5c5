"""The results as an SVG: a panel of bars for each workload, each on its own scale from zero."""

from dataclasses import dataclass
from html import escape
from statistics import median

from benchmarks.peers import PEERS
from benchmarks.results import Results
from benchmarks.rows import OURS, ROWS, Row

_MARGIN, _PANEL_WIDTH, _NAME_WIDTH, _BAR_WIDTH = 20, 430, 130, 212
_HEADER, _LINE, _PANEL_TITLE, _PANEL_GAP = 72, 22, 14, 30
# The chart paints its own background, since a page's theme need not be the system's.
_STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .title { font-size: 16px } .faint { fill: #59636e }
.page { fill: #ffffff; stroke: #d1d9e0 } .ours { fill: #0969da } .peer { fill: #afb8c1 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .faint { fill: #9198a1 }
  .page { fill: #0d1117; stroke: #3d444d } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


@dataclass(frozen=True)
class _Bar:
    name: str
    rate: float
    ratio: float | None = None


def _bars(results: Results, row: Row) -> list[_Bar]:
    """queuesvc, then the peers from the fastest down. Empty if there is nothing to compare."""
    peers = [
        _Bar(
            PEERS[peer].title + (", cold" if row.is_mixed(peer) else ""),
            median(results.values(row.peer_run(peer))),
            median(ratios),
        )
        for peer in row.targets
        if (ratios := results.ratios(row.run, row.peer_run(peer)))
    ]
    if not peers:
        return []
    return [_Bar(OURS, median(results.values(row.run))), *sorted(peers, key=lambda bar: -bar.rate)]


def _text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{escape(content)}</text>'


def _panel(title: str, bars: list[_Bar], left: int, top: int) -> list[str]:
    parts = [_text(left, top + 8, title, "strong")]
    fastest, zero = max(bar.rate for bar in bars), left + _NAME_WIDTH
    for number, bar in enumerate(bars):
        y, width = top + _PANEL_TITLE + 4 + number * _LINE, _BAR_WIDTH * bar.rate / fastest
        fill, weight = ("ours", "strong") if bar.ratio is None else ("peer", "")
        ratio = "" if bar.ratio is None else f'<tspan class="faint" dx="6">({bar.ratio:.1f}x)</tspan>'
        parts += [
            _text(zero - 8, y + 12, bar.name, weight, "end"),
            f'<rect x="{zero}" y="{y}" width="{width:.1f}" height="16" rx="2" class="{fill}"/>',
            f'<text x="{zero + width + 6:.0f}" y="{y + 12}" class="{weight}">{bar.rate:,.0f}{ratio}</text>',
        ]
    return parts


def svg(results: Results) -> str:
    panels = [(ROWS[name].title, bars) for name in results.rows if (bars := _bars(results, ROWS[name]))]
    heights = [_PANEL_TITLE + len(bars) * _LINE + _PANEL_GAP for _, bars in panels]
    title = "Images a second on the same cores"
    parts = [
        _text(_MARGIN, 30, title, "strong title"),
        _text(_MARGIN, 50, f"{results.hardware}. In brackets: queuesvc's speed against that loader's.", "faint"),
    ]
    bottoms = [_HEADER, _HEADER]
    for (name, bars), height in zip(panels, heights, strict=True):
        column = int(bottoms[0] - _HEADER + height / 2 > sum(heights) / 2 or bottoms[1] > _HEADER)
        parts += _panel(name, bars, _MARGIN + column * _PANEL_WIDTH, bottoms[column])
        bottoms[column] += height
    width, height = 2 * (_MARGIN + _PANEL_WIDTH), max(bottoms) - _PANEL_GAP + _MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" role="img">',
            f"<title>{title}</title><style>{_STYLE}</style>",
            f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="6" class="page"/>',
            *parts,
            "</svg>\n",
        ]
    )
