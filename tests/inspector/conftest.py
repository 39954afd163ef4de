import pytest

from tests.inspector.driving import chromium


@pytest.fixture
async def browser():
    async with chromium() as browser:
        yield browser


@pytest.fixture
async def page(browser):
    """Fails its test if a script throws, or tries what the page's policy forbids."""
    page = await browser.new_page(viewport={"width": 1280, "height": 800})
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    yield page
    assert faults == []
