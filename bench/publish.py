"""Writes results into docs/benchmarks.md, and draws the chart from all its tables."""

import html
import re

from common import REPO, Row

PAGE = REPO / "docs" / "benchmarks.md"
CHART = REPO / "docs" / "images" / "benchmarks.svg"


def format_table(rows: list[Row]) -> str:
    lines = ["| Workload | Eddy | Peer | Ratio |", "|---|---|---|---|"]
    for row in rows:
        lines.append(f"| {row.workload} | {row.eddy} | {row.peer} | {row.ratio.format() if row.ratio else ''} |")
    return "\n".join(lines)


def publish_results(name: str, method: str, rows: list[Row]) -> None:
    """Replaces one benchmark's section. `method` is its module's docstring: a title, and how it measures."""
    title, _, body = method.strip().partition("\n")
    section = f"<!-- {name} -->\n## {title.rstrip('.')}\n\n{body.strip()}\n\n{format_table(rows)}\n<!-- end -->"
    page, replaced = re.subn(f"<!-- {name} -->.*?<!-- end -->", lambda _: section, PAGE.read_text(), flags=re.DOTALL)
    PAGE.write_text(page if replaced else f"{page.rstrip()}\n\n{section}\n")
    CHART.write_text(draw_chart(PAGE.read_text()))


def draw_chart(page: str) -> str:
    """Returns an SVG with a bar for each rate that has a peer."""
    matches = re.findall(r"^\| ([^|]+) \| [^|]+/s \| ([^|:]+):[^|]+ \| ([\d.]+)× ", page, flags=re.MULTILINE)
    bars = [(f"{workload.replace('`', '')} vs. {peer}", float(ratio)) for workload, peer, ratio in matches]
    left, scale, height = 470, 60, 22 * len(bars) + 40
    shapes = [f'<rect width="900" height="{height}" fill="white"/>']
    for multiple in range(1, 7):
        x = left + multiple * scale
        shapes.append(f'<path d="M{x} 24V{height - 8}" stroke="{"#555" if multiple == 1 else "#ddd"}"/>')
        shapes.append(f'<text x="{x}" y="18" text-anchor="middle">{multiple}×</text>')
    for index, (label, ratio) in enumerate(bars):
        y, width = 30 + 22 * index, min(ratio, 6.2) * scale
        shapes.append(f'<text x="{left - 8}" y="{y + 12}" text-anchor="end">{html.escape(label)}</text>')
        shapes.append(f'<rect x="{left}" y="{y}" width="{width:.0f}" height="16" fill="#1f7a8c"/>')
        shapes.append(f'<text x="{left + width + 6:.0f}" y="{y + 12}">{ratio:.1f}×</text>')
    header = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}" font-family="sans-serif" font-size="12">'
    )
    return "\n".join([header, *shapes, "</svg>\n"])
