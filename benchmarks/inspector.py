"""How smoothly the inspector draws a turn of 20,000 tokens: `python -m benchmarks.inspector`."""

import asyncio
from statistics import quantiles

from tests.http.serving import served
from tests.inspector.driving import chromium, ended, open_inspector
from turnwire import Agent
from turnwire.testing import Say, ScriptedModel, Wait

TOKENS = 20_000
TOKENS_A_SECOND = 2000
BURST = 20

# What comes first, and what comes before each burst of words.
SHAPES = {
    "paragraphs": ("", "\n\n**Bold** and `code`"),
    "one list": ("", "\n- *Item*"),
    "one code block": ("```", "\n"),
    "one paragraph": ("", " and"),
}
TIME_FRAMES = """() => {
    window.gaps = [];
    let last;
    requestAnimationFrame(function note(now) {
        if (last) gaps.push(now - last);
        last = now;
        requestAnimationFrame(note);
    });
}"""


def model(opening: str, separator: str) -> ScriptedModel:
    burst: list[Say | Wait] = [
        Say(separator, *[" word"] * (BURST - 1)),
        Wait(BURST / TOKENS_A_SECOND),
    ]
    return ScriptedModel([Say(opening), *burst * (TOKENS // BURST)])


async def main() -> None:
    print("| Text | Median frame, ms | p99, ms | Longest, ms |\n|---|---|---|---|")
    async with chromium() as browser:
        for name, shape in SHAPES.items():
            async with served(Agent(model(*shape))) as server, await browser.new_page() as page:
                turn = server.grpc.start(session_id="s")
                await turn.read_frame()
                await open_inspector(page, server, "s")
                await page.evaluate(TIME_FRAMES)
                # Waiting for an element would search the page at every frame.
                await turn.to_end()
                await ended(page, "Completed")
                gaps = await page.evaluate("gaps")
            cuts = quantiles(gaps, n=100, method="inclusive")
            print(f"| {name} | {cuts[49]:.0f} | {cuts[98]:.0f} | {max(gaps):.0f} |")


if __name__ == "__main__":
    asyncio.run(main())
