"""Turns samples into a Markdown table of medians, ranges and ratios."""

from statistics import median

from benchmarks.rows import HIGHER_IS_BETTER
from benchmarks.servers import TURNWIRE

Samples = dict[str, dict[str, list[float]]]
"""By figure, then by contender."""


def table(samples: Samples) -> str:
    names = list(next(iter(samples.values())))
    lines = [["Median (lowest–highest)", *names, "turnwire's lead over the best peer"]]
    for figure, by_name in samples.items():
        lines.append([figure, *(_spread(by_name[name]) for name in names), _lead(figure, by_name)])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def rounded(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _spread(values: list[float]) -> str:
    middle = rounded(median(values))
    return f"{middle} ({rounded(min(values))}–{rounded(max(values))})" if values[1:] else middle


def _lead(figure: str, by_name: dict[str, list[float]]) -> str:
    """Above 1, turnwire is ahead."""
    ours = median(by_name[TURNWIRE.name])
    peers = [median(values) for name, values in by_name.items() if name != TURNWIRE.name]
    if not peers or min(ours, *peers) <= 0:
        return ""
    return f"{ours / max(peers) if figure in HIGHER_IS_BETTER else min(peers) / ours:.2f}×"
