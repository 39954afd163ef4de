"""Draws the README's chart, as an SVG, from the samples of `benchmarks.run`."""

import argparse
import json
from collections.abc import Iterator
from html import escape
from pathlib import Path

from benchmarks.contenders import BUILD, is_peer
from benchmarks.report import Samples, ranked, rounded
from benchmarks.rows import MOST_STREAMS, RATE, SHORT_TURN_CPU, UNPACED_CPU

PANELS = {
    MOST_STREAMS: (f"Streams at {RATE} tokens/s", "more is better"),
    UNPACED_CPU: ("CPU per token, µs", "unpaced; less is better"),
    SHORT_TURN_CPU: ("CPU per 10-token turn, ms", "less is better"),
}
NAMES = {
    "turnwire": "turnwire, gRPC",
    "turnwire-sse": "turnwire, SSE",
    "turnwire-postgres": "turnwire, PostgreSQL",
    "relay": "FastAPI + openai SDK",
    "vercel-ai": "Vercel AI SDK",
    "fastapi-langgraph": "FastAPI + LangGraph",
    "pydantic-ai": "Pydantic AI",
}
MARGIN, NAMES_WIDTH, PANEL_WIDTH, LONGEST_BAR, HEAD_HEIGHT, ROW_HEIGHT = 16, 160, 225, 165, 62, 26

# It has a background of its own, since a page's theme need not be the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } .note { fill: #59636e } .strong { font-weight: 600 }
.ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .page { fill: #0d1117 } .note { fill: #9198a1 }
  .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def draw(samples: Samples) -> str:
    figures = [figure for figure in PANELS if figure in samples]
    if not figures:
        raise ValueError("it has none of the rows capacity, unpaced and short-turns")
    names = sorted((name for name, _ in ranked(figures[0], samples[figures[0]])), key=is_peer)
    width = MARGIN + NAMES_WIDTH + PANEL_WIDTH * len(figures)
    height = HEAD_HEIGHT + ROW_HEIGHT * len(names) + MARGIN // 2
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}">',
        "<title>turnwire and its peers: the median of each figure</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{width}" height="{height}" rx="6"/>',
    ]
    for row, name in enumerate(names):
        style = "" if is_peer(name) else "strong"
        parts.append(_text(MARGIN, _top(row) + 13, NAMES.get(name, name), style))
    for index, figure in enumerate(figures):
        left = MARGIN + NAMES_WIDTH + PANEL_WIDTH * index
        parts += _panel(left, PANELS[figure], dict(ranked(figure, samples[figure])), names)
    return "\n".join([*parts, "</svg>\n"])


def _panel(
    left: int, heading: tuple[str, str], medians: dict[str, float], names: list[str]
) -> Iterator[str]:
    yield _text(left, 28, heading[0], "strong")
    yield _text(left, 46, heading[1], "note")
    for row, name in enumerate(names):
        if (value := medians.get(name)) is not None:
            length = round(LONGEST_BAR * value / (max(medians.values()) or 1), 1)
            style = "peer" if is_peer(name) else "ours"
            yield f'<rect class="{style}" x="{left}" y="{_top(row)}" width="{length}" height="17"/>'
            yield _text(left + length + 6, _top(row) + 13, rounded(value))


def _top(row: int) -> int:
    return HEAD_HEIGHT + ROW_HEIGHT * row


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x:g}" y="{y:g}">{escape(text)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("svg", type=Path, help="the file to write")
    parser.add_argument("--json", type=Path, default=BUILD / "run.json", metavar="FILE")
    options = parser.parse_args()
    try:
        options.svg.write_text(draw(json.loads(options.json.read_bytes())), encoding="utf-8")
    except (OSError, ValueError) as error:
        parser.error(f"cannot draw {options.json}: {error}")


if __name__ == "__main__":
    main()
