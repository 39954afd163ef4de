"""What a person does on the inspector's page."""

import shutil
from contextlib import asynccontextmanager

import pytest

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
NEXT_FRAME = "new Promise((drawn) => requestAnimationFrame(() => requestAnimationFrame(drawn)))"


@asynccontextmanager
async def chromium(*flags):
    playwright = pytest.importorskip("playwright.async_api", reason="needs turnwire[browser]")
    if not (program := shutil.which("chromium")):
        pytest.skip("needs chromium")
    async with (
        playwright.async_playwright() as driver,
        await driver.chromium.launch(executable_path=program, args=[*QUIET, *flags]) as browser,
    ):
        yield browser


async def open_inspector(page, server, session_id=""):
    await page.goto(f"{server.url}/#{session_id}")
    await page.locator("#agent-description:not(:empty)").wait_for(state="attached")


async def send(page, message):
    await page.get_by_role("textbox", name="Message").fill(message)
    await page.get_by_role("button", name="Send").click()


async def ended(page, outcome):
    await page.locator(".turn:last-child .outcome", has_text=outcome).wait_for()
    await page.evaluate(NEXT_FRAME)


async def texts(page, selector):
    return await page.locator(selector).all_text_contents()
