"""Draws the speed-ups that `race.py --against` has found as an SVG bar chart."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

COLORS = ("#2f6fde", "#f08c28", "#3aa657", "#9a62c9")
PANEL_WIDTH, LABEL_WIDTH, LONGEST_BAR, BAR, TOP, PLOT_HEIGHT = 470, 115, 295, 14, 78, 320


@dataclass
class Panel:
    title: str
    peer: str
    series: dict[str, dict[str, float]]
    """For each kind of run, its speed-up in each case."""


def speedups(path: Path, suite: str, part: str, figure: str) -> dict[str, float]:
    """The cases named SUITE/.../PART in a file."""
    found = {}
    for name, row in json.loads(path.read_text()).items():
        first, *middle, last = name.split("/")
        if (first, last) != (suite, part):
            continue
        if "DISAGREES" in row or figure not in row:
            sys.exit(f"{name} in {path} gave a wrong answer, or was not run with --against")
        found[", ".join(middle)] = row[figure]
    return found or sys.exit(f"{path} has no case named {suite}/.../{part}")


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def bar(x: float, y: float, width: float, color: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR - 2}" fill="{color}"/>'


def draw(panel: Panel, left: int) -> Iterator[str]:
    cases = list(dict.fromkeys(case for values in panel.series.values() for case in values))
    scale = LONGEST_BAR / max(1, *(value for values in panel.series.values() for value in values.values()))
    zero, pitch = left + LABEL_WIDTH, PLOT_HEIGHT / len(cases)
    yield text(left + 12, 26, panel.title, 'font-size="15" font-weight="bold"')
    for row, case in enumerate(cases):
        yield text(zero - 8, TOP + (row + 0.5) * pitch + 3, case, 'text-anchor="end"')
    for number, (color, (name, values)) in enumerate(zip(COLORS, panel.series.items())):
        x, y = left + 12 + 180 * (number // 2), 36 + 17 * (number % 2)
        yield from (bar(x, y, BAR - 2, color), text(x + 18, y + 10, name))
        for case, value in values.items():
            y = TOP + (cases.index(case) + 0.5) * pitch + (number - len(panel.series) / 2) * BAR
            yield from (
                bar(zero, y, value * scale, color),
                text(zero + value * scale + 5, y + 10, f"{value:.1f}x"),
            )
    yield f'<path d="M{zero + scale:.1f} {TOP}v{PLOT_HEIGHT}" stroke="#222" stroke-dasharray="4 3"/>'
    yield text(zero + scale, TOP + PLOT_HEIGHT + 16, f"1x: {panel.peer}", 'text-anchor="middle"')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=Path, required=True, help="results with the layers")
    parser.add_argument("--networks", type=Path, required=True, help="results with the unmodified networks")
    parser.add_argument("--optimized", type=Path, required=True, help="results of race.py --optimize")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[2] / "docs" / "performance.svg")
    args = parser.parse_args()

    networks = {
        "inference, optimize()": speedups(args.optimized, "network", "infer", "wall_speedup"),
        "inference, unmodified": speedups(args.networks, "network", "infer", "wall_speedup"),
        "training, optimize()": speedups(args.optimized, "network", "train", "wall_speedup"),
        "training, unmodified": speedups(args.networks, "network", "train", "wall_speedup"),
    }
    layers = {
        part: speedups(args.layers, "layer", part, "kernels_speedup")
        for part in ("forward", "forward+backward")
    }
    panels = [
        Panel("Networks: speed-up in wall time", "spconv", networks),
        Panel("Single layers: speed-up in GPU time", "the fastest peer in each case", layers),
    ]
    setups = {
        row["setup"]
        for path in (args.layers, args.networks, args.optimized)
        for row in json.loads(path.read_text()).values()
    }
    width, height = PANEL_WIDTH * len(panels), TOP + PLOT_HEIGHT + 50
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">',
        "<style>text { font-family: sans-serif } svg { font-size: 12px }</style>",
        f'<rect width="{width}" height="{height}" fill="white"/>',
        *(line for number, panel in enumerate(panels) for line in draw(panel, number * PANEL_WIDTH)),
        text(12, height - 10, "; ".join(sorted(setups)), 'fill="#666"'),
        "</svg>\n",
    ]
    args.out.write_text("\n".join(lines))


if __name__ == "__main__":
    main()
