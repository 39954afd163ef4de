"""Pictures of the inspector: `python -m tests.inspector.screenshots FOLDER`."""

import asyncio
import sys
from pathlib import Path

from tests.http.serving import served
from tests.inspector.driving import chromium, ended, open_inspector, send
from tests.inspector.shop import QUESTION, shop

SCREENS = {"wide": {"width": 1280, "height": 700}, "phone": {"width": 375, "height": 760}}


async def photograph(page, stem):
    async with served({"shop": shop()}) as server:
        await open_inspector(page, server)
        await page.screenshot(path=f"{stem}-empty.png")
        await send(page, QUESTION)
        await ended(page, "Input required")
        await page.screenshot(path=f"{stem}-asking.png")
        await page.get_by_role("button", name="Approve").click()
        await ended(page, "Completed")
        await page.screenshot(path=f"{stem}-done.png")


async def main(folder):
    async with chromium() as browser:
        for screen, viewport in SCREENS.items():
            for scheme in ("light", "dark"):
                async with await browser.new_page(viewport=viewport, color_scheme=scheme) as page:
                    await photograph(page, folder / f"{screen}-{scheme}")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
