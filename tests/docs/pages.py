"""Reads the fenced blocks, links and headings of the manual."""

import re
import shlex
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.clients.toolchains import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@dataclass
class Block:
    place: str
    language: str
    mode: str
    """Empty, `norun`, `serve`, or `title=FILE`."""
    text: str


def _tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page):
    for token in _tokens(page):
        if token.type == "fence":
            language, mode, *_ = [*shlex.split(token.info), "", ""]
            yield Block(f"{page.name}:{token.map[0] + 1}", language, mode, token.content)


def relative_links(page):
    children = (child for token in _tokens(page) for child in token.children or ())
    targets = (child.attrGet("href") or child.attrGet("src") for child in children)
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    tokens = _tokens(page)
    titles = [tokens[i + 1].content for i, t in enumerate(tokens) if t.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
