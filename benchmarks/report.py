"""Turns samples into a Markdown table of medians, ranges and ratios."""

import json
import os
import platform
from pathlib import Path
from statistics import median

from benchmarks.contenders import TURNWIRE, is_peer
from benchmarks.rows import HIGHER_IS_BETTER

Samples = dict[str, dict[str, list[float]]]
"""By figure, then by contender."""


def table(samples: Samples) -> str:
    names = list(dict.fromkeys(name for by_name in samples.values() for name in by_name))
    lines = [["Median (lowest–highest)", *names, "turnwire's lead over the best peer"]]
    for figure, by_name in samples.items():
        cells = (_spread(by_name[name]) if name in by_name else "–" for name in names)
        lines.append([figure, *cells, _lead(figure, by_name)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def publish(samples: Samples, json_file: Path) -> None:
    cores = len(os.sched_getaffinity(0))
    print(f"\n{cores} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print(table(samples))
    json_file.write_text(json.dumps(samples, indent=2, ensure_ascii=False) + "\n")
    print(f"\nEvery sample is in {json_file}.")


def ranked(figure: str, by_name: dict[str, list[float]]) -> list[tuple[str, float]]:
    """Each contender's median, the best first."""
    medians = [(name, median(values)) for name, values in by_name.items()]
    return sorted(medians, key=lambda pair: pair[1], reverse=figure in HIGHER_IS_BETTER)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(values: list[float]) -> str:
    middle = rounded(median(values))
    return f"{middle} ({rounded(min(values))}–{rounded(max(values))})" if values[1:] else middle


def _lead(figure: str, by_name: dict[str, list[float]]) -> str:
    """Above 1, turnwire is ahead."""
    peers = [pair for pair in ranked(figure, by_name) if is_peer(pair[0])]
    if not peers or TURNWIRE.name not in by_name:
        return ""
    (peer, theirs), ours = peers[0], median(by_name[TURNWIRE.name])
    if min(ours, theirs) <= 0:
        return ""
    return f"{ours / theirs if figure in HIGHER_IS_BETTER else theirs / ours:.2f}× ({peer})"
