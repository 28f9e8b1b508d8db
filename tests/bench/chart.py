"""Draw docs/performance.svg from the tables of docs/performance.md."""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from itertools import dropwhile, takewhile

from tests.models.cache import ROOT

PAGE = ROOT / "docs/performance.md"
CHART = PAGE.with_suffix(".svg")
# The sections that are drawn, and what their ratios are of.
TITLES = {
    "CPU": "CPU time, over the faster of ONNX Runtime and OpenVINO",
    "GPU": "GPU time in f16, over PyTorch's graph replay",
    "Memory and size": "Peak memory, over ONNX Runtime's",
}

# Middle tones with no background stand out from a white page and from a black one.
INK = "#767c85"
# Each series has a shape of its own too, for readers who cannot tell the colours apart.
MARKS = (
    ("#2f81d6", "M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0z"),
    ("#d9730d", "M0-5.5 5.5 0 0 5.5-5.5 0z"),
    ("#1f9d72", "M-4-4h8v8h-8z"),
    ("#c45fa8", "M0-5.5 5.5 4h-11z"),
)
WIDTH, LEFT, RIGHT = 720, 130, 690
LINE = 20


@dataclass
class Panel:
    """One table's ratios: for each row's name, one for each series that has a figure."""

    title: str
    series: list[str]
    rows: dict[str, dict[int, float]]


def first_table(page: str, section: str) -> list[list[str]]:
    """Return the cells of the first table under a heading, without the rule below its head."""
    lines = page.split(f"\n## {section}\n")[1].splitlines()
    table = takewhile(is_row, dropwhile(lambda line: not is_row(line), lines))
    head, _, *body = [[cell.strip(" *") for cell in line.split("|")[1:-1]] for line in table]
    return [head, *body]


def is_row(line: str) -> bool:
    """Tell a table's line."""
    return line.startswith("|")


def read_panel(page: str, section: str) -> Panel:
    """Read the columns headed `Ratio`. In a table with none, each cell ends with its ratio."""
    head, *body = first_table(page, section)
    columns = [at for at, name in enumerate(head) if name == "Ratio"]
    # A ratio ends a group of columns, whose first one names it.
    series = [head[before + 1] for before in [0, *columns][:-1]] or head[1:]
    columns = columns or list(range(1, len(head)))

    def ratios(cells: list[str]) -> dict[int, float]:
        found = (re.search(r"\d[\d.]*$", cells[column]) for column in columns)
        return {index: float(number[0]) for index, number in enumerate(found) if number}

    return Panel(TITLES[section], series, {cells[0]: ratios(cells) for cells in body})


@dataclass
class Axis:
    """A logarithmic scale between two powers of two, given by their exponents."""

    low: int
    high: int

    def place(self, ratio: float) -> float:
        """Give a ratio's distance from the left edge."""
        share = (math.log2(ratio) - self.low) / (self.high - self.low)
        return round(LEFT + share * (RIGHT - LEFT), 1)


def text(x: float, y: float, words: str, style: str = "") -> str:
    """Write words whose middle is at height `y`."""
    return f'<text x="{x:g}" y="{y + 4:g}"{style}>{escape(words, quote=False)}</text>'


def mark(series: int, x: float, y: float) -> str:
    """Draw a series' symbol."""
    colour, path = MARKS[series]
    return f'<path transform="translate({x:g} {y:g})" d="{path}" fill="{colour}"/>'


def rule(path: str, opacity: float) -> str:
    """Draw a line."""
    return f'<path d="{path}" stroke="{INK}" stroke-opacity="{opacity:g}"/>'


def draw_panel(panel: Panel, axis: Axis, top: int) -> Iterator[str]:
    """Draw a line each for the title, the legend, every row and the scale."""
    yield text(8, top, panel.title, ' font-weight="bold" font-size="14"')
    for index, name in enumerate(panel.series if len(panel.series) > 1 else []):
        yield mark(index, LEFT + 5 + 130 * index, top + LINE)
        yield text(LEFT + 16 + 130 * index, top + LINE, name)
    first, end = top + 2 * LINE, top + (2 + len(panel.rows)) * LINE
    for ratio in (2.0**power for power in range(axis.low, axis.high + 1)):
        x = axis.place(ratio)
        yield rule(f"M{x:g} {first - LINE // 2}V{end - LINE // 2}", 1 if ratio == 1 else 0.25)
        yield text(x, end, "1: the peer" if ratio == 1 else f"{ratio:g}", ' text-anchor="middle"')
    for y, (name, ratios) in zip(range(first, end, LINE), panel.rows.items(), strict=True):
        weight = ' font-weight="bold"' if "mean" in name.lower() else ""
        yield text(LEFT - 10, y, name, f' text-anchor="end"{weight}')
        yield rule(f"M{LEFT} {y}H{RIGHT}", 0.15)
        for index, ratio in ratios.items():
            # Series are staggered, so that equal ratios do not hide each other.
            yield mark(index, axis.place(ratio), y + 2 * index - (len(panel.series) - 1))


def draw(page: str) -> str:
    """Draw all panels on one scale."""
    panels = [read_panel(page, section) for section in TITLES]
    ratios = [ratio for panel in panels for row in panel.rows.values() for ratio in row.values()]
    axis = Axis(math.floor(math.log2(min(0.5, *ratios))), math.ceil(math.log2(max(2, *ratios))))
    shapes: list[str] = []
    top = LINE
    for panel in panels:
        shapes += draw_panel(panel, axis, top)
        top += (4 + len(panel.rows)) * LINE
    size = f'width="{WIDTH}" height="{top - LINE}" viewBox="0 0 {WIDTH} {top - LINE}"'
    font = f'font-family="sans-serif" font-size="12" fill="{INK}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font} role="img">'
    title = "<title>Pumice over its peers. Left of 1 is in Pumice's favour.</title>"
    return "\n".join([start, title, *shapes, "</svg>\n"])


def main() -> int:
    """Write or check the chart, and return the exit status."""
    parser = argparse.ArgumentParser(prog="python -m tests.bench.chart", description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the chart is out of date")
    drawn = draw(PAGE.read_text())
    if not parser.parse_args().check:
        CHART.write_text(drawn)
    elif CHART.read_text() != drawn:
        print(f"{CHART.name} disagrees with the tables: run {parser.prog}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
