"""The inspector's Markdown, whole and as it streams."""

import re

import pytest

from tests.http.serving import served
from tests.inspector.driving import ended, open_inspector, send
from turnwire import Agent
from turnwire.testing import Say, ScriptedModel, Wait

pytestmark = pytest.mark.slow

LINK = 'href="https://a.test/x_(y)" title="https://a.test/x_(y)" target="_blank" rel="noreferrer"'
CASES = {
    "a **b *c* d** _e_ ~~f~~": "<p>a <strong>b <em>c</em> d</strong> <em>e</em> <del>f</del></p>",
    r"2 * 3 * 4, snake_case_name, \*x\*": "<p>2 * 3 * 4, snake_case_name, *x*</p>",
    "`a *b*` ``c ` d``": "<p><code>a *b*</code> <code>c ` d</code></p>",
    "# A\r\ntext\r\n\r\n---": "<h2>A</h2><p>text</p><hr>",
    "```py\n# a\n\n- b\n```\nc": "<pre># a\n\n- b</pre><p>c</p>",
    "> a\n> > b": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote>",
    "9. a\n   - b\n\n10. c": '<ol start="9"><li><p>a</p><ul><li><p>b</p></li></ul></li>'
    "<li><p>c</p></li></ol>",
    "x\n| a | b |\n|---|:-:|\n| 1 | 2 \\| 3 |": "<p>x</p><table><tr><th>a</th><th>b</th></tr>"
    "<tr><td>1</td><td>2 | 3</td></tr></table>",
    "[a](https://a.test/x_(y))": f"<p><a {LINK}>a</a></p>",
    "![a](https://a.test/x_(y))": f"<p><a {LINK}>Image: a</a></p>",
    "[a](javascript:alert(1)) <b>": "<p>[a](javascript:alert(1)) &lt;b&gt;</p>",
}
DRAW = """async (pieces) => {
    const prose = new (await import("./inspector/prose.js")).Prose();
    for (const piece of pieces) {
        prose.append(piece);
        prose.draw();
    }
    return prose.element.innerHTML;
}"""
COUNT_CHANGES = """() => {
    window.added = 0;
    new MutationObserver((changes) => {
        for (const change of changes) for (const node of change.addedNodes) {
            added += 1 + (node.querySelectorAll?.("*").length ?? 0);
        }
    }).observe(document.getElementById("turns"), { childList: true, subtree: true });
}"""


async def test_markdown_is_drawn_the_same_however_it_arrives(page):
    async with served(Agent(ScriptedModel())) as server:
        await open_inspector(page, server)
        for text, html in CASES.items():
            assert await page.evaluate(DRAW, [text]) == html
        document = "\n\n".join(CASES)
        assert await page.evaluate(DRAW, list(document)) == "".join(CASES.values())
        for words in ("one line " * 3000, "two\nlines " * 3000):
            html = await page.evaluate(DRAW, [words[at : at + 99] for at in range(0, 30_000, 99)])
            assert "slab" in html
            assert re.sub("<.*?>", "", html) == words


@pytest.mark.parametrize("mark", ["[", "![a](", "**a ", "*", " _a", "`", "> ", "- ", "|", " ", "~"])
async def test_a_flood_of_one_mark_is_still_drawn(page, mark):
    async with served(Agent(ScriptedModel())) as server:
        await open_inspector(page, server)
        assert "end" in await page.evaluate(DRAW, ["a\n" + mark * 200_000 + "\nend"])


async def test_a_turn_of_20_000_tokens_is_drawn_once_and_followed_to_its_end(page):
    lines = [[f"\n\n**{n}**", *[" word"] * 19] for n in range(1000)]
    script = [step for line in lines for step in (Say(*line), Wait(0.002))]
    async with served(Agent(ScriptedModel(script))) as server:
        await open_inspector(page, server)
        await page.evaluate(COUNT_CHANGES)
        await send(page, "Go")
        await ended(page, "Completed")
        await page.get_by_text("999", exact=True).wait_for()
        assert await page.locator(".prose p").count() == 1000
        assert await page.evaluate("added") < 3000
        gap = "scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight"
        await page.locator("#scroller").evaluate("() => new Promise(requestAnimationFrame)")
        assert await page.evaluate(gap) < 2
